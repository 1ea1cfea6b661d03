//! The report's plots, as SVG.

use crate::{
    eval::{Anchors, Curve, Evaluation, Point},
    figures::dollars,
    overview::Overview,
};
use anyhow::Result;
use atlas_router_core::text::shorten;
use atlas_router_profiler::TrainingPoint;
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};
use std::ops::Range;

const WIDTH: u32 = 900;
const FONT: (&str, u32) = ("sans-serif", 16);
const SMALL: (&str, u32) = ("sans-serif", 14);
const GREY: RGBColor = RGBColor(120, 128, 140);
const FAINT: RGBColor = RGBColor(232, 235, 239);
const CURVE_STEPS: u32 = 120;

/// Hues a golden angle apart, so that any number of them stay distinct.
pub(super) fn colour(index: usize) -> RGBColor {
    let (red, green, blue) = HSLColor((0.58 + 0.382 * index as f64).fract(), 0.62, [0.42, 0.5, 0.36][index % 3]).rgb();
    RGBColor(red, green, blue)
}

fn svg(height: u32, draw: impl FnOnce(&DrawingArea<SVGBackend, Shift>) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
        area.fill(&WHITE)?;
        draw(&area)?;
        area.present()?;
    }
    Ok(text)
}

/// The extent of some values, with `margin` of it added on each side.
fn extent(values: impl Iterator<Item = f64>, margin: f64) -> Range<f64> {
    let (low, high) = values
        .filter(|value| value.is_finite())
        .fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let margin = ((high - low) * margin).max(1e-4);
    if low > high { 0.0..1.0 } else { low - margin..high + margin }
}

/// Texts that keep clear of one another.
#[derive(Default)]
struct Labels {
    /// Pixels to leave between two, beyond what they need.
    room: i32,
    /// The centre and half the width of each.
    drawn: Vec<((i32, i32), i32)>,
}

impl Labels {
    /// About: the font is the reader's.
    fn half_width(text: &str) -> i32 {
        3 * text.chars().count() as i32
    }

    /// Draws `text` at the first of `spots` that is clear, if any is.
    fn draw(&mut self, area: &DrawingArea<SVGBackend, Shift>, text: &str, spots: &[(i32, i32)]) -> Result<bool> {
        let half = Self::half_width(text);
        let is_clear = |(x, y): &(i32, i32)| {
            self.drawn
                .iter()
                .all(|(at, other)| (at.0 - x).abs() > half + other + self.room || (at.1 - y).abs() > 13 + self.room)
        };
        let mut on_page = spots.iter().map(|(x, y)| ((*x).clamp(half, WIDTH as i32 - half), *y));
        let Some(spot) = on_page.find(is_clear) else { return Ok(false) };
        area.draw_text(text, &TextStyle::from(SMALL).pos(Pos::new(HPos::Center, VPos::Center)), spot)?;
        self.drawn.push((spot, half));
        Ok(true)
    }
}

