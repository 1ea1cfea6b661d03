//! Draws the clusters as circles on a plane, with a caption for each that has room.

use crate::{
    overview::Overview,
    report::canvas::{Labels, colour, extent, svg},
};
use anyhow::Result;
use atlas_router_core::text::shorten;
use plotters::prelude::*;
use std::cmp::Reverse;

// The layout, in pixels.
const HEIGHT: u32 = 520;
const LEAST_RADIUS: f64 = 8.0;
const MOST_EXTRA_RADIUS: f64 = 14.0;
const CAPTION_OFFSET: i32 = 9;
const CAPTION_ROOM: i32 = 24;

/// The share of its span that is added at each end of an axis, so that circles and captions stay in the picture.
const AXIS_MARGIN: f64 = 0.15;
/// Circles overlap, and must show through one another.
const OPACITY: f64 = 0.22;
/// A longer caption would crowd out its neighbours'.
const CAPTION_BYTES: usize = 40;

struct Bubble {
    position: (f64, f64),
    radius: i32,
    caption: String,
}

pub fn cluster_map(positions: &[(f64, f64)], overview: &Overview) -> Result<String> {
    let across = extent(positions.iter().map(|(x, _)| *x), AXIS_MARGIN);
    let up = extent(positions.iter().map(|(_, y)| *y), AXIS_MARGIN);
    let bubbles = bubbles(positions, overview);
    svg(HEIGHT, |canvas| {
        let mut chart = ChartBuilder::on(canvas).build_cartesian_2d(across, up)?;
        let fill = colour(0).mix(OPACITY).filled();
        chart.draw_series(bubbles.iter().map(|bubble| Circle::new(bubble.position, bubble.radius, fill)))?;
        let mut labels = Labels::with_room(CAPTION_ROOM);
        for bubble in &bubbles {
            let (x, y) = chart.backend_coord(&bubble.position);
            let below = (x, y + bubble.radius + CAPTION_OFFSET);
            let has_caption = labels.draw(canvas, &bubble.caption, &[below])?;
            // An outline shows which circle the caption belongs to.
            if has_caption {
                chart.draw_series([Circle::new(bubble.position, bubble.radius, colour(0))])?;
            }
        }
        Ok(())
    })
}

/// Largest first, so that those get a caption where not all can.
fn bubbles(positions: &[(f64, f64)], overview: &Overview) -> Vec<Bubble> {
    let mut clusters: Vec<_> = overview.clusters.iter().zip(positions).collect();
    clusters.sort_by_key(|(cluster, _)| Reverse(cluster.size));
    let largest = overview.clusters.iter().map(|cluster| cluster.size).fold(1, usize::max);
    let mut bubbles = Vec::new();
    for (cluster, &position) in clusters {
        let share = cluster.size as f64 / largest as f64;
        let words = shorten(&cluster.typical.join(", "), CAPTION_BYTES);
        bubbles.push(Bubble {
            position,
            radius: (LEAST_RADIUS + MOST_EXTRA_RADIUS * share.sqrt()) as i32,
            caption: format!("{} {words}", cluster.cluster),
        });
    }
    bubbles
}
