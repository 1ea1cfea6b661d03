//! Plots accuracy against cost, for each mode and for the single pairs.

use crate::{
    eval::{Advice, Anchors, Curve, Evaluation, Point},
    figures::dollars,
    report::canvas::{Canvas, FAINT, FONT, GREY, Labels, colour, extent, svg},
};
use anyhow::Result;
use atlas_router_core::text::shorten;
use plotters::prelude::*;
use std::ops::Range;

// The layout, in pixels.
const HEIGHT: u32 = 500;
const MARGIN: u32 = 16;
const X_AXIS_HEIGHT: u32 = 48;
const Y_AXIS_WIDTH: u32 = 56;
const LINE_WIDTH: u32 = 2;
const LEGEND_HEIGHT: i32 = 40;
const LEGEND_LINE_LENGTH: i32 = 20;
const RING_RADIUS: i32 = 7;
const DOT_RADIUS: i32 = 4;
const LABEL_GAP: i32 = 8;
const LABEL_STEP: i32 = 17;

/// The share of its span that is added at each end of the cost axis, so that no point lies on the frame.
const COST_MARGIN: f64 = 0.06;
/// Added to the logarithm at each end as well, for costs that are all alike.
const LOG_COST_PADDING: f64 = 0.05;
/// The share of its span that is added at each end of the accuracy axis.
const ACCURACY_MARGIN: f64 = 0.08;
/// An axis that spans a greater ratio has room for only one tick to each power of ten.
const WIDE_AXIS_RATIO: f64 = 1e4;
/// The powers of ten that may have ticks, which is more than prices span.
const TICK_POWERS: Range<i32> = -9..9;
/// A straight mix bends on a logarithmic axis, so a curve is drawn in this many pieces.
const CURVE_STEPS: u32 = 120;
/// A longer name would crowd out its neighbours'.
const NAME_BYTES: usize = 32;

struct Line {
    name: String,
    colour: RGBColor,
    points: Vec<Point>,
}

pub fn cost_and_accuracy(evaluation: &Evaluation, anchors: Anchors, advice: &Advice) -> Result<String> {
    let lines = lines(evaluation);
    let points: Vec<Point> = lines.iter().flat_map(|line| &line.points).copied().collect();
    let costs = cost_range(&points);
    let accuracies = extent(points.iter().map(|point| 100.0 * point.accuracy), ACCURACY_MARGIN);
    svg(HEIGHT, |canvas| {
        let mut chart = ChartBuilder::on(canvas)
            .margin(MARGIN)
            .margin_top(LEGEND_HEIGHT)
            .x_label_area_size(X_AXIS_HEIGHT)
            .y_label_area_size(Y_AXIS_WIDTH)
            .build_cartesian_2d(costs.clone().log_scale().with_key_points(ticks(&costs)), accuracies)?;
        chart
            .configure_mesh()
            .x_desc("cost of 1,000 queries")
            .y_desc("accuracy (%)")
            .label_style(FONT)
            .axis_style(GREY)
            .bold_line_style(FAINT)
            .max_light_lines(0)
            .x_label_formatter(&|cost| dollars(*cost))
            .draw()?;

        for line in &lines {
            chart.draw_series(LineSeries::new(
                trace(&line.points, anchors, &costs),
                line.colour.stroke_width(LINE_WIDTH),
            ))?;
        }
        draw_legend(canvas, &lines)?;

        let place = |point: &Point| chart.backend_coord(&position(point, &costs));
        let mut labels = Labels::with_room(0);
        let ring = place(&advice.setting.point);
        canvas.draw(&Circle::new(ring, RING_RADIUS, BLACK.stroke_width(LINE_WIDTH)))?;
        labels.avoid(ring, RING_RADIUS);
        let mut named = vec![(ring, format!("alpha {}", advice.setting.alpha))];
        for pair in &evaluation.baselines.pairs {
            let dot = place(&pair.point);
            canvas.draw(&Circle::new(dot, DOT_RADIUS, GREY.filled()))?;
            labels.avoid(dot, DOT_RADIUS);
            named.push((dot, shorten(&pair.name, NAME_BYTES)));
        }
        let (columns, rows) = chart.plotting_area().get_pixel_range();
        for (mark, name) in named {
            let is_inside =
                |(x, y): &(i32, i32)| x - Labels::half_width(&name) > columns.start && y + LABEL_GAP < rows.end;
            let spots: Vec<_> = label_spots(mark, &name).into_iter().filter(is_inside).collect();
            labels.draw(canvas, &name, &spots)?;
        }
        Ok(())
    })
}

