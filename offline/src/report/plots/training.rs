//! Plots the diagnostics of PPO, one to a panel.

use crate::report::canvas::{Canvas, FAINT, FONT, GREY, SMALL_FONT, colour, extent, svg};
use anyhow::Result;
use atlas_router_profiler::TrainingPoint;
use plotters::prelude::*;

// The layout, in pixels.
const HEIGHT: u32 = 480;
const MARGIN: u32 = 12;
const X_AXIS_HEIGHT: u32 = 38;
const Y_AXIS_WIDTH: u32 = 56;
const LINE_WIDTH: u32 = 2;

// The most ticks that a panel has room for.
const X_TICKS: usize = 6;
const Y_TICKS: usize = 5;

/// The share of its span that is added at each end of the vertical axis, so that the line stays off the frame.
const VALUE_MARGIN: f64 = 0.1;

struct Measure {
    caption: &'static str,
    value: fn(&TrainingPoint) -> f32,
}

/// The panels of a grid of two by two, row by row.
const MEASURES: [Measure; 4] = [
    Measure { caption: "reward on held-out queries", value: |point| point.validation },
    Measure { caption: "divergence from the reference policy", value: |point| point.kl },
    Measure { caption: "entropy", value: |point| point.entropy },
    Measure { caption: "variance that the value head explains", value: |point| point.explained_variance },
];

pub fn training(points: &[TrainingPoint]) -> Result<String> {
    svg(HEIGHT, |canvas| {
        for (panel, measure) in canvas.split_evenly((2, 2)).iter().zip(&MEASURES) {
            draw_panel(panel, measure, points)?;
        }
        Ok(())
    })
}

fn draw_panel(panel: &Canvas, measure: &Measure, points: &[TrainingPoint]) -> Result<()> {
    let thousands: Vec<f64> = points.iter().map(|point| point.episodes as f64 / 1000.0).collect();
    let values: Vec<f64> = points.iter().map(measure.value).map(f64::from).collect();
    let across = extent(thousands.iter().copied(), 0.0);
    let up = extent(values.iter().copied(), VALUE_MARGIN);
    let mut chart = ChartBuilder::on(panel)
        .caption(measure.caption, FONT)
        .margin(MARGIN)
        .x_label_area_size(X_AXIS_HEIGHT)
        .y_label_area_size(Y_AXIS_WIDTH)
        .build_cartesian_2d(across, up)?;
    chart
        .configure_mesh()
        .x_desc("thousands of episodes")
        .x_labels(X_TICKS)
        .y_labels(Y_TICKS)
        .label_style(SMALL_FONT)
        .axis_style(GREY)
        .bold_line_style(FAINT)
        .max_light_lines(0)
        .draw()?;
    let line = thousands.into_iter().zip(values);
    chart.draw_series(LineSeries::new(line, colour(0).stroke_width(LINE_WIDTH)))?;
    Ok(())
}
