//! Fits a profile on most of the graded queries, and judges it on the rest.

use super::{Gathered, LearnOptions, Live};
use crate::{
    eval::{Advice, Constraints, Evaluation, Gain, MOST_QUERIES, Replay, Unrouted},
    logs::{rows, rows_of_pairs},
    profile::{profile, with_policy},
};
use anyhow::{Context, anyhow};
use atlas_router_core::{Alpha, Pair};
use atlas_router_policy::{Engine, train};
use atlas_router_pool::{PoolSpec, hub};
use atlas_router_profiler::{
    Profile,
    log::{LogFile, Split},
};

/// They are held in memory, at a few kilobytes each. More would change no choice of a pair.
const MOST_LEARNED_QUERIES: usize = 200_000;

pub struct Learned {
    pub gathered: Gathered,
    pub profile: Profile,
    /// On the held-out queries.
    pub evaluation: Evaluation,
    pub advice: Option<Advice>,
    /// Over the live profile, or else the default model. `None` if there is neither.
    pub gain: Option<anyhow::Result<Gain>>,
}

impl Learned {
    pub fn is_worth_publishing(&self) -> bool {
        self.gain.as_ref().is_none_or(|gain| gain.as_ref().is_ok_and(|gain| gain.is_clear()))
    }
}

pub(super) fn make(
    pool: &PoolSpec,
    logs: &[LogFile],
    gathered: Gathered,
    live: &Live,
    monthly_requests: Option<f64>,
    options: &LearnOptions,
) -> anyhow::Result<Learned> {
    let rows_of_pool = rows_of_pairs(logs, &pool.pairs(), pool.checks.examples, MOST_LEARNED_QUERIES)?;
    let log = LogFile::of_rows(&options.log, pool.pairs(), rows_of_pool);
    let [fitted, held_out] = [Split::Fitted, Split::HeldOut].map(|split| [log.only(split)]);
    // With outcomes on so few queries, the dropped pairs would look good where the others find it hard.
    let profile = profile(pool, &fitted, live.profile.clone(), &options.for_profile(&gathered.dropped))?.profile;
    let profile = match train::usable(rows(&fitted, &profile, train::MOST_QUERIES)?) {
        Ok(rows) => with_policy(profile, &rows, None, options.seed)?,
        Err(_) => profile,
    };

    let engine = Engine::load(profile, None, hub::fetch)?;
    let replay = Replay::of_logs(&engine, &held_out, Constraints::default()).context("the held-out queries")?;
    let evaluation = replay.evaluate(None).context("the held-out queries")?;

    let offers = pool.offers();
    let all_rows = rows_of_pairs(&held_out, &pool.pairs(), false, MOST_QUERIES)?;
    let default_pair = pool.default_model.as_ref().map(|model| Pair::new(model, None));
    let default_pair = offers.iter().position(|offer| Some(&offer.pair) == default_pair.as_ref());
    let unrouted = default_pair.map(|pair| Unrouted::new(&all_rows, &offers, pair));
    let incumbent = unrouted.iter().flatten().next().map(Unrouted::incumbent);
    let advice = evaluation.advise(incumbent, monthly_requests);

    let scale = replay.cost_scale();
    let gain = match (live.profile.clone(), unrouted) {
        (Some(profile), _) => Some(gain_over_profile(&replay, profile, pool, &held_out, &live.alphas)),
        (None, Some(Ok(unrouted))) => {
            let new = replay.utility(evaluation.headline.mode, &live.alphas, scale);
            Some(new.map(|new| new.gain_over(&unrouted.utility(&live.alphas, scale))))
        }
        (None, Some(Err(cause))) => Some(Err(anyhow!("for the default model, {cause}"))),
        (None, None) => None,
    };
    drop(replay);
    Ok(Learned { gathered, profile: engine.profile, evaluation, advice, gain })
}

fn gain_over_profile(
    new: &Replay,
    mut live: Profile,
    pool: &PoolSpec,
    logs: &[LogFile],
    alphas: &[Alpha],
) -> anyhow::Result<Gain> {
    live.reprice(&pool.offers())?;
    let engine = Engine::load(live, Some(new.engine), hub::fetch)?;
    new.gain_over(&Replay::of_logs(&engine, logs, Constraints::default())?, alphas)
}
