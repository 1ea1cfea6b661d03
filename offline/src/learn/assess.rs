//! Tries a new profile on queries that it was not fitted on: which settings to recommend, and whether to publish it.

use super::{Live, gather::FEWEST_QUERIES, make::Maker, needed::is_replaceable};
use crate::eval::{Advice, Constraints, Evaluation, Gain, Point, Replay, Setting, Unrouted};
use anyhow::{Context, anyhow};
use atlas_router_core::{Offer, Pair, Permission};
use atlas_router_policy::Engine;
use atlas_router_pool::{PoolSpec, hub};
use atlas_router_profiler::{
    Profile,
    log::{Row, Split},
};
use std::collections::HashSet;

/// With fewer held-out queries, the others are tried too, each by a profile that was fitted without it.
const ENOUGH_HELD_OUT: usize = 1000;
/// Each such profile has as many queries as the real one, since the held-out ones are a fifth.
const FOLDS: usize = 4;

pub struct Assessment {
    pub evaluation: Evaluation,
    /// Against the default model. The error says why there is none.
    pub advice: anyhow::Result<Advice>,
    pub verdict: Verdict,
}

/// How the profile compares with what is live, at the settings that would really apply.
pub enum Verdict {
    /// There is neither a live profile nor a default model.
    NothingLive,
    /// Requests or tenants that are served now would have no pair without these.
    Lacks(Vec<Pair>),
    Incomparable(anyhow::Error),
    /// With what the live one comes to, and then the new one.
    OverProfile(Gain, [Point; 2]),
    OverDefaultModel(Gain, Box<Setting>),
}

impl Verdict {
    pub fn is_worth_publishing(&self) -> bool {
        match self {
            Self::NothingLive => true,
            Self::Lacks(_) | Self::Incomparable(_) => false,
            Self::OverProfile(gain, _) => gain.is_clear(),
            Self::OverDefaultModel(gain, applied) => gain.is_clear() || applied.is_bargain(),
        }
    }

    pub fn gain(&self) -> Option<Gain> {
        match self {
            Self::OverProfile(gain, _) | Self::OverDefaultModel(gain, _) => Some(*gain),
            _ => None,
        }
    }
}

/// Gives the profile back with the settings that it recommends.
pub(super) fn assess(
    maker: &Maker,
    profile: Profile,
    live: &Live,
    monthly_requests: Option<f64>,
) -> anyhow::Result<(Profile, Assessment)> {
    // Fitting has given its warnings, and the assessment says for itself what it lacks.
    let _silence = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
    let default_pair = maker.pool.default_model.as_ref().map(|model| Pair::new(model, None));
    let mut engine = Engine::load(profile, None, hub::fetch)?;
    let rows = comparable(maker.rows_for(&engine.profile, |_| true)?, &engine.profile, default_pair.as_ref());
    let folds = fold_engines(maker, &engine, &rows);

    let mut replay = cross_validated(&engine, &folds, rows.clone())?;
    live.constrain(&mut replay, Constraints::limits_alone);
    let evaluation = replay.evaluate(None).context("the held-out queries")?;
    let unrouted = match &default_pair {
        Some(pair) => replay.unrouted(pair, true),
        None => replay.best_single_pair(&evaluation).context("no pair has outcomes for nearly every query"),
    };
    let recommendation = match &unrouted {
        Ok(unrouted) => replay.recommend(unrouted, monthly_requests),
        Err(cause) => Err(anyhow!("{cause:#}")),
    };
    drop(replay);
    let advice = recommendation.map(|(recommended, advice)| {
        engine.profile.recommended = Some(recommended);
        advice
    });

    let lacking = lacking_pairs(&engine.profile, live, maker.pool, default_pair.as_ref());
    let verdict = match (&live.profile, unrouted) {
        _ if !lacking.is_empty() => Ok(Verdict::Lacks(lacking)),
        (Some(profile), _) => over_profile(maker, &engine, profile.clone(), live),
        (None, _) if default_pair.is_none() => Ok(Verdict::NothingLive),
        (None, unrouted) => {
            unrouted.and_then(|unrouted| over_default_model(cross_validated(&engine, &folds, rows)?, &unrouted, live))
        }
    };
    Ok((engine.profile, Assessment { evaluation, advice, verdict: verdict.unwrap_or_else(Verdict::Incomparable) }))
}

/// The rows on which every choice can be compared, with the default pair too, unless those are too few.
fn comparable(mut rows: Vec<Row>, profile: &Profile, default_pair: Option<&Pair>) -> Vec<Row> {
    let default_pair = profile.pairs.iter().position(|offer| Some(&offer.pair) == default_pair);
    let is_comparable =
        |row: &Row| is_complete(row, profile) && default_pair.is_none_or(|pair| row.outcome(pair).is_some());
    if rows.iter().filter(|row| is_comparable(row)).count() >= FEWEST_QUERIES {
        rows.retain(is_comparable);
    }
    rows
}

