//! Whether one way of routing does better than another on the same queries, beyond chance.

use super::{
    advice::Unrouted,
    replay::{Constraints, Replay},
    weighted::WeightedResults,
};
use anyhow::Context;
use atlas_router_core::Alpha;
use atlas_router_policy::{Engine, Mode};
use atlas_router_pool::hub;
use atlas_router_profiler::{Profile, Recommended, log::LogFile};
use serde::Serialize;
use std::collections::BTreeMap;

/// Chance alone gives a gain of this many standard errors one time in ten.
const LEAST_STANDARD_ERRORS: f64 = 1.28;
/// A smaller gain is rounding.
const LEAST_GAIN: f64 = 1e-6;
/// Another seed changes the utility by about this much.
const TOLERATED_LOSS: f64 = 0.002;

/// The mean utility on a log.
#[derive(Default)]
struct Utility {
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
    /// A query that is hard for both cancels out.
    fn gain_over(mut self, other: &Self) -> Gain {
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
    /// The mean over `alphas`, each of which weighs its own results. `scale` is the dollars that count as a cost of 1.
    fn utility<'r>(
        &self,
        by_alpha: impl IntoIterator<Item = &'r WeightedResults>,
        alphas: &[Alpha],
        scale: f64,
    ) -> Utility {
        let mut utility = Utility::default();
        for (results, alpha) in by_alpha.into_iter().zip(alphas) {
            let mut each = Vec::new();
            for (row, (result, share)) in self.rows.iter().zip(results.with_shares()) {
                let own =
                    self.constraints_of(row).alpha_for(*alpha).utility(result.correct.into(), result.cost / scale);
                each.push((row.hash, share, own));
            }
            let mean: f64 = each.iter().map(|(_, share, own)| share * own).sum();
            utility.mean += mean / alphas.len() as f64;
            for (hash, share, own) in each {
                *utility.pulls.entry(hash).or_default() += share * (own - mean) / alphas.len() as f64;
            }
        }
        utility
    }

    /// Served traffic cannot show what a policy would have done, and then the fast path stands in.
    fn served(&self, mode: Mode, alphas: &[Alpha]) -> anyhow::Result<Vec<WeightedResults>> {
        self.weighted_results(mode, alphas).or_else(|_| self.weighted_results(Mode::Fast, alphas))
    }

    fn recommended(&self) -> Recommended {
        self.engine.profile.recommended.unwrap_or_default()
    }

    /// What this profile gains over the `live` one, with each at the settings that it would be served at. Both are
    /// weighed by this one's alpha and the live cost scale.
    pub fn gain_over(&self, live: &Replay) -> anyhow::Result<Gain> {
        self.gain_at(&[self.recommended().alpha], live, &[live.recommended().alpha])
    }

    fn gain_at(&self, alphas: &[Alpha], live: &Replay, live_alphas: &[Alpha]) -> anyhow::Result<Gain> {
        let scale = live.cost_scale();
        let old = live.served(live.recommended().mode, live_alphas).context("the live one")?;
        let new = self.served(self.recommended().mode, alphas).context("the new one")?;
        Ok(self.utility(&new, alphas, scale).gain_over(&live.utility(&old, alphas, scale)))
    }

    /// The same, where no profile is live.
    pub fn gain_over_unrouted(&self, unrouted: &Unrouted) -> anyhow::Result<Gain> {
        let Recommended { alpha, mode } = self.recommended();
        let scale = self.cost_scale();
        let new = self.utility(&self.served(mode, &[alpha])?, &[alpha], scale);
        Ok(new.gain_over(&self.utility([&unrouted.results], &[alpha], scale)))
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
    new.gain_at(&Alpha::sweep(), &live, &Alpha::sweep())
        .context("the profiles cannot be compared on this log, so it would take --force to publish")
}
