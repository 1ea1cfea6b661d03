//! A small model of how answers agree. It gives the networks a first guess that holds for any pool.
//!
//! A query has a hidden ease. Given the ease, pairs are right independently, right answers agree, and wrong ones
//! coincide as often as the profile says.

use super::state::{MAX_CANDIDATES, MAX_ROUTES, State};
use atlas_router_core::answer::Answer;
use std::array::from_fn;

/// Four equally likely levels of ease, with a variance of 1.
const EASE: [f32; 4] = [-1.37, -0.35, 0.35, 1.37];
/// Looking ahead, only the first candidates are tried, and rarer kinds of reply than this are passed over.
const FOLLOWERS: usize = 6;
const RARE: f32 = 0.03;
pub(crate) const DEPTH: usize = 3;

type ByEase = [f32; EASE.len()];

pub(crate) fn sigmoid(value: f32) -> f32 {
    1.0 / (1.0 + (-value).exp())
}

pub(crate) fn logit(chance: f32) -> f32 {
    let chance = chance.clamp(0.002, 0.998);
    (chance / (1.0 - chance)).ln()
}

/// What is known after some replies. The weights are not normalised, so an expectation over replies is a sum.
#[derive(Clone, Copy)]
struct Knowledge {
    /// That none of the answers is right, and then that each is.
    weights: [ByEase; MAX_ROUTES + 1],
    /// For each answer, the chance that each candidate gives it too, if both are wrong.
    echo: [[f32; MAX_CANDIDATES]; MAX_ROUTES],
    answers: usize,
    /// The chance that the best open-ended reply is right.
    open: f32,
}

impl Knowledge {
    fn weight(&self, of: usize) -> f32 {
        self.weights[of].iter().sum()
    }

    fn total(&self) -> f32 {
        (0..=self.answers).map(|of| self.weight(of)).sum()
    }

    fn best(&self) -> f32 {
        (1..=self.answers).map(|of| self.weight(of)).fold(self.open * self.total(), f32::max)
    }
}

pub(crate) struct AgreementModel<'a> {
    state: &'a State,
    /// For each candidate, the chance that it is right if it answers.
    right: Vec<ByEase>,
    knowledge: Knowledge,
    /// For each observation, which of the distinct answers it gave.
    answers: Vec<Option<usize>>,
}

impl<'a> AgreementModel<'a> {
    pub fn new(state: &'a State) -> Self {
        let right = state.candidates.iter().map(|candidate| {
            let accuracy = (candidate.cell.accuracy / (1.0 - candidate.cell.silent).max(0.01)).clamp(0.005, 0.995);
            let correlation = candidate.cell.correlation.clamp(0.0, 0.8);
            let slope = 2.3 * (correlation / (1.0 - correlation)).sqrt();
            let at = |offset: f32| EASE.map(|ease| sigmoid(offset + slope * ease));
            let correct = |offset, _| offset + logit(accuracy) - logit(at(offset).iter().sum::<f32>() / 4.0);
            at((0..3).fold(logit(accuracy) * (1.0 + slope * slope / 4.0).sqrt(), correct))
        });
        let mut knowledge = Knowledge { weights: Default::default(), echo: Default::default(), answers: 0, open: 0.0 };
        knowledge.weights[0] = [0.25; 4];
        let answers = vec![None; state.observations.len()];
        let mut agreement = Self { state, right: right.collect(), knowledge, answers };
        for (at, candidate, answer) in state.replies().filter(|(_, _, answer)| matches!(answer, Answer::Value(_))) {
            let earlier = state.replies().find(|(_, _, other)| other.agrees_with(answer));
            let number = earlier.and_then(|(at, ..)| agreement.answers[at]).unwrap_or(agreement.knowledge.answers);
            agreement.knowledge = agreement.after(&agreement.knowledge, candidate, number);
            agreement.answers[at] = Some(number);
        }
        agreement
    }

    /// The chance that an observation's reply is right.
    pub fn chance(&self, observation: usize) -> f32 {
        match self.answers[observation] {
            Some(answer) => self.knowledge.weight(answer + 1) / self.knowledge.total(),
            None => self.alone(self.state.observations[observation].0),
        }
    }

    /// Takes better estimates of `chance` as the start of every plan.
    pub fn adopt(&mut self, beliefs: &[f32]) {
        let mut chances = [0.0; MAX_ROUTES + 1];
        for (answer, belief) in self.answers.iter().zip(beliefs) {
            match answer {
                Some(answer) => chances[answer + 1] = belief.max(1e-4),
                None => self.knowledge.open = self.knowledge.open.max(*belief),
            }
        }
        chances[0] = (1.0 - chances.iter().sum::<f32>()).max(0.002);
        for of in 0..=self.knowledge.answers {
            let scale = chances[of] / chances.iter().sum::<f32>() / self.knowledge.weight(of).max(1e-20);
            self.knowledge.weights[of].iter_mut().for_each(|weight| *weight *= scale);
        }
    }

