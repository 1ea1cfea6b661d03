//! Sums of outcomes over a group of queries, and the estimates made from them.

use super::{
    checks::CheckTable,
    estimates::{GroupStats, PairStats},
    mean::Mean,
};
use crate::log::{Graded, Labeller, Row};
use atlas_router_core::answer::{Answer, SHAPES};

/// Token counts vary far less than correctness does, so a few outcomes settle them.
const TOKEN_SHRINKAGE: f64 = 1.0;
/// Pseudo-counts for how answers relate to one another.
const AGREEMENT_SHRINKAGE: f64 = 10.0;
/// The shift in `same_wrong` pools all pairs' evidence and moves all their estimates, so it is held back harder.
const SHIFT_SHRINKAGE: f64 = 4.0 * AGREEMENT_SHRINKAGE;
/// One lucky outcome must not make a pair the pool's best.
const OVERALL_SHRINKAGE: f64 = 1.0;

/// Before any outcome, a pair is as likely to be right as wrong.
const PRIOR_ACCURACY: f32 = 0.5;
/// Before any outcome, pairs are taken to find somewhat the same queries hard.
const PRIOR_CORRELATION: f32 = 0.3;
/// Before any outcome, two wrong answers are taken to differ more often than not.
const PRIOR_SAME_WRONG: f32 = 0.2;

/// Scores run from 0 to 1, and one in the lower half counts as a wrong answer.
const WRONG_BELOW: f64 = 0.5;
/// The variance of a fair coin, which is the most that being right or wrong can have.
const MOST_VARIANCE: f64 = 0.25;
/// Avoids dividing by zero for a pair that is always right, or never.
const LEAST_SPREAD: f64 = 1e-9;

/// Sums over a group of queries. Those of two groups add up to those of both.
#[derive(Clone)]
pub struct Tally {
    queries: usize,
    length: Mean,
    context: Mean,
    later_turns: Mean,
    pairs: Vec<PairTally>,
    /// For each two pairs that were both wrong, whether their answers coincided. A square matrix, row by row.
    same_wrong: Vec<Mean>,
    /// The correctness of the answers of each shape.
    shapes: [Mean; SHAPES],
    pub(super) checks: CheckTable,
}

/// The sums behind one `PairStats`.
#[derive(Clone, Default)]
struct PairTally {
    correct: Mean,
    overhead: Mean,
    cached: Mean,
    output: Mean,
    silent: Mean,
    open: Mean,
    latency_ms: Mean,
    more_tool_uses: Mean,
    helper_usd: Mean,
    correlation: CorrelationTally,
}

/// How one pair's correctness goes with that of the other pairs on the same queries.
#[derive(Clone, Default)]
struct CorrelationTally {
    own: Mean,
    others: Mean,
    product: Mean,
}

impl Tally {
    pub fn new(pairs: usize) -> Self {
        Self {
            queries: 0,
            length: Mean::default(),
            context: Mean::default(),
            later_turns: Mean::default(),
            pairs: vec![PairTally::default(); pairs],
            same_wrong: vec![Mean::default(); pairs * pairs],
            shapes: Default::default(),
            checks: CheckTable::default(),
        }
    }

    pub(super) fn pair_count(&self) -> usize {
        self.pairs.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queries == 0
    }

    pub fn add(&mut self, row: &Row) {
        self.add_outcomes(row, true);
        self.add_agreement(row);
    }

    /// Counts what each pair did by itself.
    pub(crate) fn add_outcomes(&mut self, row: &Row, new_query: bool) {
        if new_query {
            self.queries += 1;
        }
        let length = row.needs.tokens as f64;
        self.length.add(length, 1.0);
        self.context.add(row.needs.context_tokens() as f64, 1.0);
        self.later_turns.add(f64::from(!row.view.earlier.is_empty()), 1.0);
        for outcome in &row.outcomes {
            self.pairs[outcome.pair].add(outcome, length);
        }
    }

