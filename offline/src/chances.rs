//! From grades by consensus to the chance that each reply is right.
//!
//! A vote calls its winner right and the others wrong, however close it was. A policy that is trained on that is sure of
//! any two answers that agree, and a router that is judged by it seems to lose nothing. The constants here were fitted
//! to the true grades of training logs: see docs/measurements.md.

use crate::collect::weight;
use atlas_router_core::{
    Check, Offer, Pair,
    answer::{Answer, join_camp},
};
use atlas_router_profiler::log::{Graded, Labeller, Row};
use serde::Serialize;
use std::{collections::HashMap, ops::Range};

/// An answer's chance goes by its share of the votes to this power. Wrong answers scatter, so agreement counts for more.
const SHARE_POWER: f64 = 1.5;
/// The default model gets this much more of the votes. Its owner has reason to trust it, and where it loses a vote it is
/// right more often than its price would say.
const DEFAULT_MODELS_SHARE: f64 = 0.1;
/// Stands beside those powers for an answer that no model gave. It is divided by the number of voters.
const NONE_RIGHT: f64 = 0.1;
/// The chance that a program is right if it passes its query's examples. It rises over this range with the share of the
/// votes whose programs pass too, since a hard query has more ways to be wrong.
const IF_PASSING: Range<f64> = 0.55..0.95;
/// A program of another model than the default one is right this much less often, for the same passes.
const OTHER_MODELS_HANDICAP: f64 = 0.03;
/// Examples may be wrong themselves, and the default model's program that fails them is right this often.
const IF_DEFAULT_FAILS: f64 = 0.12;
/// Until true grades say otherwise, the chances count as confirmed by this many right answers.
const PRIOR_RIGHT_ANSWERS: f64 = 10.0;

/// What a caller said of the answer that it was served.
pub struct CallersGrade {
    pub answer: Answer,
    pub score: f64,
}

/// How the chances compare with other grades, on queries whose models disagree.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Inflation {
    /// Answers that have both.
    pub answers: usize,
    /// How many of them are right by their chances, and by those grades.
    pub expected: f64,
    pub right: f64,
}

impl Inflation {
    fn add(&mut self, chance: f64, grade: f64) {
        self.answers += 1;
        self.expected += chance;
        self.right += grade;
    }

    fn correction(self) -> f64 {
        (self.right + PRIOR_RIGHT_ANSWERS) / (self.expected + PRIOR_RIGHT_ANSWERS)
    }
}

/// Replaces each grade by consensus with a chance. `callers` are by the hashes of their queries.
pub fn deflate(
    rows: &mut [Row],
    offers: &[Offer],
    default_model: Option<&str>,
    callers: &HashMap<u64, CallersGrade>,
) -> Inflation {
    let votes: Vec<Option<Vote>> = rows.iter().map(|row| Vote::of(row, offers, default_model)).collect();
    let mut inflation = Inflation::default();
    for (row, vote) in rows.iter().zip(&votes) {
        let Some(vote) = vote.as_ref().filter(|vote| vote.camps.len() > 1) else { continue };
        if row.labeller < Labeller::Consensus {
            let winner = vote.winner();
            inflation.add(vote.chances[winner], row.outcomes[vote.camps[winner][0]].correct);
        } else if let Some((camp, score)) = vote.graded_by_caller(row, callers) {
            inflation.add(vote.chances[camp], score);
        }
    }

    for (row, vote) in rows.iter_mut().zip(votes).filter(|(row, _)| row.labeller == Labeller::Consensus) {
        let Some(mut vote) = vote else {
            deflate_programs(&mut row.outcomes, offers, default_model);
            continue;
        };
        if let Some((camp, score)) = vote.graded_by_caller(row, callers) {
            vote.set_chance(camp, score);
        } else if vote.camps.len() > 1 {
            let winner = vote.winner();
            vote.set_chance(winner, (vote.chances[winner] * inflation.correction()).min(vote.most_possible));
        }
        vote.apply_to(&mut row.outcomes);
    }
    inflation
}

struct Vote {
    /// Positions among the outcomes, with those that agree put together. There is at least one.
    camps: Vec<Vec<usize>>,
    /// For each camp.
    chances: Vec<f64>,
    /// The chance of an answer that all agree on.
    most_possible: f64,
}

