//! The think step: weigh the replies so far, then score each legal move.

pub(crate) mod agreement;
pub(crate) mod features;
pub(crate) mod network;
pub(crate) mod prior;
pub(crate) mod state;

use crate::{Action, Episode, Result, Strategy, Thought};
use agreement::{AgreementModel, sigmoid};
use atlas_router_core::answer::Answer;
use atlas_router_profiler::StoredPolicy;
use features::{MOVE, REPLY};
use network::Network;

#[derive(Clone)]
pub struct Policy {
    /// Corrects the planner's log-odds that a reply is right.
    pub(crate) belief: Network<REPLY>,
    pub(crate) actor: Network<MOVE>,
}

/// An episode's state, made ready for the actor.
pub(crate) struct Position {
    pub beliefs: Vec<f32>,
    pub best: Option<usize>,
    pub moves: Vec<Option<usize>>,
    /// One for each move, or none if there is no choice.
    pub features: Vec<[f32; MOVE]>,
}

impl Policy {
    pub fn load(stored: &StoredPolicy) -> Result<Self> {
        Ok(Self { belief: Network::from_weights(&stored.belief)?, actor: Network::from_weights(&stored.actor)? })
    }

    pub(crate) fn position(&self, episode: &Episode) -> Result<Position> {
        let mut agreement = AgreementModel::new(episode);
        let (answered, evidence): (Vec<_>, Vec<_>) = evidence(episode, &agreement).unzip();
        let mut beliefs = vec![0.0; episode.observations.len()];
        for ((at, evidence), correction) in answered.into_iter().zip(&evidence).zip(self.belief.run(&evidence)?) {
            beliefs[at] = sigmoid(evidence[0] + correction);
        }
        // Of replies that agree, the better pair's text is given.
        let rank =
            |(at, candidate, _): &(usize, usize, _)| (beliefs[*at], episode.candidates[*candidate].cell.accuracy);
        let best = episode.replies().reduce(|best, next| if rank(&next) > rank(&best) { next } else { best });
        let best = best.map(|(at, ..)| at);
        let moves = episode.moves(best.map_or(0.0, |best| beliefs[best]));
        let mut features = Vec::new();
        if moves.len() > 1 {
            agreement.adopt(&beliefs);
            features = features::of_moves(episode, &moves, &agreement.values(&moves), &beliefs, best);
        }
        Ok(Position { beliefs, best, moves, features })
    }
}

/// The belief network's input for each observation that has an answer.
pub(crate) fn evidence(episode: &Episode, agreement: &AgreementModel) -> impl Iterator<Item = (usize, [f32; REPLY])> {
    let answered = episode.replies().filter(|(_, _, answer)| **answer != Answer::Missing);
    answered.map(|(at, _, answer)| (at, features::of_reply(episode, agreement, at, answer)))
}

pub(crate) fn highest(scores: &[f32]) -> usize {
    (0..scores.len()).rev().max_by(|a, b| scores[*a].total_cmp(&scores[*b])).unwrap_or(0)
}

impl Strategy for Policy {
    fn think(&self, episode: &Episode) -> Result<Thought> {
        let Position { beliefs, best, moves, features } = self.position(episode)?;
        let chosen = moves[highest(&self.actor.run(&features)?)];
        let action = chosen.map_or(Action::Answer, |candidate| Action::Route { candidate, input: None });
        Ok(Thought { beliefs, best, action })
    }
}