    /// The expected reward from here of each move, with at most 1, 2 and 3 more routes.
    pub fn values(&self, moves: &[Option<usize>]) -> Vec<[f32; DEPTH]> {
        let available = moves.iter().flatten().take(FOLLOWERS).fold(0, |set, candidate| set | 1 << candidate);
        let left = MAX_ROUTES - self.state.observations.len();
        let value = |candidate: &Option<usize>, depth: usize| match candidate {
            Some(candidate) => self.route(&self.knowledge, *candidate, available, depth.min(left)),
            None => self.state.worth * self.knowledge.best(),
        };
        moves.iter().map(|candidate| from_fn(|depth| value(candidate, depth + 1))).collect()
    }

    fn alone(&self, candidate: usize) -> f32 {
        self.right[candidate].iter().sum::<f32>() / 4.0
    }

    /// The value of the best plan of at most `depth` routes among the set `available`.
    fn plan(&self, knowledge: &Knowledge, available: u8, depth: usize) -> f32 {
        let mut best = self.state.worth * knowledge.best();
        if depth > 0 {
            let total = knowledge.total();
            for (at, candidate) in self.state.candidates.iter().enumerate() {
                if available & 1 << at != 0 && (self.state.worth - candidate.price) * total > best {
                    best = best.max(self.route(knowledge, at, available, depth));
                }
            }
        }
        best
    }

    fn route(&self, knowledge: &Knowledge, candidate: usize, available: u8, depth: usize) -> f32 {
        let cell = &self.state.candidates[candidate].cell;
        let then = |chance: f32, knowledge: &Knowledge| {
            chance * self.plan(knowledge, available & !(1 << candidate), if chance < RARE { 0 } else { depth - 1 })
        };
        let valued = (1.0 - cell.silent - cell.open).max(0.0);
        let answers = (0..=knowledge.answers).map(|answer| then(valued, &self.after(knowledge, candidate, answer)));
        answers.sum::<f32>()
            + then(cell.silent, knowledge)
            + then(cell.open, &Knowledge { open: knowledge.open.max(self.alone(candidate)), ..*knowledge })
            - self.state.candidates[candidate].price * knowledge.total()
    }

    /// After a candidate gives the answer of this number, which is a new one if it is `before.answers`.
    fn after(&self, before: &Knowledge, candidate: usize, answer: usize) -> Knowledge {
        let (right, mut after) = (self.right[candidate], *before);
        let echo = |answer: usize| before.echo[answer][candidate];
        let any_echo: f32 = (0..before.answers).map(echo).sum();
        for (of, weights) in after.weights[..=before.answers].iter_mut().enumerate() {
            let wrong_echo = any_echo - of.checked_sub(1).map_or(0.0, echo);
            let share = if answer < before.answers { echo(answer) } else { (1.0 - wrong_echo).max(0.02) };
            let share = share / (wrong_echo + 0.02).max(1.0);
            let likelihood = if of == answer + 1 { right } else { right.map(|right| (1.0 - right) * share) };
            *weights = from_fn(|ease| weights[ease] * likelihood[ease]);
        }
        if answer == before.answers {
            after.weights[answer + 1] = from_fn(|ease| before.weights[0][ease] * right[ease]);
            after.answers += 1;
        }
        after.echo[answer] = from_fn(|other| before.echo[answer][other].max(self.state.same_wrong[candidate][other]));
        after
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::small::state::tests::{reply, state};

    #[test]
    fn agreement_is_weighed_by_bayes_rule() {
        // Both right: 0.36. Both wrong: 0.16, of which a fifth agree. One right: 0.24 each.
        for (second, expected) in [("1", 0.36 / (0.36 + 0.032)), ("2", 0.24 / (0.48 + 0.128))] {
            let mut state = state(&[(0.6, 0.1); 2], 0.1);
            state.observe(0, reply(Answer::of("1")));
            state.observe(1, reply(Answer::of(second)));
            assert!((AgreementModel::new(&state).chance(0) - expected).abs() < 1e-4);
        }
    }

    #[test]
    fn only_a_deep_look_sees_that_two_cheap_votes_can_spare_a_dear_call() {
        let state = state(&[(0.99, 1.0), (0.7, 0.01), (0.7, 0.01)], 0.2);
        let values = AgreementModel::new(&state).values(&[Some(0), Some(1), Some(2)]);
        assert_eq!(state.candidates[0].pair, 0);
        assert!(values[0][0] > values[1][0] && values[1][2] > values[0][2] + 0.05, "{values:?}");
    }
}