impl Vote {
    /// `None` unless the replies state answers to compare.
    fn of(row: &Row, offers: &[Offer], default_model: Option<&str>) -> Option<Self> {
        let outcomes = &row.outcomes;
        let mut camps = Vec::new();
        for (position, outcome) in outcomes.iter().enumerate().filter(|(_, outcome)| outcome.answer != Answer::Open) {
            join_camp(&mut camps, position, outcome.checks, |at| &outcomes[at].answer);
        }
        if camps.is_empty() || outcomes.len() < 2 || outcomes.iter().any(|outcome| outcome.checks.passed_examples()) {
            return None;
        }

        let weights = weights(outcomes, offers, default_model);
        let all_weight: f64 = weights.iter().sum();
        let share = |camp: &Vec<usize>| camp.iter().map(|member| weights[*member]).sum::<f64>() / all_weight;
        let powers: Vec<f64> = camps.iter().map(|camp| share(camp).powf(SHARE_POWER)).collect();
        let none_right = NONE_RIGHT / outcomes.len() as f64;
        let total = powers.iter().sum::<f64>() + none_right;
        let chances = powers.iter().map(|power| power / total).collect();
        Some(Self { camps, chances, most_possible: 1.0 / (1.0 + none_right) })
    }

    fn winner(&self) -> usize {
        (0..self.camps.len()).max_by(|a, b| self.chances[*a].total_cmp(&self.chances[*b])).unwrap_or_default()
    }

    /// The one camp that gives the answer which a caller has graded, and that grade.
    fn graded_by_caller(&self, row: &Row, callers: &HashMap<u64, CallersGrade>) -> Option<(usize, f64)> {
        let grade = callers.get(&row.hash)?;
        let mut agreeing =
            (0..self.camps.len()).filter(|camp| row.outcomes[self.camps[*camp][0]].answer.agrees_with(&grade.answer));
        let (Some(camp), None) = (agreeing.next(), agreeing.next()) else { return None };
        Some((camp, grade.score))
    }

    /// The other camps share what is left as they did before.
    fn set_chance(&mut self, camp: usize, chance: f64) {
        let scale = (1.0 - chance) / (1.0 - self.chances[camp]);
        for other in &mut self.chances {
            *other *= scale;
        }
        self.chances[camp] = chance;
    }

    fn apply_to(&self, outcomes: &mut [Graded]) {
        // The vote has credited prose that holds the winning answer.
        for outcome in outcomes.iter_mut() {
            outcome.correct = if outcome.correct > 0.0 { self.chances[self.winner()] } else { 0.0 };
        }
        for (camp, chance) in self.camps.iter().zip(&self.chances) {
            for member in camp {
                outcomes[*member].correct = *chance;
            }
        }
    }
}

fn weights(outcomes: &[Graded], offers: &[Offer], default_model: Option<&str>) -> Vec<f64> {
    let prices: Vec<f64> = outcomes.iter().map(|outcome| offers[outcome.pair].prices.cost_of(1.0, 0.0, 1.0)).collect();
    let mut weights: Vec<f64> = prices.iter().map(|price| weight(*price, &prices) as f64).collect();
    if let Some(at) = default_position(outcomes, offers, default_model) {
        weights[at] += DEFAULT_MODELS_SHARE * weights.iter().sum::<f64>();
    }
    weights
}

fn default_position(outcomes: &[Graded], offers: &[Offer], default_model: Option<&str>) -> Option<usize> {
    let default_pair = Pair::new(default_model?, None);
    outcomes.iter().position(|outcome| offers[outcome.pair].pair == default_pair)
}

