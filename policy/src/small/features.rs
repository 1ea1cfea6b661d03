//! What the networks see. A pair appears only through its statistics, so a policy serves pairs that it never met.
//!
//! Inputs are scaled and bounded to be of about the same size. Stored weights depend on every number here.

use super::{
    agreement::{AgreementModel, DEPTH, ValueByDepth},
    candidate::{Candidate, CandidateSet},
    feature_set::{MoveFeatures, ReplyFeatures, StateFeatures},
    math::logit,
    moves::Move,
    state::{MAX_ROUTES, ObservedReply, State},
};
use atlas_router_core::answer::Answer;

pub(crate) const BELIEF_INPUTS: usize = ReplyFeatures::COUNT;
pub(crate) const ACTOR_INPUTS: usize = StateFeatures::COUNT + MoveFeatures::COUNT;

/// Log-odds run to several units either way.
const LOG_ODDS_UNIT: f32 = 2.0;
/// Counts and sums over the few replies on one side of a vote are given in twos.
const REPLIES_UNIT: f32 = 2.0;
/// Differences in accuracy are a small part of 1.
const ACCURACY_SCALE: f32 = 4.0;
/// Differences in value that matter are a few hundredths.
const VALUE_SCALE: f32 = 20.0;
/// All moves that are this far behind the best, after scaling, look alike.
const WORST_REGRET: f32 = -4.0;
/// Values have no lower bound, as prices have no upper one.
const WORST_VALUE: f32 = -1.0;
/// The price of a call worth making is a small part of 1.
const PRICE_SCALE: f32 = 4.0;
/// After scaling, a price that takes the whole reward.
const MOST_PRICE: f32 = 4.0;
/// Keeps the logarithm of a free pair's price finite.
const PRICE_OFFSET: f32 = 1e-3;
/// All prices far above the whole reward look alike.
const MOST_LOG_PRICE: f32 = 1.0;
/// The logarithm of a price spans several units.
const LOG_PRICE_UNIT: f32 = 3.0;
/// Added to both lengths of a ratio, so that a token more or less in a very short reply counts for little.
const SMOOTHING_TOKENS: f32 = 4.0;
/// Bounds the logarithm of a ratio of lengths, so that one extreme text cannot swamp the other inputs.
const MOST_LOG_LENGTH: f32 = 2.0;

/// The belief network's view of one reply.
pub(crate) struct Evidence {
    /// The reply's position among the episode's calls.
    pub call: usize,
    /// The agreement model's log-odds that it is right. The network's output is added to them.
    pub log_odds: f32,
    pub inputs: [f32; BELIEF_INPUTS],
}

/// For each reply that has an answer.
pub(crate) fn evidence(state: &State, agreement: &AgreementModel) -> Vec<Evidence> {
    let mut all = Vec::new();
    for reply in state.replies() {
        if *reply.answer != Answer::Missing {
            let log_odds = logit(agreement.chance(reply.call));
            let inputs = of_reply(state, reply, log_odds).to_array();
            all.push(Evidence { call: reply.call, log_odds, inputs });
        }
    }
    all
}

/// The replies on one side of a vote, summed up.
#[derive(Default)]
struct VoteSide {
    replies: usize,
    with_tool: usize,
    models: CandidateSet,
    best_accuracy: f32,
    total_verbosity: f32,
}

impl VoteSide {
    fn add(&mut self, candidate: &Candidate, output_tokens: u64) {
        self.replies += 1;
        if candidate.tool.is_some() {
            self.with_tool += 1;
        }
        self.models = self.models.with(candidate.model);
        self.best_accuracy = self.best_accuracy.max(candidate.stats.accuracy);
        self.total_verbosity += verbosity(candidate, output_tokens);
    }
}

fn of_reply(state: &State, reply: ObservedReply, log_odds: f32) -> ReplyFeatures {
    let mut voters = VoteSide::default();
    let mut rivals = VoteSide::default();
    for other in state.replies() {
        let candidate = &state.candidates[other.candidate];
        if other.call == reply.call || other.answer.agrees_with(reply.answer) {
            voters.add(candidate, other.output_tokens);
        } else if *other.answer != Answer::Missing {
            rivals.add(candidate, other.output_tokens);
        }
    }
    let votes = voters.replies as f32;
    let shape_lift = reply.answer.shape().map_or(0.0, |shape| state.shape_lift[shape]);
    ReplyFeatures {
        log_odds,
        distrusted_log_odds: log_odds * state.distrust / LOG_ODDS_UNIT,
        distrust: state.distrust,
        best_voter_accuracy: voters.best_accuracy,
        best_rival_accuracy: rivals.best_accuracy,
        voters: votes / REPLIES_UNIT,
        voter_models: voters.models.count() as f32 / REPLIES_UNIT,
        voters_with_tool: voters.with_tool as f32 / votes,
        voters_differ_in_tool_use: flag(0 < voters.with_tool && voters.with_tool < voters.replies),
        rivals: share_of_routes(rivals.replies),
        silent_replies: share_of_routes(silent_replies(state)),
        is_open: flag(*reply.answer == Answer::Open),
        shape_lift: ACCURACY_SCALE * shape_lift,
        voter_verbosity: voters.total_verbosity / votes,
        rival_verbosity: rivals.total_verbosity / REPLIES_UNIT,
        query_length: bounded_log_length(state.length),
    }
}