    /// Counts how the pairs' answers to one query relate to one another, and to their checks.
    pub(crate) fn add_agreement(&mut self, row: &Row) {
        if row.labeller == Labeller::Consensus {
            return;
        }
        for outcome in &row.outcomes {
            self.checks.add(outcome);
        }
        if row.outcomes.len() < 2 {
            return;
        }
        let total: f64 = row.outcomes.iter().map(|outcome| outcome.correct).sum();
        for outcome in &row.outcomes {
            let others = (total - outcome.correct) / (row.outcomes.len() - 1) as f64;
            self.pairs[outcome.pair].correlation.add(outcome.correct, others);
            if let Some(shape) = outcome.answer.shape() {
                self.shapes[shape].add(outcome.correct, 1.0);
            }
        }

        let wrong: Vec<&Graded> = row.outcomes.iter().filter(|outcome| is_wrong_answer(outcome)).collect();
        for first in &wrong {
            for second in &wrong {
                if first.pair != second.pair {
                    let coincide = f64::from(first.answer.agrees_with(&second.answer));
                    self.same_wrong[first.pair * self.pairs.len() + second.pair].add(coincide, 1.0);
                }
            }
        }
    }

    pub fn sum<'a>(pairs: usize, tallies: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::new(pairs);
        for tally in tallies {
            sum.merge(tally);
        }
        sum
    }

    fn merge(&mut self, other: &Self) {
        self.queries += other.queries;
        self.length.merge(&other.length);
        self.context.merge(&other.context);
        self.later_turns.merge(&other.later_turns);
        self.checks.merge(&other.checks);
        for (own, other) in self.pairs.iter_mut().zip(&other.pairs) {
            own.merge(other);
        }
        for (own, other) in self.same_wrong.iter_mut().zip(&other.same_wrong) {
            own.merge(other);
        }
        for (own, other) in self.shapes.iter_mut().zip(&other.shapes) {
            own.merge(other);
        }
    }

    /// Estimates for a group that is part of no larger one.
    pub fn overall(&self) -> GroupStats {
        let pairs = self.pairs.len();
        let cell = PairStats { accuracy: PRIOR_ACCURACY, correlation: PRIOR_CORRELATION, ..PairStats::default() };
        let prior = GroupStats {
            cells: vec![cell; pairs],
            same_wrong: vec![PRIOR_SAME_WRONG; pairs * pairs],
            ..GroupStats::default()
        };
        // This prior knows nothing of token counts.
        let token_shrinkage = 0.0;
        self.estimate(&prior, OVERALL_SHRINKAGE, token_shrinkage)
    }

    /// Estimates, each drawn toward `prior` as if it had `shrinkage` more outcomes like the prior's.
    pub fn toward(&self, prior: &GroupStats, shrinkage: f64) -> GroupStats {
        self.estimate(prior, shrinkage, shrinkage.min(TOKEN_SHRINKAGE))
    }

    fn estimate(&self, prior: &GroupStats, shrinkage: f64, token_shrinkage: f64) -> GroupStats {
        let mut cells = Vec::with_capacity(self.pairs.len());
        for (pair, prior) in self.pairs.iter().zip(&prior.cells) {
            cells.push(pair.estimate(prior, shrinkage, token_shrinkage));
        }
        GroupStats {
            queries: self.queries,
            length: self.length.toward(prior.length, 0.0),
            context: self.context.toward(prior.context, 0.0),
            later_turns: self.later_turns.toward(prior.later_turns, token_shrinkage),
            cells,
            same_wrong: self.estimate_same_wrong(&prior.same_wrong),
            shape_lift: self.estimate_shape_lift(),
        }
    }

    /// Mostly the task decides whether wrong answers coincide: with two choices they always do. So the priors are first
    /// shifted by how far the group as a whole departs from them.
    fn estimate_same_wrong(&self, priors: &[f32]) -> Vec<f32> {
        let observed = Mean::pooled(&self.same_wrong);
        let mut expected = 0.0;
        for (mean, prior) in self.same_wrong.iter().zip(priors) {
            expected += mean.weight * f64::from(*prior);
        }
        let shift = ((observed.sum - expected) / (observed.weight + SHIFT_SHRINKAGE)) as f32;

        let mut estimates = Vec::with_capacity(priors.len());
        for (mean, prior) in self.same_wrong.iter().zip(priors) {
            let shifted = (prior + shift).clamp(0.0, 1.0);
            estimates.push(mean.toward(shifted, AGREEMENT_SHRINKAGE));
        }
        estimates
    }

    fn estimate_shape_lift(&self) -> [f32; SHAPES] {
        let usual = Mean::pooled(&self.shapes).value() as f32;
        self.shapes.map(|shape| shape.toward(usual, AGREEMENT_SHRINKAGE) - usual)
    }
}

