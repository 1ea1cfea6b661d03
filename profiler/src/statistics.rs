//! What each pair does on a group of queries: sums, and the estimates made from them.

use crate::{Placement, log::Row};
use atlas_router_core::{
    Prices,
    answer::{Answer, SHAPES},
};
use serde::{Deserialize, Serialize};

/// Token counts vary far less than correctness does, so a few outcomes settle them.
const TOKEN_SHRINKAGE: f64 = 1.0;
/// Pseudo-counts for how answers relate to one another.
const AGREEMENT_SHRINKAGE: f64 = 10.0;

/// A weighted mean in the making.
#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    weight: f64,
    squared_weight: f64,
}

impl Mean {
    fn add(&mut self, value: f64, weight: f64) {
        self.merge(&Self { sum: value * weight, weight, squared_weight: weight * weight });
    }

    fn merge(&mut self, other: &Self) {
        self.sum += other.sum;
        self.weight += other.weight;
        self.squared_weight += other.squared_weight;
    }

    /// How many unweighted values it is worth.
    fn count(&self) -> f64 {
        if self.weight > 0.0 { self.weight * self.weight / self.squared_weight } else { 0.0 }
    }

    fn value(&self) -> f64 {
        if self.weight > 0.0 { self.sum / self.weight } else { 0.0 }
    }

    fn toward(&self, prior: f32, pseudo_count: f64) -> f32 {
        let trust = if self.weight > 0.0 { self.count() / (self.count() + pseudo_count) } else { 0.0 };
        (trust * self.value() + (1.0 - trust) * f64::from(prior)) as f32
    }
}

/// Sums over a group of queries. Those of two groups add up to those of both.
#[derive(Clone)]
pub struct Tally {
    queries: usize,
    length: Mean,
    /// For each pair: correctness, prompt overhead, cached tokens, output tokens, no answer, and an open-ended reply.
    outcomes: Vec<[Mean; 6]>,
    /// For each pair: its correctness, the other pairs' mean, and their product.
    together: Vec<[Mean; 3]>,
    same_wrong: Vec<Mean>,
    shapes: [Mean; SHAPES],
}

impl Tally {
    pub fn new(pairs: usize) -> Self {
        Self {
            queries: 0,
            length: Mean::default(),
            outcomes: vec![Default::default(); pairs],
            together: vec![Default::default(); pairs],
            same_wrong: vec![Mean::default(); pairs * pairs],
            shapes: Default::default(),
        }
    }

    pub fn add(&mut self, row: &Row) {
        self.add_outcomes(row, true);
        self.add_agreement(row);
    }

    pub(crate) fn add_outcomes(&mut self, row: &Row, new_query: bool) {
        let length = row.needs.tokens as f64;
        self.queries += usize::from(new_query);
        self.length.add(length, 1.0);
        for outcome in &row.outcomes {
            let usage = outcome.usage;
            let values = [
                outcome.correct,
                usage.input_tokens as f64 - length,
                usage.cached_tokens as f64,
                usage.output_tokens as f64,
                f64::from(outcome.answer == Answer::Missing),
                f64::from(outcome.answer == Answer::Open),
            ];
            self.outcomes[outcome.pair]
                .iter_mut()
                .zip(values)
                .for_each(|(mean, value)| mean.add(value, outcome.weight()));
        }
    }

    pub(crate) fn add_agreement(&mut self, row: &Row) {
        if row.outcomes.len() < 2 {
            return;
        }
        let total: f64 = row.outcomes.iter().map(|outcome| outcome.correct).sum();
        for outcome in &row.outcomes {
            let others = (total - outcome.correct) / (row.outcomes.len() - 1) as f64;
            let values = [outcome.correct, others, outcome.correct * others];
            self.together[outcome.pair].iter_mut().zip(values).for_each(|(mean, value)| mean.add(value, 1.0));
            if let Some(shape) = outcome.answer.shape() {
                self.shapes[shape].add(outcome.correct, 1.0);
            }
        }
        let wrong = || {
            row.outcomes.iter().filter(|outcome| outcome.correct < 0.5 && matches!(outcome.answer, Answer::Value(_)))
        };
        for (a, b) in wrong().flat_map(|a| wrong().map(move |b| (a, b))).filter(|(a, b)| a.pair != b.pair) {
            self.same_wrong[a.pair * self.outcomes.len() + b.pair].add(f64::from(a.answer == b.answer), 1.0);
        }
    }

