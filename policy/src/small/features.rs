//! What the networks see. A pair appears only through its statistics, so a policy serves pairs that it never met.
//!
//! Stored weights depend on these lists: a change to one is a change of the profile's format.

use super::{
    agreement::{AgreementModel, DEPTH, logit},
    state::{Candidate, MAX_ROUTES, Observation, State},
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
fn verbosity(state: &State, observation: usize) -> f32 {
    let (candidate, Observation::Reply { output_tokens, .. }) = &state.observations[observation] else { return 0.0 };
    ((*output_tokens as f32 + 4.0) / (state.candidates[*candidate].cell.output + 4.0)).ln().clamp(-2.0, 2.0)
}

fn silent(state: &State) -> impl Iterator<Item = &Candidate> {
    state.replies().filter(|(_, _, answer)| **answer == Answer::Missing).map(|(_, at, _)| &state.candidates[at])
}

/// The evidence on one reply's answer. The first is the planner's verdict, which the network only corrects.
pub(crate) fn of_reply(state: &State, agreement: &AgreementModel, observation: usize, answer: &Answer) -> [f32; REPLY] {
    let backs = move |(at, _, other): &(usize, usize, &Answer)| *at == observation || other.agrees_with(answer);
    let voters = state.replies().filter(backs);
    let rivals = state.replies().filter(|reply| !backs(reply) && *reply.2 != Answer::Missing);
    let pair = |(_, candidate, _): (usize, usize, &Answer)| &state.candidates[candidate];
    let accuracy = |reply| pair(reply).cell.accuracy;
    let votes = voters.clone().count() as f32;
    let models = voters.clone().fold(0u8, |set, reply| set | 1 << pair(reply).model).count_ones() as f32;
    let with_tool = voters.clone().filter(|reply| pair(*reply).tool.is_some()).count() as f32;
    let verdict = logit(agreement.chance(observation));
    [
        verdict,
        verdict * state.distrust / 2.0,
        state.distrust,
        voters.clone().map(accuracy).fold(0.0, f32::max),
        rivals.clone().map(accuracy).fold(0.0, f32::max),
        votes / 2.0,
        models / 2.0,
        with_tool / votes,
        flag(0.0 < with_tool && with_tool < votes),
        share(rivals.clone()),
        share(silent(state)),
        flag(*answer == Answer::Open),
        4.0 * answer.shape().map_or(0.0, |shape| state.shape_lift[shape]),
        voters.map(|(at, ..)| verbosity(state, at)).sum::<f32>() / votes,
        rivals.map(|(at, ..)| verbosity(state, at)).sum::<f32>() / 2.0,
        state.length.clamp(-2.0, 2.0),
    ]
}

/// One row for each move: the state, and then what is particular to the move.
pub(crate) fn of_moves(
    state: &State,
    moves: &[Option<usize>],
    values: &[[f32; DEPTH]],
    beliefs: &[f32],
    best: Option<usize>,
) -> Vec<[f32; MOVE]> {
    let confidence = best.map_or(0.0, |best| beliefs[best]);
    let top: [f32; DEPTH] = std::array::from_fn(|depth| values.iter().map(|all| all[depth]).fold(f32::MIN, f32::max));
    let strongest = state.candidates.iter().map(|candidate| candidate.cell.accuracy).fold(0.0, f32::max);
    let asked = || state.replies().map(|(_, at, _)| &state.candidates[at]);
    let shared: [f32; STATE] = [
        flag(state.observations.is_empty()),
        flag(state.observations.len() == 1),
        flag(state.observations.len() == MAX_ROUTES - 1),
        state.worth,
        state.distrust,
        confidence,
        beliefs.iter().copied().filter(|belief| *belief < confidence).fold(0.0, f32::max),
        share(beliefs.iter().filter(|belief| best.is_some() && **belief == confidence)),
        share(silent(state)),
        strongest,
        top[DEPTH - 1].max(-1.0),
        state.length.clamp(-2.0, 2.0),
    ];
    let row = |(candidate, values): (&Option<usize>, &[f32; DEPTH])| {
        let regret: [f32; DEPTH] = std::array::from_fn(|depth| (VALUE_SCALE * (values[depth] - top[depth])).max(-4.0));
        let route = candidate.map_or([0.0; MOVE - STATE - DEPTH], |at| {
            let Candidate { cell, price, model, tool, .. } = &state.candidates[at];
            [
                1.0,
                cell.accuracy,
                4.0 * (cell.accuracy - strongest),
                cell.silent,
                cell.open,
                (4.0 * price).min(4.0),
                (price + 1e-3).ln().min(1.0) / 3.0,
                flag(tool.is_some()),
                flag(tool.is_some()) * state.distrust,
                flag(asked().any(|other| other.model == *model)),
                2.0 * share(asked().filter(|other| other.tool == *tool)),
                flag(silent(state).any(|other| other.tool == *tool)),
                best.map_or(0.0, |best| state.same_wrong[state.observations[best].0][at]),
            ]
        });
        let mut parts = shared.iter().chain(&regret).chain(&route);
        std::array::from_fn(|_| parts.next().copied().unwrap_or_default())
    };
    moves.iter().zip(values).map(row).collect()
}
