//! A small model of how answers agree. It gives the networks a first guess that holds for any pool.
//!
//! A query has a hidden ease. Given the ease, pairs are right independently, right answers agree, and wrong ones
//! coincide as often as the profile says. So do right and wrong replies pass their checks.

use super::{
    candidate::{CandidateSet, MAX_CANDIDATES},
    math::{logit, sigmoid},
    moves::Move,
    state::{MAX_ROUTES, State},
};
use atlas_router_core::{Check, answer::Answer};
use atlas_router_profiler::statistics::{Likelihood, PairStats};
use std::array::from_fn;

/// Four equally likely levels of ease, with a variance of 1.
const EASE: [f32; 4] = [-1.37, -0.35, 0.35, 1.37];
/// Keeps a pair's accuracy when it answers finite, even if it never does.
const LEAST_ANSWER_RATE: f32 = 0.01;
/// No pair is taken to be always wrong, so that no reply is impossible.
const LEAST_ACCURACY: f32 = 0.005;
/// Nor is any taken to be always right.
const MOST_ACCURACY: f32 = 0.995;
/// The slope of a pair's log-odds against ease has no bound as its correlation nears 1.
const MOST_CORRELATION: f32 = 0.8;
/// That slope at a correlation of one half.
const SLOPE_SCALE: f32 = 2.3;
/// A slope draws the mean chance toward one half. The first guess of an offset makes up for that by this weight.
const FLATTENING: f32 = 0.25;
/// How many times that guess is corrected toward the pair's accuracy.
const OFFSET_CORRECTIONS: usize = 3;
/// However often wrong answers coincide, a wrong pair keeps about this chance of giving a new one.
const LEAST_NEW_ANSWER_CHANCE: f32 = 0.02;
/// A belief of zero could not be raised by any later reply.
const LEAST_BELIEF: f32 = 1e-4;
/// Beliefs may add up to 1 or more, yet every answer so far may be wrong.
const LEAST_NONE_RIGHT: f32 = 0.002;
/// Guards a division by a weight that has underflowed.
const LEAST_WEIGHT: f32 = 1e-20;

/// How many routes the look ahead goes.
pub(crate) const DEPTH: usize = 3;
/// To bound its time, the look ahead follows a route with only this many candidates, the most promising.
const FOLLOWERS: usize = 6;
/// To bound its time too, the look ahead stops after a kind of reply that is rarer than this.
const RARE: f32 = 0.03;

/// A number for each level of ease.
type ByEase = [f32; EASE.len()];
/// The expected reward of a move with at most 1, 2 and 3 more routes.
pub(crate) type ValueByDepth = [f32; DEPTH];

/// What is known after some replies. The weights are not normalised, so an expectation over replies is a sum.
#[derive(Clone, Copy)]
struct Posterior {
    /// How many distinct answers have been given. They are numbered in order of first appearance.
    answers: usize,
    /// The weight of none of them being right.
    none_right: ByEase,
    /// For each answer, the weight of its being right.
    answer_right: [ByEase; MAX_ROUTES],
    /// For each answer, the chance that each candidate gives it too, if both are wrong.
    echo: [[f32; MAX_CANDIDATES]; MAX_ROUTES],
    /// The chance that the best open-ended reply is right.
    open_right: f32,
}

impl Posterior {
    fn before_any_reply() -> Self {
        Self {
            answers: 0,
            none_right: [1.0 / EASE.len() as f32; EASE.len()],
            answer_right: Default::default(),
            echo: Default::default(),
            open_right: 0.0,
        }
    }

    fn total_weight(&self) -> f32 {
        let mut total = sum(&self.none_right);
        for weights in &self.answer_right[..self.answers] {
            total += sum(weights);
        }
        total
    }

    /// The weight of the likeliest reply's being right.
    fn best_weight(&self) -> f32 {
        let mut best = self.open_right * self.total_weight();
        for weights in &self.answer_right[..self.answers] {
            best = best.max(sum(weights));
        }
        best
    }
}

pub(crate) struct AgreementModel<'a> {
    state: &'a State,
    /// For each candidate, the chance that it is right if it answers.
    right: Vec<ByEase>,
    posterior: Posterior,
    /// For each call, the number of the answer that it gave, if that was a value.
    answer_numbers: Vec<Option<usize>>,
    /// For each call that gave no value, the chance that its reply is right.
    open_chances: Vec<f32>,
    /// Of passing the question's examples and of failing them, if it has any.
    example_results: Option<[Likelihood; 2]>,
}

