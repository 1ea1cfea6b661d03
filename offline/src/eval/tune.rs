//! The alpha that meets a budget or an accuracy.

use super::{curve::Point, replay::Replay};
use anyhow::anyhow;
use atlas_router_core::Alpha;
use atlas_router_policy::Mode;
use serde::Serialize;

/// Standard errors to each side. A 90% interval is 1.645, and new traffic of the log's size brings as much noise again.
const REACH: f64 = 1.645 * std::f64::consts::SQRT_2;
/// A rare event that the log happens to lack, such as a call to an expensive pair, leaves no trace in its variance. The
/// intervals allow for this many.
pub(super) const UNSEEN_EVENTS: f64 = 2.0;

#[derive(Clone, Copy)]
pub enum Goal {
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

/// How good a point is among those that meet a goal. More is better, and the second field breaks a tie in the first.
#[derive(PartialEq, PartialOrd)]
struct Merit {
    goal: f64,
    tie_break: f64,
}

impl Goal {
    fn is_met_by(self, point: Point) -> bool {
        match self {
            Self::Budget(budget) => point.cost_of_1000() <= budget,
            Self::Accuracy(least) => point.accuracy >= least,
        }
    }

    fn merit(self, point: Point) -> Merit {
        match self {
            Self::Budget(_) => Merit { goal: point.accuracy, tie_break: -point.cost },
            Self::Accuracy(_) => Merit { goal: -point.cost, tie_break: point.accuracy },
        }
    }

    /// The position of the best point that meets the goal. Of equals, the first.
    fn best_of(self, points: &[Point]) -> Option<usize> {
        let mut best: Option<usize> = None;
        for (at, &point) in points.iter().enumerate() {
            if self.is_met_by(point) && best.is_none_or(|best| self.merit(point) > self.merit(points[best])) {
                best = Some(at);
            }
        }
        best
    }
}

impl Replay<'_> {
    /// The most accurate alpha within a budget, or the cheapest that reaches an accuracy, within the settings' bounds.
    pub fn tune(&self, goal: Goal, mode: Mode) -> anyhow::Result<Tuned> {
        let alphas = self.alphas_to_try();
        let by_alpha = self.weighted_results(mode, &alphas)?;
        let points: Vec<Point> = by_alpha.iter().map(|results| results.point()).collect();
        let Some(best) = goal.best_of(&points) else { return Err(self.out_of_reach(goal, &points)) };

        let point = points[best];
        let errors = by_alpha[best].standard_errors();
        let highest_cost = points.iter().map(|point| point.cost).fold(0.0, f64::max);
        let cost_interval = self.interval(point.cost, errors.cost, highest_cost);
        let accuracy_interval = self.interval(point.accuracy, errors.accuracy, 1.0).map(|bound| bound.min(1.0));
        Ok(Tuned { alpha: alphas[best], mode, queries: self.rows.len(), point, cost_interval, accuracy_interval })
    }

    /// Round numbers within the settings' bounds, closest together near 0, where alpha matters most.
    fn alphas_to_try(&self) -> Vec<Alpha> {
        let mut alphas = Vec::new();
        let mut thousandths = 0;
        while thousandths <= 1000 {
            let alpha = f64::from(thousandths) / 1000.0;
            alphas.push(Alpha::nearest(alpha.clamp(self.constraints.min_alpha, self.constraints.max_alpha)));
            thousandths += match thousandths {
                ..20 => 2,
                20..100 => 5,
                100..300 => 10,
                300.. => 50,
            };
        }
        alphas.dedup();
        alphas
    }

    /// Says how near the nearest point comes.
    fn out_of_reach(&self, goal: Goal, points: &[Point]) -> anyhow::Error {
        let range = format!("from {} to {}", self.constraints.min_alpha, self.constraints.max_alpha);
        match goal {
            Goal::Budget(budget) => {
                let cheapest = points.iter().map(Point::cost_of_1000).fold(f64::MAX, f64::min);
                anyhow!("no alpha {range} meets ${budget} for 1,000 queries: the cheapest costs ${cheapest:.4}")
            }
            Goal::Accuracy(least) => {
                let highest = points.iter().map(|point| point.accuracy).fold(0.0, f64::max);
                anyhow!("no alpha {range} reaches an accuracy of {least}: the best reaches {highest:.4}")
            }
        }
    }

    /// For the mean of new traffic. `event_size` is what one unseen event would add to the sum over the queries.
    fn interval(&self, mean: f64, standard_error: f64, event_size: f64) -> [f64; 2] {
        let unseen_error = UNSEEN_EVENTS.sqrt() * event_size / self.rows.len() as f64;
        let reach = REACH * standard_error.hypot(unseen_error);
        [(mean - reach).max(0.0), mean + reach]
    }
}