/// In a row above the plot, where it can cover nothing.
fn draw_legend(canvas: &Canvas, lines: &[Line]) -> Result<()> {
    let mut labels = Labels::with_room(0);
    let mut x = (MARGIN + Y_AXIS_WIDTH) as i32;
    let y = LEGEND_HEIGHT / 3;
    for line in lines {
        let half_width = Labels::half_width(&line.name);
        canvas.draw(&PathElement::new([(x, y), (x + LEGEND_LINE_LENGTH, y)], line.colour.stroke_width(LINE_WIDTH)))?;
        x += LEGEND_LINE_LENGTH + LABEL_GAP + half_width;
        labels.draw(canvas, &line.name, &[(x, y)])?;
        x += half_width + LEGEND_LINE_LENGTH;
    }
    Ok(())
}

fn lines(evaluation: &Evaluation) -> Vec<Line> {
    let mut lines = Vec::new();
    for result in &evaluation.modes {
        lines.push(Line {
            name: format!("mode {}", result.mode.label()),
            colour: colour(result.mode as usize),
            points: result.points.iter().map(|at| at.point).collect(),
        });
    }
    lines.push(Line { name: "best mix of single pairs".into(), colour: GREY, points: evaluation.baselines.points() });
    lines
}

/// In dollars for 1,000 queries.
fn cost_range(points: &[Point]) -> Range<f64> {
    let logarithms = extent(points.iter().map(|point| point.cost_of_1000().ln()), COST_MARGIN);
    (logarithms.start - LOG_COST_PADDING).exp()..(logarithms.end + LOG_COST_PADDING).exp()
}

fn ticks(costs: &Range<f64>) -> Vec<f64> {
    let is_wide = costs.end > WIDE_AXIS_RATIO * costs.start;
    let digits: &[f64] = if is_wide { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let mut ticks = Vec::new();
    for power in TICK_POWERS {
        for digit in digits {
            let tick = digit * 10_f64.powi(power);
            if costs.contains(&tick) {
                ticks.push(tick);
            }
        }
    }
    ticks
}

/// A free pair has no place on a logarithmic axis, and stands at its left end.
fn cost_on_axis(point: &Point, costs: &Range<f64>) -> f64 {
    point.cost_of_1000().max(costs.start)
}

fn position(point: &Point, costs: &Range<f64>) -> (f64, f64) {
    (cost_on_axis(point, costs), 100.0 * point.accuracy)
}

/// Positions along the curve of `points`, from the cheapest pair to the most expensive of them and the best pair.
fn trace(points: &[Point], anchors: Anchors, costs: &Range<f64>) -> Vec<(f64, f64)> {
    let curve = Curve::new(points.iter().copied(), anchors);
    let first = cost_on_axis(&anchors.cheapest, costs);
    let mut last = cost_on_axis(&anchors.best, costs);
    for point in points {
        last = last.max(cost_on_axis(point, costs));
    }
    let mut positions = Vec::new();
    for step in 0..=CURVE_STEPS {
        let share = f64::from(step) / f64::from(CURVE_STEPS);
        let cost_of_1000 = first * (last / first).powf(share);
        let accuracy = curve.accuracy_at(cost_of_1000 / 1000.0);
        positions.push((cost_of_1000, 100.0 * accuracy));
    }
    positions
}

/// Where a dot's name may go, best first: below, left, right, above, further below, further above.
fn label_spots((x, y): (i32, i32), name: &str) -> [(i32, i32); 6] {
    let aside = Labels::half_width(name) + LABEL_GAP + DOT_RADIUS;
    [
        (x, y + LABEL_STEP),
        (x - aside, y),
        (x + aside, y),
        (x, y - LABEL_STEP),
        (x, y + 2 * LABEL_STEP),
        (x, y - 2 * LABEL_STEP),
    ]
}