impl<'a> AgreementModel<'a> {
    pub fn new(state: &'a State) -> Self {
        let mut model = Self {
            state,
            right: state.candidates.iter().map(|candidate| accuracy_by_ease(&candidate.stats)).collect(),
            posterior: Posterior::before_any_reply(),
            answer_numbers: vec![None; state.calls.len()],
            open_chances: vec![0.0; state.calls.len()],
            example_results: state
                .has_examples
                .then(|| [true, false].map(|passed| state.check_table.likelihood(Check::Examples, passed))),
        };
        for reply in state.replies() {
            let evidence = state.check_table.evidence(reply.checks);
            if !matches!(reply.answer, Answer::Value(_)) {
                model.open_chances[reply.call] = model.accuracy(reply.candidate);
                if *reply.answer == Answer::Open && evidence != Likelihood::NO_EVIDENCE {
                    (model.posterior, model.open_chances[reply.call]) =
                        model.after_check(&model.posterior, reply.candidate, evidence);
                }
                continue;
            }
            let first_alike = state.replies().find(|other| other.answer.agrees_with(reply.answer));
            let known_number = first_alike.and_then(|first| model.answer_numbers[first.call]);
            let number = known_number.unwrap_or(model.posterior.answers);
            model.posterior = model.after_answer(&model.posterior, reply.candidate, number);
            for weight in &mut model.posterior.answer_right[number] {
                *weight *= evidence.if_right / evidence.if_wrong;
            }
            model.answer_numbers[reply.call] = Some(number);
        }
        model
    }

    /// The chance that a call's reply is right.
    pub fn chance(&self, call: usize) -> f32 {
        match self.answer_numbers[call] {
            Some(answer) => sum(&self.posterior.answer_right[answer]) / self.posterior.total_weight(),
            None => self.open_chances[call],
        }
    }

    /// Takes better estimates of `chance`, one for each call, as the start of the look ahead.
    pub fn adopt(&mut self, beliefs: &[f32]) {
        let posterior = &mut self.posterior;
        let mut chances = [0.0; MAX_ROUTES];
        for (answer, belief) in self.answer_numbers.iter().zip(beliefs) {
            match answer {
                Some(answer) => chances[*answer] = belief.max(LEAST_BELIEF),
                None => posterior.open_right = posterior.open_right.max(*belief),
            }
        }
        let none_right = (1.0 - chances.iter().sum::<f32>()).max(LEAST_NONE_RIGHT);
        let mut total = none_right;
        for chance in chances {
            total += chance;
        }
        rescale(&mut posterior.none_right, none_right / total);
        for (weights, chance) in posterior.answer_right[..posterior.answers].iter_mut().zip(chances) {
            rescale(weights, chance / total);
        }
    }

    /// Looks ahead from each move.
    pub fn values(&self, moves: &[Move]) -> Vec<ValueByDepth> {
        let mut followers = CandidateSet::default();
        for candidate in moves.iter().filter_map(Move::candidate).take(FOLLOWERS) {
            followers = followers.with(candidate);
        }
        let routes_left = MAX_ROUTES - self.state.calls.len();
        let value = |next: Move, depth: usize| match next {
            Move::Route(candidate) => self.route_value(&self.posterior, candidate, followers, depth.min(routes_left)),
            Move::Answer => self.answer_value(&self.posterior),
        };
        moves.iter().map(|next| from_fn(|at| value(*next, at + 1))).collect()
    }

    /// The chance that a candidate is right if it answers, before anything is known of the query's ease.
    fn accuracy(&self, candidate: usize) -> f32 {
        mean(&self.right[candidate])
    }

    fn answer_value(&self, posterior: &Posterior) -> f32 {
        self.state.worth * posterior.best_weight()
    }

    /// The value of the best way to go on, with at most `depth` routes among the `followers`.
    fn best_value(&self, posterior: &Posterior, followers: CandidateSet, depth: usize) -> f32 {
        let mut best = self.answer_value(posterior);
        if depth == 0 {
            return best;
        }
        let total = posterior.total_weight();
        for (at, candidate) in self.state.candidates.iter().enumerate() {
            // A route can do no better than to make the answer certain.
            let upper_bound = (self.state.worth - candidate.price) * total;
            if followers.contains(at) && upper_bound > best {
                best = best.max(self.route_value(posterior, at, followers, depth));
            }
        }
        best
    }

    /// The value of asking a candidate and going on in the best way, over all that it might reply.
    fn route_value(&self, posterior: &Posterior, candidate: usize, followers: CandidateSet, depth: usize) -> f32 {
        let asked = &self.state.candidates[candidate];
        let followers = followers.without(candidate);
        let branch = |chance: f32, after: &Posterior| {
            let depth_left = if chance < RARE { 0 } else { depth - 1 };
            chance * self.best_value(after, followers, depth_left)
        };

        let chance_of_value = (1.0 - asked.stats.silent - asked.stats.open).max(0.0);
        let mut value = 0.0;
        // Each answer so far, and then a new one.
        for answer in 0..=posterior.answers {
            value += branch(chance_of_value, &self.after_answer(posterior, candidate, answer));
        }
        value += branch(asked.stats.silent, posterior);
        if let Some(results) = self.example_results {
            for result in results {
                let (after, chance) = self.after_check(posterior, candidate, result);
                value += branch(asked.stats.open, &Posterior { open_right: after.open_right.max(chance), ..after });
            }
        } else {
            let open_right = posterior.open_right.max(self.accuracy(candidate));
            value += branch(asked.stats.open, &Posterior { open_right, ..*posterior });
        }
        value - asked.price * posterior.total_weight()
    }

