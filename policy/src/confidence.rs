//! The chance that the answer is right, where there is a basis for one.
//!
//! A new kind of query may be far harder or easier than any that was profiled, so no pair's accuracy carries over to it.
//! How often answers that agree are right changes much less.

use crate::episode::{Chosen, Exchange, Transcript};
use atlas_router_core::answer::Answer;
use atlas_router_profiler::statistics::{GroupStats, PairStats, Statistics};

/// The odds that two answers which agree are right, on a kind of query that nothing is known of. On the tasks of the
/// training logs they run from 1.3 to 50.
const USUAL_ODDS: f64 = 9.0;
/// The weight of the pool's own record against those odds. It did better than a half on tasks left out of those logs.
const WEIGHT_OF_RECORD: f64 = 1.0 / 3.0;
/// On those logs, an answer that differs divides the odds by about this. One more that agrees is taken to do the opposite.
const ODDS_OF_A_VOTE: f64 = 5.0;
/// Two wrong answers may always coincide, so agreement is never proof.
const LEAST_SAME_AND_WRONG: f32 = 0.005;

pub(crate) fn of_answer(
    statistics: &Statistics,
    is_novel: bool,
    transcript: &Transcript,
    chosen: Chosen,
) -> Option<f64> {
    let answering = &transcript.exchanges[chosen.exchange];
    let Exchange { call, result } = answering;
    let belief = if is_novel && !result.checks.passed_examples() {
        by_votes(&statistics.overall, transcript, answering)?
    } else {
        chosen.confidence?
    };
    // The episode has weighed neither a tool's own samples nor the checks of a reply that was final.
    let confidence = belief * result.agreement.unwrap_or(1.0);
    if call.is_final && result.checks.any_failed() {
        return Some(statistics.checks.evidence(result.checks).update(confidence as f32).into());
    }
    Some(confidence)
}

/// `None` unless another pair gave the same answer.
fn by_votes(overall: &GroupStats, transcript: &Transcript, answering: &Exchange) -> Option<f64> {
    let has_value = |other: &&Exchange| matches!(other.result.answer, Answer::Value(_));
    let others = transcript.exchanges.iter().filter(|other| other.pair() != answering.pair()).filter(has_value);
    let (voters, rivals): (Vec<_>, Vec<_>) =
        others.partition(|other| other.result.answer.agrees_with(&answering.result.answer));
    let profiled_odds = odds_if_agreed(overall, answering.pair(), voters.first()?.pair())?;
    let odds_of_two = profiled_odds.powf(WEIGHT_OF_RECORD) * USUAL_ODDS.powf(1.0 - WEIGHT_OF_RECORD);
    let more_votes = voters.len() as i32 - 1 - rivals.len() as i32;
    let odds = odds_of_two * ODDS_OF_A_VOTE.powi(more_votes);
    Some(odds / (1.0 + odds))
}

/// On all profiled queries. `None` if one of the pairs was not profiled.
fn odds_if_agreed(overall: &GroupStats, first: usize, second: usize) -> Option<f64> {
    let (a, b) = (overall.cells.get(first)?, overall.cells.get(second)?);
    let spread = |pair: &PairStats| (pair.correlation * pair.accuracy * (1.0 - pair.accuracy)).sqrt();
    let both_right = a.accuracy * b.accuracy + spread(a) * spread(b);
    let both_wrong = 1.0 - a.accuracy - b.accuracy + both_right;
    let same_and_wrong = both_wrong * overall.same_wrong[first * overall.cells.len() + second];
    Some((both_right / same_and_wrong.max(LEAST_SAME_AND_WRONG)).into())
}