pub(super) fn cost_and_accuracy(evaluation: &Evaluation, anchors: Anchors) -> Result<String> {
    let singles = evaluation.baselines.points();
    let modes = evaluation.modes.iter().map(|result| {
        (
            format!("mode {}", result.mode.label()),
            colour(result.mode as usize),
            result.points.iter().map(|at| at.point).collect(),
        )
    });
    let lines: Vec<(_, _, Vec<Point>)> =
        modes.chain([("best mix of single pairs".into(), GREY, singles.clone())]).collect();
    let points = || lines.iter().flat_map(|(.., points)| points);
    let costs = extent(points().map(|point| (1000.0 * point.cost).ln()), 0.06);
    let costs = (costs.start - 0.05).exp()..(costs.end + 0.05).exp();
    // A free pair has no place on a logarithmic axis, and stands at its left end.
    let place = |point: &Point| ((1000.0 * point.cost).max(costs.start), 100.0 * point.accuracy);
    let steps: &[f64] = if costs.end > 1e4 * costs.start { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let ticks = (-9..9).flat_map(|power| steps.iter().map(move |step| step * 10_f64.powi(power)));
    let ticks: Vec<f64> = ticks.filter(|tick| costs.contains(tick)).collect();
    svg(500, |area| {
        let mut frame = ChartBuilder::on(area);
        frame.margin(16).x_label_area_size(48).y_label_area_size(56);
        let mut chart = frame.build_cartesian_2d(
            costs.clone().log_scale().with_key_points(ticks),
            extent(points().map(|point| place(point).1), 0.08),
        )?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("cost of 1,000 queries").y_desc("accuracy (%)").label_style(FONT).axis_style(GREY);
        mesh.bold_line_style(FAINT).max_light_lines(0).x_label_formatter(&|cost| dollars(*cost)).draw()?;
        for (name, colour, points) in &lines {
            let (curve, style) = (Curve::new(points.clone(), anchors), colour.stroke_width(2));
            let (first, last) = (
                place(&anchors.cheapest).0,
                points.iter().chain([&anchors.best]).map(|point| place(point).0).fold(0.0, f64::max),
            );
            let budgets =
                (0..=CURVE_STEPS).map(|step| first * (last / first).powf(f64::from(step) / f64::from(CURVE_STEPS)));
            let line = LineSeries::new(budgets.map(|cost| (cost, 100.0 * curve.accuracy_at(cost / 1000.0))), style);
            chart.draw_series(line)?.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart.draw_series(singles.iter().map(|point| Circle::new(place(point), 4, GREY.filled())))?;
        let mut labels = Labels::default();
        for pair in &evaluation.baselines.pairs {
            let ((x, y), name) = (chart.backend_coord(&place(&pair.point)), shorten(&pair.name, 32));
            let half = Labels::half_width(&name) + 8;
            let spots = [(x, y + 15), (x - half, y), (x + half, y), (x, y - 15), (x, y + 30), (x, y - 30)];
            labels.draw(area, &name, &spots)?;
        }
        chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).label_font(FONT).draw()?;
        Ok(())
    })
}

pub(super) fn cluster_map(positions: &[(f64, f64)], overview: &Overview) -> Result<String> {
    svg(520, |area| {
        let (across, up) =
            (extent(positions.iter().map(|at| at.0), 0.15), extent(positions.iter().map(|at| at.1), 0.15));
        let mut chart = ChartBuilder::on(area).build_cartesian_2d(across, up)?;
        let mut clusters: Vec<_> = overview.clusters.iter().zip(positions.iter().copied()).collect();
        clusters.sort_by_key(|(cluster, _)| std::cmp::Reverse(cluster.size));
        let largest = clusters[0].0.size.max(1) as f64;
        let radius = |size: usize| (8.0 + 14.0 * (size as f64 / largest).sqrt()) as i32;
        chart.draw_series(
            clusters.iter().map(|(cluster, at)| Circle::new(*at, radius(cluster.size), colour(0).mix(0.22).filled())),
        )?;
        let mut labels = Labels { room: 24, ..Labels::default() };
        for (cluster, at) in &clusters {
            let ((x, y), query) = (chart.backend_coord(at), cluster.typical.first().map_or("", String::as_str));
            let caption = format!("{}: {}", cluster.cluster, shorten(query, 40));
            if labels.draw(area, &caption, &[(x, y + radius(cluster.size) + 9)])? {
                chart.draw_series([Circle::new(*at, radius(cluster.size), colour(0))])?;
            }
        }
        Ok(())
    })
}

pub(super) fn training(points: &[TrainingPoint]) -> Result<String> {
    type Measure = fn(&TrainingPoint) -> f32;
    let measures: [(&str, Measure); 4] = [
        ("reward on held-out queries", |point| point.validation),
        ("divergence from the reference policy", |point| point.kl),
        ("entropy", |point| point.entropy),
        ("variance that the value head explains", |point| point.explained_variance),
    ];
    svg(480, |area| {
        for (panel, (name, measure)) in area.split_evenly((2, 2)).iter().zip(measures) {
            let line = || points.iter().map(|point| (point.episodes as f64 / 1000.0, f64::from(measure(point))));
            let mut frame = ChartBuilder::on(panel);
            frame.caption(name, FONT).margin(12).x_label_area_size(38).y_label_area_size(56);
            let mut chart =
                frame.build_cartesian_2d(extent(line().map(|at| at.0), 0.0), extent(line().map(|at| at.1), 0.1))?;
            let mut mesh = chart.configure_mesh();
            mesh.x_desc("thousands of episodes").x_labels(6).y_labels(5).label_style(SMALL).axis_style(GREY);
            mesh.bold_line_style(FAINT).max_light_lines(0).draw()?;
            chart.draw_series(LineSeries::new(line(), colour(0).stroke_width(2)))?;
        }
        Ok(())
    })
}
