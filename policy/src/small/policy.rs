//! The think step: weigh the replies so far, then score each legal move.

use super::{
    agreement::{AgreementModel, sigmoid},
    features::{self, MOVE, REPLY},
    network::Network,
    state::State,
};
use crate::{
    Result,
    episode::{Action, Environment, Episode, Route, Strategy, Thought},
};
use atlas_router_core::answer::Answer;
use atlas_router_profiler::StoredPolicy;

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

    /// For one episode, in which it makes the move that the actor scores highest.
    pub fn strategy(&self, state: State) -> impl Strategy {
        self.strategy_choosing(state, |_, position| self.best_move(position))
    }

    /// For one episode, in which `choose` picks among a position's moves by number wherever there is more than one.
    pub fn strategy_choosing(
        &self,
        state: State,
        choose: impl FnMut(&State, &Position) -> Result<usize> + Send,
    ) -> impl Strategy {
        Player { policy: self, state, choose }
    }

    pub fn best_move(&self, position: &Position) -> Result<usize> {
        Ok(highest(&self.actor.run(&position.features)?))
    }

    fn position(&self, state: &State) -> Result<Position> {
        let mut agreement = AgreementModel::new(state);
        let (answered, evidence): (Vec<_>, Vec<_>) = evidence(state, &agreement).unzip();
        let mut beliefs = vec![0.0; state.observations.len()];
        for ((at, evidence), correction) in answered.into_iter().zip(&evidence).zip(self.belief.run(&evidence)?) {
            beliefs[at] = sigmoid(evidence[0] + correction);
        }
        // Of replies that agree, the better pair's text is given.
        let rank = |(at, candidate, _): &(usize, usize, _)| (beliefs[*at], state.candidates[*candidate].cell.accuracy);
        let best = state.replies().reduce(|best, next| if rank(&next) > rank(&best) { next } else { best });
        let best = best.map(|(at, ..)| at);
        let moves = state.moves(best.map_or(0.0, |best| beliefs[best]));
        let mut features = Vec::new();
        if moves.len() > 1 {
            agreement.adopt(&beliefs);
            features = features::of_moves(state, &moves, &agreement.values(&moves), &beliefs, best);
        }
        Ok(Position { beliefs, best, moves, features })
    }
}

/// The belief network's input for each observation that has an answer.
pub(crate) fn evidence(state: &State, agreement: &AgreementModel) -> impl Iterator<Item = (usize, [f32; REPLY])> {
    let answered = state.replies().filter(|(_, _, answer)| **answer != Answer::Missing);
    answered.map(|(at, _, answer)| (at, features::of_reply(state, agreement, at, answer)))
}

pub(crate) fn highest(scores: &[f32]) -> usize {
    (0..scores.len()).rev().max_by(|a, b| scores[*a].total_cmp(&scores[*b])).unwrap_or(0)
}

struct Player<'a, Choose> {
    policy: &'a Policy,
    state: State,
    choose: Choose,
}

#[async_trait::async_trait]
impl<Choose: FnMut(&State, &Position) -> Result<usize> + Send> Strategy for Player<'_, Choose> {
    async fn think(&mut self, episode: &Episode<'_>, _environment: &dyn Environment) -> Result<Thought> {
        self.state.catch_up(episode);
        let position = self.policy.position(&self.state)?;
        let chosen = if position.moves.len() > 1 { (self.choose)(&self.state, &position)? } else { 0 };
        let action = match position.moves[chosen] {
            Some(candidate) => Action::Route(vec![Route { estimate: self.state.estimate(candidate), input: None }]),
            None => Action::Answer,
        };
        Ok(Thought { beliefs: position.beliefs, best: position.best, action, cost_usd: 0.0 })
    }
}