/// The actor's inputs for each move. `beliefs` has one for each call, and `best_call` gave the best reply.
pub(super) fn of_moves(
    state: &State,
    moves: &[Move],
    values: &[ValueByDepth],
    beliefs: &[f32],
    best_call: Option<usize>,
) -> Vec<[f32; ACTOR_INPUTS]> {
    let best_value_at = |depth: usize| values.iter().map(|value| value[depth]).fold(f32::MIN, f32::max);
    let best_values: ValueByDepth = std::array::from_fn(best_value_at);
    let best_accuracy = state.candidates.iter().map(|candidate| candidate.stats.accuracy).fold(0.0, f32::max);
    let shared = of_state(state, beliefs, best_call, best_accuracy, best_values[DEPTH - 1]).to_array();

    let mut rows = Vec::with_capacity(moves.len());
    for (next, value) in moves.iter().zip(values) {
        let regret = |depth: usize| (VALUE_SCALE * (value[depth] - best_values[depth])).max(WORST_REGRET);
        let regrets = std::array::from_fn(regret);
        let own = match next {
            Move::Route(candidate) => of_route(state, *candidate, regrets, best_call, best_accuracy),
            Move::Answer => of_answering(regrets),
        };
        rows.push(concatenate(&shared, &own.to_array()));
    }
    rows
}

fn of_state(
    state: &State,
    beliefs: &[f32],
    best_call: Option<usize>,
    best_accuracy: f32,
    best_value: f32,
) -> StateFeatures {
    let confidence = best_call.map_or(0.0, |call| beliefs[call]);
    let mut runner_up_belief: f32 = 0.0;
    let mut tied_for_best = 0;
    for &belief in beliefs {
        if belief < confidence {
            runner_up_belief = runner_up_belief.max(belief);
        } else if belief == confidence && best_call.is_some() {
            tied_for_best += 1;
        }
    }
    StateFeatures {
        no_calls: flag(state.calls.is_empty()),
        one_call: flag(state.calls.len() == 1),
        one_call_left: flag(state.calls.len() == MAX_ROUTES - 1),
        worth: state.worth,
        distrust: state.distrust,
        confidence,
        runner_up_belief,
        replies_tied_for_best: share_of_routes(tied_for_best),
        silent_replies: share_of_routes(silent_replies(state)),
        best_accuracy,
        best_value: best_value.max(WORST_VALUE),
        query_length: bounded_log_length(state.length),
    }
}

fn of_route(
    state: &State,
    candidate: usize,
    regrets: [f32; DEPTH],
    best_call: Option<usize>,
    best_accuracy: f32,
) -> MoveFeatures {
    let Candidate { stats, price, model, tool, .. } = state.candidates[candidate];
    let mut model_has_replied = false;
    let mut replies_with_same_tool = 0;
    let mut same_tool_was_silent = false;
    for reply in state.replies() {
        let asked = &state.candidates[reply.candidate];
        model_has_replied |= asked.model == model;
        if asked.tool == tool {
            replies_with_same_tool += 1;
            same_tool_was_silent |= *reply.answer == Answer::Missing;
        }
    }
    let best_candidate = best_call.map(|call| state.calls[call].candidate);
    let [regret_at_depth_1, regret_at_depth_2, regret_at_depth_3] = regrets;
    MoveFeatures {
        regret_at_depth_1,
        regret_at_depth_2,
        regret_at_depth_3,
        is_route: 1.0,
        accuracy: stats.accuracy,
        accuracy_gap: ACCURACY_SCALE * (stats.accuracy - best_accuracy),
        silent_chance: stats.silent,
        open_chance: stats.open,
        price: (PRICE_SCALE * price).min(MOST_PRICE),
        log_price: (price + PRICE_OFFSET).ln().min(MOST_LOG_PRICE) / LOG_PRICE_UNIT,
        has_tool: flag(tool.is_some()),
        distrusted_tool: flag(tool.is_some()) * state.distrust,
        model_has_replied: flag(model_has_replied),
        replies_with_same_tool: replies_with_same_tool as f32 / REPLIES_UNIT,
        same_tool_was_silent: flag(same_tool_was_silent),
        same_wrong_as_best: best_candidate.map_or(0.0, |best| state.same_wrong[best][candidate]),
    }
}

fn of_answering(regrets: [f32; DEPTH]) -> MoveFeatures {
    let [regret_at_depth_1, regret_at_depth_2, regret_at_depth_3] = regrets;
    MoveFeatures { regret_at_depth_1, regret_at_depth_2, regret_at_depth_3, ..MoveFeatures::default() }
}

/// One row of inputs from its two parts, whose lengths add up to `N`.
pub(crate) fn concatenate<const N: usize>(first: &[f32], second: &[f32]) -> [f32; N] {
    let mut row = [0.0; N];
    row[..first.len()].copy_from_slice(first);
    row[first.len()..].copy_from_slice(second);
    row
}

fn flag(value: bool) -> f32 {
    if value { 1.0 } else { 0.0 }
}

fn share_of_routes(count: usize) -> f32 {
    count as f32 / MAX_ROUTES as f32
}

fn silent_replies(state: &State) -> usize {
    state.replies().filter(|reply| *reply.answer == Answer::Missing).count()
}

/// The logarithm of a reply's length over what was expected. A long reply often means a hard query.
fn verbosity(candidate: &Candidate, output_tokens: u64) -> f32 {
    let ratio = (output_tokens as f32 + SMOOTHING_TOKENS) / (candidate.stats.output + SMOOTHING_TOKENS);
    bounded_log_length(ratio.ln())
}

fn bounded_log_length(log_ratio: f32) -> f32 {
    log_ratio.clamp(-MOST_LOG_LENGTH, MOST_LOG_LENGTH)
}