fn is_wrong_answer(outcome: &Graded) -> bool {
    outcome.correct < WRONG_BELOW && matches!(outcome.answer, Answer::Value(_))
}

impl PairTally {
    fn add(&mut self, outcome: &Graded, query_tokens: f64) {
        let weight = outcome.weight();
        self.correct.add(outcome.correct, weight);
        self.overhead.add(outcome.usage.input_tokens as f64 - query_tokens, weight);
        self.cached.add(outcome.usage.cached_tokens as f64, weight);
        self.output.add(outcome.usage.output_tokens as f64, weight);
        self.more_tool_uses.add(f64::from(outcome.usage.tool_uses) - 1.0, weight);
        self.helper_usd.add(outcome.usage.helper_usd, weight);
        self.silent.add(f64::from(outcome.answer == Answer::Missing), weight);
        self.open.add(f64::from(outcome.answer == Answer::Open), weight);
        if let Some(latency_ms) = outcome.latency_ms {
            self.latency_ms.add(latency_ms, weight);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.correct.merge(&other.correct);
        self.overhead.merge(&other.overhead);
        self.cached.merge(&other.cached);
        self.output.merge(&other.output);
        self.more_tool_uses.merge(&other.more_tool_uses);
        self.helper_usd.merge(&other.helper_usd);
        self.silent.merge(&other.silent);
        self.open.merge(&other.open);
        self.latency_ms.merge(&other.latency_ms);
        self.correlation.merge(&other.correlation);
    }

    fn estimate(&self, prior: &PairStats, shrinkage: f64, token_shrinkage: f64) -> PairStats {
        PairStats {
            count: self.correct.count() as f32,
            accuracy: self.correct.toward(prior.accuracy, shrinkage),
            overhead: self.overhead.toward(prior.overhead, token_shrinkage),
            cached: self.cached.toward(prior.cached, token_shrinkage),
            output: self.output.toward(prior.output, token_shrinkage),
            more_tool_uses: self.more_tool_uses.toward(prior.more_tool_uses, token_shrinkage),
            helper_usd: self.helper_usd.toward(prior.helper_usd, token_shrinkage),
            silent: self.silent.toward(prior.silent, shrinkage),
            open: self.open.toward(prior.open, token_shrinkage),
            correlation: self.correlation.observed().toward(prior.correlation, AGREEMENT_SHRINKAGE),
            latency_ms: match prior.latency_ms {
                Some(prior) => Some(self.latency_ms.toward(prior, token_shrinkage)),
                None => (self.latency_ms.weight > 0.0).then(|| self.latency_ms.value() as f32),
            },
        }
    }
}

impl CorrelationTally {
    fn add(&mut self, own: f64, others: f64) {
        self.own.add(own, 1.0);
        self.others.add(others, 1.0);
        self.product.add(own * others, 1.0);
    }

    fn merge(&mut self, other: &Self) {
        self.own.merge(&other.own);
        self.others.merge(&other.others);
        self.product.merge(&other.product);
    }

    /// The correlation, weighted by how much evidence there is for it.
    fn observed(&self) -> Mean {
        let own = self.own.value();
        let others = self.others.value();
        let own_variance = own * (1.0 - own);
        let others_variance = others * (1.0 - others);
        let spread = (own_variance * others_variance).sqrt();
        let covariance = self.product.value() - own * others;
        let correlation = covariance / spread.max(LEAST_SPREAD);
        // A pair that is nearly always right, or nearly never, shows little about it.
        let count = self.own.weight / MOST_VARIANCE * spread;
        Mean::repeated(correlation.clamp(0.0, 1.0), count)
    }
}