    /// Bayes' rule, after a check on a candidate's open-ended reply. Also gives the chance that the reply is right.
    fn after_check(&self, before: &Posterior, candidate: usize, result: Likelihood) -> (Posterior, f32) {
        let if_right = self.right[candidate].map(|right| right * result.if_right);
        let either_way = self.right[candidate].map(|right| right * result.if_right + (1.0 - right) * result.if_wrong);
        let mut after = *before;
        let mut right_weight = 0.0;
        for weights in std::iter::once(&mut after.none_right).chain(&mut after.answer_right[..before.answers]) {
            right_weight += sum(&product(*weights, if_right));
            *weights = product(*weights, either_way);
        }
        (after, right_weight / after.total_weight().max(LEAST_WEIGHT))
    }

    /// Bayes' rule, after a candidate gives the answer of this number. It is a new one if it is `before.answers`.
    fn after_answer(&self, before: &Posterior, candidate: usize, answer: usize) -> Posterior {
        let is_new = answer == before.answers;
        let right = self.right[candidate];
        let echo = |earlier: usize| before.echo[earlier][candidate];
        let any_echo: f32 = (0..before.answers).map(echo).sum();
        // The chance of being wrong in just this way, given the chance of repeating any of the wrong answers.
        let wrong = |wrong_echo: f32| {
            let share = if is_new { (1.0 - wrong_echo).max(LEAST_NEW_ANSWER_CHANCE) } else { echo(answer) };
            let all_shares = (wrong_echo + LEAST_NEW_ANSWER_CHANCE).max(1.0);
            let share = share / all_shares;
            right.map(|right| (1.0 - right) * share)
        };

        let mut after = *before;
        after.none_right = product(before.none_right, wrong(any_echo));
        for earlier in 0..before.answers {
            let likelihood = if earlier == answer { right } else { wrong(any_echo - echo(earlier)) };
            after.answer_right[earlier] = product(before.answer_right[earlier], likelihood);
        }
        if is_new {
            after.answer_right[answer] = product(before.none_right, right);
            after.answers += 1;
        }
        let same_wrong = &self.state.same_wrong[candidate];
        after.echo[answer] = from_fn(|other| before.echo[answer][other].max(same_wrong[other]));
        after
    }
}

/// A logistic curve over ease: the steeper the more a pair correlates with others, and with its accuracy as the mean.
fn accuracy_by_ease(stats: &PairStats) -> ByEase {
    let answer_rate = (1.0 - stats.silent).max(LEAST_ANSWER_RATE);
    let accuracy = (stats.accuracy / answer_rate).clamp(LEAST_ACCURACY, MOST_ACCURACY);
    let correlation = stats.correlation.clamp(0.0, MOST_CORRELATION);
    let slope = SLOPE_SCALE * (correlation / (1.0 - correlation)).sqrt();
    let curve = |offset: f32| EASE.map(|ease| sigmoid(offset + slope * ease));

    let wanted = logit(accuracy);
    let mut offset = wanted * (1.0 + slope * slope * FLATTENING).sqrt();
    for _ in 0..OFFSET_CORRECTIONS {
        let reached = logit(mean(&curve(offset)));
        offset = offset + wanted - reached;
    }
    curve(offset)
}

fn sum(values: &ByEase) -> f32 {
    values.iter().sum()
}

fn mean(values: &ByEase) -> f32 {
    sum(values) / EASE.len() as f32
}

fn product(a: ByEase, b: ByEase) -> ByEase {
    from_fn(|ease| a[ease] * b[ease])
}

/// Makes the weights add up to `total`, in the same proportions.
fn rescale(weights: &mut ByEase, total: f32) {
    let scale = total / sum(weights).max(LEAST_WEIGHT);
    for weight in weights {
        *weight *= scale;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::small::fixtures::{reply, state};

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
    fn examples_make_it_worth_trying_a_cheap_pair_first() {
        let mut state = state(&[(0.8, 1.0), (0.5, 0.05)], 0.15);
        for candidate in &mut state.candidates {
            candidate.stats.open = 1.0;
        }
        let prefers_cheap = |state: &State| {
            let values = AgreementModel::new(state).values(&[0, 1].map(Move::Route));
            values[1][2] > values[0][2]
        };
        assert!(!prefers_cheap(&state));
        assert!(prefers_cheap(&State { has_examples: true, ..state }));
    }

    #[test]
    fn only_a_deep_look_sees_that_two_cheap_votes_can_spare_an_expensive_call() {
        let state = state(&[(0.99, 1.0), (0.7, 0.01), (0.7, 0.01)], 0.2);
        let values = AgreementModel::new(&state).values(&[0, 1, 2].map(Move::Route));
        assert_eq!(state.candidates[0].pair, 0);
        assert!(values[0][0] > values[1][0] && values[1][2] > values[0][2] + 0.05, "{values:?}");
    }
}
