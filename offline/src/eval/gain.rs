//! Whether one way of routing does better than another on the same queries, beyond chance.

use super::{
    advice::Unrouted,
    curve::Point,
    replay::{Constraints, Replay, Tried},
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
    /// Each query's result is weighed by the alpha that `tried` gives it. `scale` is the dollars that count as a cost of 1.
    fn add_utility(&self, utility: &mut Utility, results: &WeightedResults, tried: Tried, scale: f64) {
        let mut each = Vec::new();
        for (row, (result, share)) in self.rows.iter().zip(results.with_shares()) {
            let (alpha, _) = self.applied(tried, row);
            each.push((row.hash, share, alpha.utility(result.correct.into(), result.cost / scale)));
        }
        let mean: f64 = each.iter().map(|(_, share, own)| share * own).sum();
        utility.mean += mean;
        for (hash, share, own) in each {
            *utility.pulls.entry(hash).or_default() += share * (own - mean);
        }
    }

    /// Served traffic cannot show what a policy would have done, and then the fast path stands in.
    pub(super) fn served(&self, tried: Tried) -> anyhow::Result<WeightedResults> {
        let weighted = |tried| WeightedResults::new(self.try_all(tried)?, &self.rows).map_err(anyhow::Error::msg);
        let (Tried::Fixed(alpha, _) | Tried::Recommended(Recommended { quick_alpha: alpha, .. })) = tried;
        weighted(tried)
            .or_else(|_| weighted(Tried::Fixed(alpha, Mode::Fast)))
            .with_context(|| format!("at alpha {alpha}"))
    }

    fn recommended(&self) -> Recommended {
        self.engine.profile.recommended.unwrap_or_default()
    }

    /// What this profile gains over the `live` one, with each at the settings that it would be served at. Both are
    /// weighed by this one's alphas and the live cost scale. Also gives what each comes to, the live one first.
    pub fn gain_over(&self, live: &Replay) -> anyhow::Result<(Gain, [Point; 2])> {
        let tried = Tried::Recommended(self.recommended());
        let old = live.served(Tried::Recommended(live.recommended())).context("the live one")?;
        let new = self.served(tried).context("the new one")?;
        let [mut of_new, mut of_old] = [Utility::default(), Utility::default()];
        self.add_utility(&mut of_new, &new, tried, live.cost_scale());
        live.add_utility(&mut of_old, &old, tried, live.cost_scale());
        Ok((of_new.gain_over(&of_old), [old.point(), new.point()]))
    }

    /// The same, where no profile is live.
    pub fn gain_over_unrouted(&self, unrouted: &Unrouted) -> anyhow::Result<Gain> {
        let tried = Tried::Recommended(self.recommended());
        let mut new = Utility::default();
        let mut old = Utility::default();
        self.add_utility(&mut new, &self.served(tried)?, tried, self.cost_scale());
        self.add_utility(&mut old, &unrouted.results, tried, self.cost_scale());
        Ok(new.gain_over(&old))
    }

    /// The mean over all alphas, in the mode that the profile recommends.
    fn utility_over_alphas(&self, scale: f64) -> anyhow::Result<Utility> {
        let mut utility = Utility::default();
        let alphas = Alpha::sweep();
        for alpha in &alphas {
            let tried = Tried::Fixed(*alpha, self.recommended().mode);
            self.add_utility(&mut utility, &self.served(tried)?, tried, scale);
        }
        for sum in utility.pulls.values_mut().chain([&mut utility.mean]) {
            *sum /= alphas.len() as f64;
        }
        Ok(utility)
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
    let scale = live.cost_scale();
    let compare = || {
        let old = live.utility_over_alphas(scale).context("the live one")?;
        anyhow::Ok(new.utility_over_alphas(scale).context("the new one")?.gain_over(&old))
    };
    compare().context("the profiles cannot be compared on this log, so it would take --force to publish")
}