    pub fn sum<'a>(pairs: usize, tallies: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::new(pairs);
        for other in tallies {
            sum.queries += other.queries;
            sum.length.merge(&other.length);
            let merge =
                |own: &mut [Mean], other: &[Mean]| own.iter_mut().zip(other).for_each(|(own, other)| own.merge(other));
            merge(sum.outcomes.as_flattened_mut(), other.outcomes.as_flattened());
            merge(sum.together.as_flattened_mut(), other.together.as_flattened());
            merge(&mut sum.same_wrong, &other.same_wrong);
            merge(&mut sum.shapes, &other.shapes);
        }
        sum
    }

    /// Estimates for a group that is part of no larger one.
    pub fn overall(&self) -> GroupStats {
        let pairs = self.outcomes.len();
        let cell = PairStats { accuracy: 0.5, correlation: 0.3, ..PairStats::default() };
        let unknown =
            GroupStats { cells: vec![cell; pairs], same_wrong: vec![0.2; pairs * pairs], ..GroupStats::default() };
        // One lucky outcome must not make a pair the pool's best.
        self.estimate(&unknown, 1.0, 0.0)
    }

    /// Estimates, each drawn toward `prior` as if it had `shrinkage` more outcomes like the prior's.
    pub fn toward(&self, prior: &GroupStats, shrinkage: f64) -> GroupStats {
        self.estimate(prior, shrinkage, shrinkage.min(TOKEN_SHRINKAGE))
    }

    fn estimate(&self, prior: &GroupStats, shrinkage: f64, token_shrinkage: f64) -> GroupStats {
        let cells = self.outcomes.iter().zip(&self.together).zip(&prior.cells).map(|((outcomes, together), prior)| {
            let [correct, overhead, cached, output, silent, open] = outcomes;
            PairStats {
                count: correct.count() as f32,
                accuracy: correct.toward(prior.accuracy, shrinkage),
                overhead: overhead.toward(prior.overhead, token_shrinkage),
                cached: cached.toward(prior.cached, token_shrinkage),
                output: output.toward(prior.output, token_shrinkage),
                silent: silent.toward(prior.silent, shrinkage),
                open: open.toward(prior.open, token_shrinkage),
                correlation: correlation(together).toward(prior.correlation, AGREEMENT_SHRINKAGE),
            }
        });
        // Mostly the task decides whether wrong answers coincide: with two choices they always do.
        let mut any_two = Mean::default();
        self.same_wrong.iter().for_each(|two| any_two.merge(two));
        let expected: f64 =
            self.same_wrong.iter().zip(&prior.same_wrong).map(|(two, prior)| two.weight * f64::from(*prior)).sum();
        let shift = ((any_two.sum - expected) / (any_two.weight + 4.0 * AGREEMENT_SHRINKAGE)) as f32;
        let same_wrong = self.same_wrong.iter().zip(&prior.same_wrong);
        let same_wrong =
            same_wrong.map(|(two, prior)| two.toward((prior + shift).clamp(0.0, 1.0), AGREEMENT_SHRINKAGE));
        let mut any_shape = Mean::default();
        self.shapes.iter().for_each(|shape| any_shape.merge(shape));
        let usual = any_shape.value() as f32;
        GroupStats {
            queries: self.queries,
            length: self.length.toward(prior.length, 0.0),
            cells: cells.collect(),
            same_wrong: same_wrong.collect(),
            shape_lift: self.shapes.map(|shape| shape.toward(usual, AGREEMENT_SHRINKAGE) - usual),
        }
    }
}

fn correlation([own, others, product]: &[Mean; 3]) -> Mean {
    let spread = [own, others].map(|mean| mean.value() * (1.0 - mean.value())).iter().product::<f64>().sqrt();
    let value = (product.value() - own.value() * others.value()) / spread.max(1e-9);
    // A pair that is nearly always right, or nearly never, shows little about it.
    let count = own.weight * 4.0 * spread;
    Mean { sum: value.clamp(0.0, 1.0) * count, weight: count, squared_weight: count }
}

