//! Whether one way of routing does better than another on the same queries, beyond chance.

use super::{
    advice::Incumbent,
    replay::{Constraints, QueryResult, Replay},
    weighted::WeightedResults,
};
use anyhow::Context;
use atlas_router_core::{Alpha, Offer};
use atlas_router_policy::{Engine, Mode};
use atlas_router_pool::hub;
use atlas_router_profiler::{
    Profile,
    log::{LogFile, Row},
};
use serde::Serialize;
use std::collections::BTreeMap;

/// Chance alone gives a gain of this many standard errors one time in ten.
const LEAST_STANDARD_ERRORS: f64 = 1.28;
/// A smaller gain is rounding.
const LEAST_GAIN: f64 = 1e-6;
/// Another seed changes the utility by about this much.
const TOLERATED_LOSS: f64 = 0.002;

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

    pub fn is_loss(self) -> bool {
        self.utility < -TOLERATED_LOSS
    }
}

impl Replay<'_> {
    /// `scale` is the dollars that count as a cost of 1.
    pub fn utility(&self, mode: Mode, alphas: &[Alpha], scale: f64) -> anyhow::Result<Utility> {
        Ok(Utility::new(&self.rows, self.weighted_results(mode, alphas)?.iter(), alphas, scale))
    }

    /// What this profile gains over the `live` one, by the live cost scale. Both `learn` and `publish` go by this.
    pub fn gain_over(&self, live: &Replay, alphas: &[Alpha]) -> anyhow::Result<Gain> {
        let scale = live.cost_scale();
        let gain_in = |mode| {
            let old = live.utility(mode, alphas, scale).context("the live one")?;
            let new = self.utility(mode, alphas, scale).context("the new one")?;
            anyhow::Ok(new.gain_over(&old))
        };
        // Served traffic cannot show what a policy would have done.
        gain_in(Mode::Auto).or_else(|_| gain_in(Mode::Fast))
    }
}

/// What `new` gains on the logs over all alphas. Both are judged at the prices of `live`, which are the server's.
pub fn gain_from_publishing(mut new: Profile, live: Profile, logs: &[LogFile]) -> anyhow::Result<Gain> {
    new.cost_scale = live.cost_scale;
    new.scale_context = Some(live.context_in_scale());
    for offer in &mut new.pairs {
        if let Some(served) = live.pairs.iter().find(|served| served.pair == offer.pair) {
            *offer = served.clone();
        }
    }
    let live_engine = Engine::load(live, None, hub::fetch)?;
    let new_engine = Engine::load(new, Some(&live_engine), hub::fetch)?;
    let live = Replay::of_logs(&live_engine, logs, Constraints::default())?;
    let new = Replay::of_logs(&new_engine, logs, Constraints::default())?;
    new.gain_over(&live, &Alpha::sweep())
        .context("the profiles cannot be compared on this log, so it would take --force to publish")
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
