//! What the networks see. A pair appears only through its statistics, so a policy serves pairs that it never met.
//!
//! Stored weights depend on these lists: a change to one is a change of the profile's format.

use crate::small::{
    agreement::{AgreementModel, DEPTH, logit},
    state::{Candidate, Episode, MAX_ROUTES, Observation},
};
use atlas_router_core::answer::Answer;

pub(crate) const REPLY: usize = 16;
pub(crate) const STATE: usize = 12;
pub(crate) const MOVE: usize = STATE + 16;

/// Differences in value that matter are a few hundredths.
const VALUE_SCALE: f32 = 20.0;

fn flag(value: bool) -> f32 {
    f32::from(u8::from(value))
}

fn share<T>(of: impl Iterator<Item = T>) -> f32 {
    of.count() as f32 / MAX_ROUTES as f32
}

/// The logarithm of an observation's length over what was expected. A long reply often means a hard query.
fn verbosity(episode: &Episode, observation: usize) -> f32 {
    let (candidate, Observation::Reply { output_tokens, .. }) = &episode.observations[observation] else { return 0.0 };
    ((*output_tokens as f32 + 4.0) / (episode.candidates[*candidate].cell.output + 4.0)).ln().clamp(-2.0, 2.0)
}

fn silent(episode: &Episode) -> impl Iterator<Item = &Candidate> {
    episode.replies().filter(|(_, _, answer)| **answer == Answer::Missing).map(|(_, at, _)| &episode.candidates[at])
}

/// The evidence on one reply's answer. The first is the planner's verdict, which the network only corrects.
pub(crate) fn of_reply(
    episode: &Episode,
    agreement: &AgreementModel,
    observation: usize,
    answer: &Answer,
) -> [f32; REPLY] {
    let backs = move |(at, _, other): &(usize, usize, &Answer)| *at == observation || other.agrees_with(answer);
    let voters = episode.replies().filter(backs);
    let rivals = episode.replies().filter(|reply| !backs(reply) && *reply.2 != Answer::Missing);
    let pair = |(_, candidate, _): (usize, usize, &Answer)| &episode.candidates[candidate];
    let accuracy = |reply| pair(reply).cell.accuracy;
    let votes = voters.clone().count() as f32;
    let models = voters.clone().fold(0u8, |set, reply| set | 1 << pair(reply).model).count_ones() as f32;
    let with_tool = voters.clone().filter(|reply| pair(*reply).tool.is_some()).count() as f32;
    let verdict = logit(agreement.chance(observation));
    [
        verdict,
        verdict * episode.distrust / 2.0,
        episode.distrust,
        voters.clone().map(accuracy).fold(0.0, f32::max),
        rivals.clone().map(accuracy).fold(0.0, f32::max),
        votes / 2.0,
        models / 2.0,
        with_tool / votes,
        flag(0.0 < with_tool && with_tool < votes),
        share(rivals.clone()),
        share(silent(episode)),
        flag(*answer == Answer::Open),
        4.0 * answer.shape().map_or(0.0, |shape| episode.shape_lift[shape]),
        voters.map(|(at, ..)| verbosity(episode, at)).sum::<f32>() / votes,
        rivals.map(|(at, ..)| verbosity(episode, at)).sum::<f32>() / 2.0,
        episode.length.clamp(-2.0, 2.0),
    ]
}

/// One row for each move: the state, and then what is particular to the move.
pub(crate) fn of_moves(
    episode: &Episode,
    moves: &[Option<usize>],
    values: &[[f32; DEPTH]],
    beliefs: &[f32],
    best: Option<usize>,
) -> Vec<[f32; MOVE]> {
    let confidence = best.map_or(0.0, |best| beliefs[best]);
    let top: [f32; DEPTH] = std::array::from_fn(|depth| values.iter().map(|all| all[depth]).fold(f32::MIN, f32::max));
    let strongest = episode.candidates.iter().map(|candidate| candidate.cell.accuracy).fold(0.0, f32::max);
    let asked = || episode.replies().map(|(_, at, _)| &episode.candidates[at]);
    let state: [f32; STATE] = [
        flag(episode.observations.is_empty()),
        flag(episode.observations.len() == 1),
        flag(episode.observations.len() == MAX_ROUTES - 1),
        episode.worth,
        episode.distrust,
        confidence,
        beliefs.iter().copied().filter(|belief| *belief < confidence).fold(0.0, f32::max),
        share(beliefs.iter().filter(|belief| best.is_some() && **belief == confidence)),
        share(silent(episode)),
        strongest,
        top[DEPTH - 1].max(-1.0),
        episode.length.clamp(-2.0, 2.0),
    ];
    let row = |(candidate, values): (&Option<usize>, &[f32; DEPTH])| {
        let regret: [f32; DEPTH] = std::array::from_fn(|depth| (VALUE_SCALE * (values[depth] - top[depth])).max(-4.0));
        let route = candidate.map_or([0.0; MOVE - STATE - DEPTH], |at| {
            let Candidate { cell, price, model, tool, .. } = &episode.candidates[at];
            [
                1.0,
                cell.accuracy,
                4.0 * (cell.accuracy - strongest),
                cell.silent,
                cell.open,
                (4.0 * price).min(4.0),
                (price + 1e-3).ln().min(1.0) / 3.0,
                flag(tool.is_some()),
                flag(tool.is_some()) * episode.distrust,
                flag(asked().any(|other| other.model == *model)),
                2.0 * share(asked().filter(|other| other.tool == *tool)),
                flag(silent(episode).any(|other| other.tool == *tool)),
                best.map_or(0.0, |best| episode.same_wrong[episode.observations[best].0][at]),
            ]
        });
        let mut parts = state.iter().chain(&regret).chain(&route);
        std::array::from_fn(|_| parts.next().copied().unwrap_or_default())
    };
    moves.iter().zip(values).map(row).collect()
}