/// Programs never agree, and are graded by their query's examples.
fn deflate_programs(outcomes: &mut [Graded], offers: &[Offer], default_model: Option<&str>) {
    if outcomes.iter().all(|outcome| outcome.checks.result(Check::Examples).is_none()) {
        return;
    }
    let weights = weights(outcomes, offers, default_model);
    let passing = weights.iter().zip(&*outcomes).filter(|(_, outcome)| outcome.checks.passed_examples());
    let share = passing.map(|(weight, _)| weight).sum::<f64>() / weights.iter().sum::<f64>();
    let if_passing = IF_PASSING.start + share * (IF_PASSING.end - IF_PASSING.start);
    let default_position = default_position(outcomes, offers, default_model);
    for (position, outcome) in outcomes.iter_mut().enumerate() {
        outcome.correct = match (outcome.checks.passed_examples(), Some(position) == default_position) {
            (true, true) => if_passing,
            (true, false) => if_passing - OTHER_MODELS_HANDICAP,
            (false, true) => IF_DEFAULT_FAILS,
            (false, false) => 0.0,
        };
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use atlas_router_core::{Checks, Usage};
    use atlas_router_pool::PoolSpec;

    /// Of one price, so that their votes weigh the same.
    fn offers() -> Vec<Offer> {
        let model = |name| format!("[models.{name}]\ninput_price = 1\noutput_price = 1\n");
        PoolSpec::parse(&["a", "b", "c", "d"].map(model).concat(), "pool.toml".as_ref()).unwrap().offers()
    }

    /// The answer "1" is graded right.
    pub(crate) fn row(labeller: Labeller, answers: &[&str]) -> Row {
        let graded = |(pair, answer): (usize, &&str)| Graded {
            pair,
            correct: f64::from(*answer == "1"),
            usage: Usage::default(),
            answer: Answer::of(answer),
            checks: Checks::default(),
            latency_ms: None,
            probability: None,
        };
        Row { labeller, outcomes: answers.iter().enumerate().map(graded).collect(), ..Row::default() }
    }

    fn percents(row: &Row) -> Vec<u32> {
        row.outcomes.iter().map(|outcome| (100.0 * outcome.correct).round() as u32).collect()
    }

    #[test]
    fn a_close_vote_gives_a_low_chance_and_no_vote_gives_certainty() {
        let answers = [["1", "1", "1", "1"], ["1", "1", "1", "2"], ["1", "1", "2", "3"], ["1", "1", "", ""]];
        let mut rows = answers.map(|answers| row(Labeller::Consensus, &answers));
        deflate(&mut rows, &offers(), None, &HashMap::new());
        assert_eq!(
            rows.each_ref().map(percents),
            [[98, 98, 98, 98], [81, 81, 81, 16], [56, 56, 20, 20], [93, 93, 0, 0]]
        );
    }

    #[test]
    fn true_grades_stand_and_correct_the_chances_of_the_rest() {
        let mut rows = vec![row(Labeller::Given, &["2", "2", "2", "1"]); 30];
        rows.push(row(Labeller::Consensus, &["1", "1", "1", "2"]));
        let inflation = deflate(&mut rows, &offers(), None, &HashMap::new());
        assert_eq!((inflation.answers, inflation.right), (30, 0.0));
        assert_eq!([&rows[0], &rows[30]].map(percents), [[0, 0, 0, 100], [24, 24, 24, 64]]);
    }

    #[test]
    fn a_callers_grade_settles_its_query() {
        for (answer, score, expected) in [("2", 1.0, [0, 0, 0, 100]), ("1", 0.0, [0, 0, 0, 83])] {
            let mut rows = [row(Labeller::Consensus, &["1", "1", "1", "2"])];
            deflate(
                &mut rows,
                &offers(),
                None,
                &HashMap::from([(0, CallersGrade { answer: Answer::of(answer), score })]),
            );
            assert_eq!(percents(&rows[0]), expected);
        }
    }

    #[test]
    fn the_default_model_has_the_better_chance_in_a_tie() {
        let mut rows = [row(Labeller::Consensus, &["1", "2"])];
        deflate(&mut rows, &offers(), Some("b"), &HashMap::new());
        assert_eq!(percents(&rows[0]), [40, 53]);
    }

    #[test]
    fn a_pass_counts_for_less_where_other_programs_fail() {
        for (passes, expected) in [([true, true], [92, 95]), ([true, false], [70, 12]), ([false, true], [0, 77])] {
            let mut rows = [row(Labeller::Consensus, &["1", "1"])];
            for (outcome, passes) in rows[0].outcomes.iter_mut().zip(passes) {
                outcome.answer = Answer::Open;
                outcome.checks = Checks::default().with(Check::Examples, Some(passes));
            }
            deflate(&mut rows, &offers(), Some("b"), &HashMap::new());
            assert_eq!(percents(&rows[0]), expected);
        }
    }
}