/// What to expect of one pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PairStats {
    /// How many outcomes it rests on.
    pub count: f32,
    pub accuracy: f32,
    /// Input tokens beyond the request's own.
    pub overhead: f32,
    pub cached: f32,
    pub output: f32,
    /// The chance of no answer.
    pub silent: f32,
    /// The chance of an open-ended reply.
    pub open: f32,
    /// Of its being right with another pair's being right.
    pub correlation: f32,
}

impl PairStats {
    /// The mean under weights that add up to 1.
    pub fn blend<'a>(parts: impl IntoIterator<Item = (&'a Self, f32)>) -> Self {
        parts.into_iter().fold(Self::default(), |sum, (cell, weight)| Self {
            count: sum.count + weight * cell.count,
            accuracy: sum.accuracy + weight * cell.accuracy,
            overhead: sum.overhead + weight * cell.overhead,
            cached: sum.cached + weight * cell.cached,
            output: sum.output + weight * cell.output,
            silent: sum.silent + weight * cell.silent,
            open: sum.open + weight * cell.open,
            correlation: sum.correlation + weight * cell.correlation,
        })
    }

    /// Dollars for a request of `tokens`.
    pub fn cost(&self, prices: &Prices, tokens: f64) -> f64 {
        prices.cost_of((tokens + f64::from(self.overhead)).max(0.0), self.cached.into(), self.output.into())
    }
}

/// What to expect on a group of queries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupStats {
    pub queries: usize,
    /// Mean tokens of a query.
    pub length: f32,
    pub cells: Vec<PairStats>,
    /// For each two pairs, the chance that their answers coincide when both are wrong.
    pub same_wrong: Vec<f32>,
    /// How much more often than usual an answer of each shape is right.
    pub shape_lift: [f32; SHAPES],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub overall: GroupStats,
    pub clusters: Vec<GroupStats>,
    pub shrinkage: f64,
}

impl Statistics {
    /// From each cluster's tally.
    pub fn new(tallies: &[Tally], shrinkage: f64) -> Self {
        let overall = Tally::sum(tallies.first().map_or(0, |tally| tally.outcomes.len()), tallies).overall();
        Self { clusters: tallies.iter().map(|tally| tally.toward(&overall, shrinkage)).collect(), overall, shrinkage }
    }

    /// The tables of a query's clusters, with their weights.
    pub fn near(&self, placement: &Placement) -> impl Iterator<Item = (&GroupStats, f32)> {
        placement.weights.iter().map(|(cluster, weight)| (&self.clusters[*cluster], *weight))
    }

    pub fn cell(&self, placement: &Placement, pair: usize) -> PairStats {
        PairStats::blend(self.near(placement).map(|(table, weight)| (&table.cells[pair], weight)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::Graded;

    fn tally(outcomes: &[(f64, Option<f64>)]) -> Tally {
        let mut tally = Tally::new(1);
        for &(correct, probability) in outcomes {
            let outcomes =
                vec![Graded { pair: 0, correct, usage: Default::default(), answer: Answer::Open, probability }];
            tally.add(&Row { text: String::new(), hash: 0, needs: Default::default(), task: None, outcomes });
        }
        tally
    }

    #[test]
    fn a_thin_cell_is_drawn_toward_the_pairs_mean_and_an_empty_one_takes_it() {
        let statistics = Statistics::new(&[tally(&[(0.0, None); 97]), tally(&[(1.0, None); 2]), tally(&[])], 18.0);
        let accuracies: Vec<f32> = statistics.clusters.iter().map(|table| table.cells[0].accuracy).collect();
        assert!((accuracies[1] - (2.0 + 18.0 * 0.025) / 20.0).abs() < 1e-6 && accuracies[2] == 0.025, "{accuracies:?}");
    }

    #[test]
    fn a_rarely_chosen_outcome_stands_for_the_queries_that_went_elsewhere() {
        let served = [[(1.0, Some(0.9)); 9].as_slice(), &[(0.0, Some(0.1))]].concat();
        let cell = tally(&served).toward(&tally(&[]).overall(), 0.0).cells[0];
        assert!((cell.accuracy - 0.5).abs() < 1e-6 && (cell.count - 3.6).abs() < 1e-5, "{cell:?}");
    }
}
