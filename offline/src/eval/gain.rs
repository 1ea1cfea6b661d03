//! Whether one way of routing does better than another on the same queries, beyond chance.

use super::{
    advice::Incumbent,
    replay::{QueryResult, Replay},
    weighted::WeightedResults,
};
use atlas_router_core::{Alpha, Offer};
use atlas_router_policy::Mode;
use atlas_router_profiler::log::Row;
use serde::Serialize;
use std::collections::BTreeMap;

/// Chance alone gives a gain of this many standard errors one time in ten.
const LEAST_STANDARD_ERRORS: f64 = 1.28;
/// A smaller gain is rounding.
const LEAST_GAIN: f64 = 1e-6;

/// The mean utility on a log, over some alphas.
#[derive(Default)]
pub struct Utility {
    mean: f64,
    /// How far each query, by its hash, pulls the mean.
    pulls: BTreeMap<u64, f64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Gain {
    pub utility: f64,
    pub standard_error: f64,
}

impl Utility {
    fn new<'a>(
        rows: &[Row],
        by_alpha: impl Iterator<Item = &'a WeightedResults>,
        alphas: &[Alpha],
        scale: f64,
    ) -> Self {
        let mut utility = Self::default();
        let share = 1.0 / alphas.len() as f64;
        for (results, alpha) in by_alpha.zip(alphas) {
            let point = results.point();
            let mean = alpha.utility(point.accuracy, point.cost / scale);
            let total_weight: f64 = results.with_weights().map(|(_, weight)| weight).sum();
            utility.mean += share * mean;
            for (row, (result, weight)) in rows.iter().zip(results.with_weights()) {
                let own = alpha.utility(result.correct.into(), result.cost / scale);
                *utility.pulls.entry(row.hash).or_default() += share * weight / total_weight * (own - mean);
            }
        }
        utility
    }

    /// A query that is hard for both cancels out.
    pub fn gain_over(mut self, other: &Self) -> Gain {
        for (hash, pull) in &other.pulls {
            *self.pulls.entry(*hash).or_default() -= pull;
        }
        let variance: f64 = self.pulls.values().map(|pull| pull * pull).sum();
        Gain { utility: self.mean - other.mean, standard_error: variance.sqrt() }
    }
}

impl Gain {
    pub fn is_clear(self) -> bool {
        self.utility > LEAST_GAIN.max(LEAST_STANDARD_ERRORS * self.standard_error)
    }
}

impl Replay<'_> {
    /// `scale` is the dollars that count as a cost of 1.
    pub fn utility(&self, mode: Mode, alphas: &[Alpha], scale: f64) -> anyhow::Result<Utility> {
        Ok(Utility::new(&self.rows, self.weighted_results(mode, alphas)?.iter(), alphas, scale))
    }
}

/// The default model, answering every query of a log.
pub struct Unrouted<'a> {
    name: String,
    rows: &'a [Row],
    results: WeightedResults,
}

impl<'a> Unrouted<'a> {
    /// `pair` is its position in `offers`, against which the `rows` were read.
    pub fn new(rows: &'a [Row], offers: &[Offer], pair: usize) -> Result<Self, String> {
        let results = rows.iter().map(|row| QueryResult::of_single(row.outcome(pair), offers)).collect();
        Ok(Self { name: offers[pair].pair.to_string(), rows, results: WeightedResults::new(results, rows)? })
    }

    pub fn incumbent(&self) -> Incumbent {
        Incumbent { name: self.name.clone(), point: self.results.point(), is_default: true }
    }

    pub fn utility(&self, alphas: &[Alpha], scale: f64) -> Utility {
        Utility::new(self.rows, std::iter::repeat(&self.results), alphas, scale)
    }
}
