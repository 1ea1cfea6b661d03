//! Agreement cascades: fixed rules that the policy starts from, and falls back on.

use super::{
    moves::Move,
    policy::Position,
    state::{ObservedReply, State},
};
use crate::{Estimate, Terms};
use atlas_router_core::answer::Answer;

/// Ask the voters in turn, and then the judge unless they agree, or the only voter answers. A reply that passes its
/// examples ends it at once. Each is a pair's position in the profile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cascade {
    pub first_voter: usize,
    pub second_voter: Option<usize>,
    pub judge: Option<usize>,
}

impl Cascade {
    pub fn single(pair: usize) -> Self {
        Self { first_voter: pair, second_voter: None, judge: None }
    }

    /// In the order in which they are asked.
    pub fn pairs(self) -> impl Iterator<Item = usize> {
        [Some(self.first_voter), self.second_voter, self.judge].into_iter().flatten()
    }

    /// The number of its next move, if that is one of the position's.
    pub fn legal_move(self, state: &State, position: &Position) -> Option<usize> {
        let wanted = self.next_move(state)?;
        position.moves.iter().position(|legal| *legal == wanted)
    }

    /// `None` if it would ask a pair that is no candidate.
    fn next_move(self, state: &State) -> Option<Move> {
        let mut replies: Vec<ObservedReply> = Vec::new();
        for pair in self.pairs() {
            let is_settled = match replies.as_slice() {
                [.., last] if last.checks.passed_examples() => true,
                [.., last] if last.checks.any_failed() => false,
                [only] => self.second_voter.is_none() && *only.answer != Answer::Missing,
                [first, second] => first.answer.agrees_with(second.answer),
                _ => false,
            };
            if is_settled {
                break;
            }
            let candidate = state.candidate_of(pair)?;
            let Some(reply) = state.replies().find(|reply| reply.candidate == candidate) else {
                return Some(Move::Route(candidate));
            };
            replies.push(reply);
        }
        Some(Move::Answer)
    }
}

/// A cascade with how it did on some queries.
#[derive(Clone, Debug)]
pub(crate) struct TriedCascade {
    pub cascade: Cascade,
    pub accuracy: f32,
    /// For each of its pairs, the share of queries on which that was asked.
    pub shares: [f32; 3],
}

impl TriedCascade {
    /// `None` if one of its pairs is not among `estimates`.
    pub fn utility(&self, estimates: &[Estimate], terms: &Terms) -> Option<f64> {
        let mut cost = 0.0;
        for (pair, share) in self.cascade.pairs().zip(self.shares) {
            cost += f64::from(share) * estimates.iter().find(|estimate| estimate.pair == pair)?.cost;
        }
        Some(terms.alpha.utility(self.accuracy.into(), cost / terms.cost_scale))
    }
}

/// The best for a request, at its own prices: one of `tried`, or one pair alone. `estimates` are the pool-wide ones.
pub(crate) fn best_cascade(tried: &[TriedCascade], estimates: &[Estimate], terms: &Terms) -> Option<Cascade> {
    let alone = estimates.iter().min_by(|a, b| Estimate::order(a, b))?;
    let mut best = (Cascade::single(alone.pair), terms.alpha.utility(alone.accuracy, alone.cost / terms.cost_scale));
    for tried in tried {
        if let Some(utility) = tried.utility(estimates, terms).filter(|utility| *utility > best.1) {
            best = (tried.cascade, utility);
        }
    }
    Some(best.0)
}
