//! The alpha that meets a budget or an accuracy.

use super::{Point, Replay};
use anyhow::bail;
use atlas_router_core::Alpha;
use atlas_router_policy::Mode;
use serde::Serialize;

/// Standard errors to each side. A 90% interval is 1.645, and new traffic of the log's size brings as much noise again.
const REACH: f64 = 1.645 * std::f64::consts::SQRT_2;
/// A rare event that the log happens to lack, such as a call to a dear pair, leaves no trace in its variance. The
/// intervals allow for this many.
const UNSEEN_EVENTS: f64 = 2.0;

#[derive(Clone, Copy)]
pub enum Target {
    /// Dollars for 1,000 queries.
    Budget(f64),
    Accuracy(f64),
}

#[derive(Serialize)]
pub struct Tuned {
    pub alpha: Alpha,
    pub mode: Mode,
    pub queries: usize,
    #[serde(flatten)]
    pub point: Point,
    pub cost_interval: [f64; 2],
    pub accuracy_interval: [f64; 2],
}

impl Replay<'_> {
    /// The most accurate alpha within a budget, or the cheapest that reaches an accuracy, within the settings' bounds.
    pub fn tune(&self, target: Target) -> anyhow::Result<Tuned> {
        let mut alphas: Vec<_> = grid()
            .map(|alpha| Alpha::nearest(alpha.clamp(self.constraints.min_alpha, self.constraints.max_alpha)))
            .collect();
        alphas.dedup();
        let samples = self.samples(self.constraints.mode, &alphas)?;
        let points: Vec<Point> = samples.iter().map(|sample| sample.point()).collect();
        let merit = |at: &usize| match (target, points[*at]) {
            (Target::Budget(budget), Point { cost, accuracy }) => {
                (1000.0 * cost <= budget).then_some((accuracy, -cost))
            }
            (Target::Accuracy(least), Point { cost, accuracy }) => (accuracy >= least).then_some((-cost, accuracy)),
        };
        let meeting = (0..points.len()).filter(|at| merit(at).is_some());
        let Some(best) = meeting.reduce(|a, b| if merit(&b) > merit(&a) { b } else { a }) else {
            let cheapest = points.iter().map(|point| 1000.0 * point.cost).fold(f64::MAX, f64::min);
            let highest = points.iter().map(|point| point.accuracy).fold(0.0, f64::max);
            let range = format!("from {} to {}", self.constraints.min_alpha, self.constraints.max_alpha);
            match target {
                Target::Budget(budget) => {
                    bail!("no alpha {range} meets ${budget} for 1,000 queries: the cheapest costs ${cheapest:.4}")
                }
                Target::Accuracy(least) => {
                    bail!("no alpha {range} reaches an accuracy of {least}: the best reaches {highest:.4}")
                }
            }
        };
        let (point, errors) = (points[best], samples[best].standard_errors());
        let dearest = points.iter().map(|point| point.cost).fold(0.0, f64::max);
        let around = |mean: f64, error: f64, event: f64| {
            let reach = REACH * error.hypot(UNSEEN_EVENTS.sqrt() * event / self.rows.len() as f64);
            [(mean - reach).max(0.0), mean + reach]
        };
        Ok(Tuned {
            alpha: alphas[best],
            mode: self.constraints.mode,
            queries: self.rows.len(),
            point,
            cost_interval: around(point.cost, errors.cost, dearest),
            accuracy_interval: around(point.accuracy, errors.accuracy, 1.0).map(|bound| bound.min(1.0)),
        })
    }
}

/// Round numbers, closest together near 0, where alpha matters most.
fn grid() -> impl Iterator<Item = f64> {
    let thousandths =
        (0..20).step_by(2).chain((20..100).step_by(5)).chain((100..300).step_by(10)).chain((300..=1000).step_by(50));
    thousandths.map(|thousandths| f64::from(thousandths) / 1000.0)
}