/// Whether it has the outcome of each pair that is sure to be able to take it. Counts of tokens may be off by half.
fn is_complete(row: &Row, profile: &Profile) -> bool {
    let has_room = |offer: &Offer| offer.abilities.context_window.is_none_or(|window| 2 * row.needs.tokens < window);
    let is_able = |offer: &Offer| row.allows(offer) && offer.lacks(&row.needs).is_none() && has_room(offer);
    profile.pairs.iter().enumerate().all(|(pair, offer)| row.outcome(pair).is_some() || !is_able(offer))
}

/// `None` for a held-out row.
fn fold_of(row: &Row) -> Option<usize> {
    (Split::of(row.hash) == Split::Fitted).then(|| row.fold(FOLDS))
}

/// For each fold, an engine whose clusters and statistics know nothing of it, if one is needed and can be made. They
/// share the policy, which sees a query only through those statistics.
fn fold_engines(maker: &Maker, engine: &Engine, rows: &[Row]) -> Vec<Option<Engine>> {
    if rows.iter().filter(|row| fold_of(row).is_none()).count() >= ENOUGH_HELD_OUT {
        return Vec::new();
    }
    let without = |fold: usize| {
        let profile = maker.fit(|row| fold_of(row) != Some(fold), Some(engine.profile.clone())).ok()?;
        let has_same_pairs = profile.pair_names() == engine.profile.pair_names();
        Engine::load(has_same_pairs.then_some(profile)?, Some(engine), hub::fetch).ok()
    };
    (0..FOLDS).map(without).collect()
}

fn cross_validated<'a>(
    engine: &'a Engine,
    folds: &'a [Option<Engine>],
    mut rows: Vec<Row>,
) -> anyhow::Result<Replay<'a>> {
    let held_out = rows.extract_if(.., |row| fold_of(row).is_none()).collect();
    let mut replay = Replay::new(engine, held_out, Constraints::default())?;
    for (fold, engine) in folds.iter().enumerate() {
        let Some(engine) = engine else { continue };
        replay.add_fitted(rows.extract_if(.., |row| fold_of(row) == Some(fold)).collect(), engine)?;
    }
    Ok(replay)
}

/// The pairs that answer `auto` now, which the profile neither has nor can do without.
fn lacking_pairs(profile: &Profile, live: &Live, pool: &PoolSpec, default_pair: Option<&Pair>) -> Vec<Pair> {
    let serving = live.profile.as_ref().map_or_else(|| Vec::from_iter(default_pair.cloned()), Profile::pair_names);
    let kept: Vec<&Offer> = profile.pairs.iter().collect();
    let tenants: Vec<Permission> = live.tenants.values().map(|rules| rules.constraints.may_use.clone()).collect();
    let is_lacking = |offer: &Offer| serving.contains(&offer.pair) && !is_replaceable(offer, &kept, pool, &tenants);
    pool.offers().into_iter().filter(is_lacking).map(|offer| offer.pair).collect()
}

fn over_default_model(mut replay: Replay, unrouted: &Unrouted, live: &Live) -> anyhow::Result<Verdict> {
    live.constrain(&mut replay, Constraints::clone);
    let applied = replay.as_served(replay.engine.profile.recommended.unwrap_or_default(), unrouted)?;
    Ok(Verdict::OverDefaultModel(replay.gain_over_unrouted(unrouted)?, applied.into()))
}

/// On the held-out queries alone, since the live profile may have been fitted on any other.
fn over_profile(maker: &Maker, engine: &Engine, mut profile: Profile, live: &Live) -> anyhow::Result<Verdict> {
    profile.reprice(&maker.pool.offers())?;
    let live_engine = Engine::load(profile, Some(engine), hub::fetch)?;
    let held_out = comparable(maker.rows_for(&engine.profile, |row| fold_of(row).is_none())?, &engine.profile, None);
    let hashes: HashSet<u64> = held_out.iter().map(|row| row.hash).collect();
    let of_live = maker.rows_for(&live_engine.profile, |row| hashes.contains(&row.hash))?;
    let mut new = Replay::new(engine, held_out, Constraints::default())?;
    let mut old = Replay::new(&live_engine, of_live, Constraints::default())?;
    live.constrain(&mut new, Constraints::clone);
    live.constrain(&mut old, Constraints::clone);
    let (gain, points) = new.gain_over(&old)?;
    Ok(Verdict::OverProfile(gain, points))
}

impl Live {
    /// Has each query replayed under `part` of its own tenant's settings.
    fn constrain(&self, replay: &mut Replay, part: fn(&Constraints) -> Constraints) {
        replay.constraints = part(&self.default_tenant);
        replay.tenants = self.tenants.iter().map(|(name, rules)| (name.clone(), part(&rules.constraints))).collect();
    }
}
