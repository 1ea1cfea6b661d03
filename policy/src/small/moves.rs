//! The small policy's moves, and the rules that say which are legal.

use super::state::{MAX_ROUTES, ObservedReply, State};
use atlas_router_core::answer::Answer;

/// Open-ended replies cannot be compared, so after this many that fail no check, no further call is made.
const MAX_OPEN_REPLIES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    /// Ask this candidate.
    Route(usize),
    /// End the episode with the best reply so far.
    Answer,
}

impl Move {
    /// The candidate that it asks.
    pub fn candidate(&self) -> Option<usize> {
        match self {
            Self::Route(candidate) => Some(*candidate),
            Self::Answer => None,
        }
    }
}

/// Routes in order of candidate, and then to answer. `confidence` is the chance that the best reply so far is right.
pub(super) fn legal_moves(state: &State, confidence: f32) -> Vec<Move> {
    let mut moves = legal_routes(state, confidence);
    if may_answer(state, &moves) {
        moves.push(Move::Answer);
    }
    moves
}

/// The routes that could repay their price.
fn legal_routes(state: &State, confidence: f32) -> Vec<Move> {
    let is_open = |reply: &ObservedReply| *reply.answer == Answer::Open && !reply.checks.any_failed();
    let open_replies = state.replies().filter(is_open).count();
    if state.calls.len() >= MAX_ROUTES || open_replies >= MAX_OPEN_REPLIES {
        return Vec::new();
    }
    let has_value = state.replies().any(|reply| matches!(reply.answer, Answer::Value(_)));
    let unavoidable_price = unavoidable_price(state);
    let mut routes = Vec::new();
    for (at, candidate) in state.candidates.iter().enumerate() {
        let could_repay = if open_replies > 0 && !has_value && !state.has_examples {
            // Nothing can agree with an open-ended reply, so another call must be worth its price alone.
            candidate.price < state.worth * (candidate.stats.accuracy - confidence)
        } else {
            candidate.price - unavoidable_price <= state.worth * (1.0 - confidence)
        };
        if candidate.available && could_repay {
            routes.push(Move::Route(at));
        }
    }
    routes
}

/// Until there is a reply some pair must be asked, so the cheapest one's price is paid in any case.
fn unavoidable_price(state: &State) -> f32 {
    if state.replies().next().is_some() {
        return 0.0;
    }
    let available = state.candidates.iter().filter(|candidate| candidate.available);
    available.map(|candidate| candidate.price).fold(f32::MAX, f32::min)
}

/// Without an answer in hand, an episode ends only when no route is worth trying.
fn may_answer(state: &State, routes: &[Move]) -> bool {
    if state.replies().any(|reply| *reply.answer != Answer::Missing) {
        return true;
    }
    if state.replies().next().is_none() {
        return routes.is_empty();
    }
    let pays = |at: usize| {
        let candidate = &state.candidates[at];
        candidate.price < state.worth * candidate.stats.accuracy
    };
    !routes.iter().filter_map(Move::candidate).any(pays)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::small::{
        fixtures::{reply, state},
        state::Observation,
    };

    #[test]
    fn there_is_no_answer_before_a_reply_and_no_fifth_route() {
        let mut state = state(&[(0.5, 0.01); 6], 0.1);
        for candidate in 0..4 {
            assert_eq!(legal_moves(&state, 0.0), (candidate..6).map(Move::Route).collect::<Vec<_>>());
            state.observe(candidate, Observation::Failed);
        }
        assert_eq!(legal_moves(&state, 0.0), [Move::Answer]);
    }

    #[test]
    fn an_open_reply_allows_one_call_to_a_better_pair() {
        let mut state = state(&[(0.9, 0.1), (0.5, 0.01), (0.5, 0.01), (0.95, 0.5)], 0.1);
        let weak = state.candidates.iter().position(|candidate| candidate.pair == 1).unwrap();
        state.observe(weak, reply(Answer::Open));
        let moves = legal_moves(&state, 0.5);
        let pairs: Vec<_> = moves.iter().filter_map(Move::candidate).map(|at| state.candidates[at].pair).collect();
        assert_eq!(pairs, [3, 0]);
        state.observe(0, reply(Answer::Open));
        assert_eq!(legal_moves(&state, 0.1), [Move::Answer]);
    }
}
