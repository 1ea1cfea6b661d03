//! The small policy in the course of one episode.

use super::{
    foresight::{Sequel, after_first_call},
    moves::Move,
    policy::{Policy, Position},
    prose::asks_for_prose,
    state::State,
};
use crate::{
    Result,
    episode::{Action, Episode, Route, Strategy, Thought},
};
use atlas_router_profiler::View;

/// A pair whose replies to such queries were open-ended this often is expected to give another.
const MOSTLY_OPEN: f32 = 0.9;

/// What it does to shorten the caller's wait.
#[derive(Clone, Copy, PartialEq)]
enum Haste {
    /// Training learns one move at a time.
    None,
    /// A second call that it will make anyway goes with the first.
    CallsAtOnce,
    /// That, and a first call that will be the only one streams.
    Streams,
}

struct SmallStrategy<'a, Choose> {
    policy: &'a Policy,
    state: State,
    choose: Choose,
    haste: Haste,
}

impl Policy {
    /// For one episode, in which it makes the moves that the actor scores highest, with no more waiting than they need.
    pub fn serving_strategy(&self, state: State, is_streamed: bool) -> impl Strategy {
        let haste = if is_streamed { Haste::Streams } else { Haste::CallsAtOnce };
        SmallStrategy {
            policy: self,
            state,
            choose: |state: &State, position: &Position| self.best_move(state, position),
            haste,
        }
    }

    /// For one episode, in which `choose` picks among a position's moves by number wherever there is more than one.
    pub fn strategy_choosing(
        &self,
        state: State,
        choose: impl FnMut(&State, &Position) -> Result<usize> + Send,
    ) -> impl Strategy {
        SmallStrategy { policy: self, state, choose, haste: Haste::None }
    }
}

impl<Choose> SmallStrategy<'_, Choose> {
    fn route(&self, candidate: usize) -> Route {
        Route::whole(self.state.estimate(candidate))
    }

    fn opening(&self, episode: &Episode, first: usize) -> Result<Action> {
        let is_mostly_open = self.state.candidates[first].stats.open >= MOSTLY_OPEN;
        let expects_prose =
            is_mostly_open || asks_for_prose(&View::without_instructions(episode.transcript.prompt).text);
        if self.haste == Haste::Streams && expects_prose && !self.state.has_examples {
            // The actor may have chosen a cheap voter, and there will be no vote.
            return Ok(Action::Commit(self.route(self.state.best_alone().unwrap_or(first))));
        }
        Ok(match after_first_call(self.policy, &self.state, first, expects_prose)? {
            Sequel::Answers if self.haste == Haste::Streams => Action::Commit(self.route(first)),
            Sequel::Asks(second) => Action::Route(vec![self.route(first), self.route(second)]),
            Sequel::Answers | Sequel::Depends => Action::Route(vec![self.route(first)]),
        })
    }
}

impl<Choose: FnMut(&State, &Position) -> Result<usize> + Send> Strategy for SmallStrategy<'_, Choose> {
    fn think(&mut self, episode: &Episode<'_>) -> Result<Thought> {
        self.state.catch_up(episode);
        let position = self.policy.position(&self.state)?;
        let chosen = if position.moves.len() > 1 { (self.choose)(&self.state, &position)? } else { 0 };
        let is_opening = self.state.calls.is_empty() && self.haste != Haste::None;
        let action = match position.moves[chosen] {
            Move::Route(candidate) if is_opening => self.opening(episode, candidate)?,
            Move::Route(candidate) => Action::Route(vec![self.route(candidate)]),
            Move::Answer => Action::Answer,
        };
        Ok(Thought { beliefs: position.beliefs, best: position.best_call, ..Thought::of(action) })
    }
}
