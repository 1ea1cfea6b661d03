//! Fits a profile on most of the graded queries, and judges it on the rest.

use super::LearnOptions;
use crate::{
    SandboxedExamples, Terminal,
    eval::{Advice, Constraints, Evaluation, Gain, MOST_QUERIES, Replay, Unrouted},
    logs::{rows, rows_of_pairs, with_policy},
};
use anyhow::{Context, anyhow};
use atlas_router_core::{Alpha, Pair};
use atlas_router_policy::{Engine, Mode, train};
use atlas_router_pool::{PoolSpec, hub};
use atlas_router_profiler::{
    Profile, fit,
    log::{LogFile, Split},
};

/// How things stand before learning.
pub struct Live {
    pub profile: Option<Profile>,
    /// Those that tenants use, and so those at which a new profile must be better.
    pub alphas: Vec<Alpha>,
    pub monthly_requests: Option<f64>,
}

pub struct Learned {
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

/// `dropped` pairs are left out: with outcomes on so few queries, they would look good where the others find it hard.
pub fn make(
    pool: &PoolSpec,
    logs: &[LogFile],
    dropped: &[Pair],
    live: Live,
    options: &LearnOptions,
) -> anyhow::Result<Learned> {
    let [fitted, held_out] =
        [Split::Fitted, Split::HeldOut].map(|part| logs.iter().map(|log| log.only(part)).collect::<Vec<_>>());
    let profile = fit_profile(pool, &fitted, dropped, live.profile.clone(), options)?;
    // The logs are read again for each step, and their warnings have been given.
    let _silence = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
    let profile = match train::usable(rows(&fitted, &profile, train::MOST_QUERIES)?) {
        Ok(rows) => with_policy(
            profile,
            &rows,
            &train::TrainOptions { seed: options.seed, updates: None, progress: &Terminal },
        )?,
        Err(_) => profile,
    };

    let engine = Engine::load(profile, None, hub::fetch)?;
    let replay = replay(&engine, &held_out).context("the held-out queries")?;
    let evaluation = replay.evaluate(None).context("the held-out queries")?;

    let offers = pool.offers();
    let all_rows = rows_of_pairs(&held_out, &pool.pairs(), false, MOST_QUERIES)?;
    let default_pair = pool.default_model.as_ref().map(|model| Pair::new(model, None));
    let default_pair = offers.iter().position(|offer| Some(&offer.pair) == default_pair.as_ref());
    let unrouted = default_pair.map(|pair| Unrouted::new(&all_rows, &offers, pair));
    let incumbent = unrouted.iter().flatten().next().map(Unrouted::incumbent);
    let advice = evaluation.advise(incumbent, live.monthly_requests);

    let scale = replay.cost_scale();
    let gain = match (live.profile, unrouted) {
        (Some(profile), _) => Some(gain_over_profile(&replay, profile, pool, &held_out, &live.alphas)),
        (None, Some(Ok(unrouted))) => {
            let new = replay.utility(evaluation.headline.mode, &live.alphas, scale);
            Some(new.map(|new| new.gain_over(&unrouted.utility(&live.alphas, scale))))
        }
        (None, Some(Err(cause))) => Some(Err(anyhow!("for the default model, {cause}"))),
        (None, None) => None,
    };
    drop(replay);
    Ok(Learned { profile: engine.profile, evaluation, advice, gain })
}

fn fit_profile(
    pool: &PoolSpec,
    logs: &[LogFile],
    dropped: &[Pair],
    live: Option<Profile>,
    options: &LearnOptions,
) -> anyhow::Result<Profile> {
    let mut offers = pool.offers();
    offers.retain(|offer| !dropped.contains(&offer.pair));
    let examples = SandboxedExamples::start_if(pool.checks.examples)?;
    let options = fit::FitOptions { examples: examples.as_ref().map(|runner| runner as _), ..options.fit() };
    let (profile, _comparison) = fit::profile(&offers, logs, live, &options)?;
    Ok(profile)
}

fn replay<'a>(engine: &'a Engine, logs: &[LogFile]) -> anyhow::Result<Replay<'a>> {
    Ok(Replay::new(engine, rows(logs, &engine.profile, MOST_QUERIES)?, Constraints::default())?)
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
    let live = replay(&engine, logs)?;
    let scale = live.cost_scale();
    let gain_in = |mode| anyhow::Ok(new.utility(mode, alphas, scale)?.gain_over(&live.utility(mode, alphas, scale)?));
    // Served traffic cannot show what a policy would have done.
    gain_in(Mode::Auto).or_else(|_| gain_in(Mode::Fast))
}
