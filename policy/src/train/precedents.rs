//! The search for the cascade that did best on recorded queries.

use crate::{
    Estimate, Terms,
    small::cascade::{Cascade, TriedCascade},
};
use atlas_router_core::answer::Answer;
use atlas_router_profiler::log::Row;

/// The queries in one word of a `QuerySet`.
const WORD_BITS: usize = u64::BITS as usize;
/// A set has no room for partial credit, so an outcome counts as right from this score.
const RIGHT_FROM: f64 = 0.5;

/// Of 256 queries: few enough to try every cascade for every episode.
pub(super) type FewPrecedents = Precedents<4>;
/// Of 4,096 queries: enough to tell cascades apart by a point of accuracy.
pub(super) type ManyPrecedents = Precedents<64>;

/// A bit for each query.
#[derive(Clone, Copy)]
struct QuerySet<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> QuerySet<WORDS> {
    const EMPTY: Self = Self([0; WORDS]);

    fn insert_if(&mut self, belongs: bool, query: usize) {
        self.0[query / WORD_BITS] |= u64::from(belongs) << (query % WORD_BITS);
    }

    fn and(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] & other.0[at]))
    }

    fn without(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] & !other.0[at]))
    }

    fn count(self) -> f32 {
        self.0.iter().map(|word| word.count_ones()).sum::<u32>() as f32
    }
}

/// How each pair did on some queries.
pub(super) struct Precedents<const WORDS: usize> {
    /// For each pair, where it has an outcome.
    asked: Vec<QuerySet<WORDS>>,
    /// For each pair, where it was right.
    right: Vec<QuerySet<WORDS>>,
    /// For each pair, where it passed the query's examples.
    passed: Vec<QuerySet<WORDS>>,
    /// For two voters, where the second's reply settles it. For a pair and itself, where its reply alone does.
    settled: Vec<Vec<QuerySet<WORDS>>>,
}

impl<const WORDS: usize> Precedents<WORDS> {
    /// From as many of the first rows as there is room for.
    pub fn new<'a>(pairs: usize, rows: impl IntoIterator<Item = &'a Row>) -> Self {
        let none = vec![QuerySet::EMPTY; pairs];
        let mut sets =
            Self { asked: none.clone(), right: none.clone(), passed: none.clone(), settled: vec![none; pairs] };
        for (query, row) in rows.into_iter().take(WORDS * WORD_BITS).enumerate() {
            for outcome in &row.outcomes {
                let has_passed = outcome.checks.passed_examples();
                sets.asked[outcome.pair].insert_if(true, query);
                sets.right[outcome.pair].insert_if(outcome.correct >= RIGHT_FROM, query);
                sets.passed[outcome.pair].insert_if(has_passed, query);
                for first in &row.outcomes {
                    let is_alone = first.pair == outcome.pair;
                    let stands = if is_alone {
                        outcome.answer != Answer::Missing
                    } else {
                        first.answer.agrees_with(&outcome.answer)
                    };
                    let settles = has_passed || stands && !outcome.checks.any_failed();
                    sets.settled[first.pair][outcome.pair].insert_if(settles, query);
                }
            }
        }
        sets
    }

    /// Among the pairs of `estimates`. `None` if no cascade has a precedent.
    pub fn best_cascade(&self, estimates: &[Estimate], terms: &Terms) -> Option<TriedCascade> {
        let mut best = None;
        let mut best_utility = f64::MIN;
        for tried in all_cascades(estimates).into_iter().filter_map(|cascade| self.try_out(cascade)) {
            if let Some(utility) = tried.utility(estimates, terms).filter(|utility| *utility > best_utility) {
                best = Some(tried);
                best_utility = utility;
            }
        }
        best
    }

    /// On the queries that all its pairs were asked, if there are any.
    fn try_out(&self, cascade: Cascade) -> Option<TriedCascade> {
        let first = cascade.first_voter;
        let mut open = cascade.pairs().fold(self.asked[first], |asked, pair| asked.and(self.asked[pair]));
        let queries = Some(open.count()).filter(|queries| *queries > 0.0)?;
        let last = cascade.pairs().last()?;
        let mut right = 0.0;
        let mut shares = [0.0; 3];
        for (pair, share) in cascade.pairs().zip(&mut shares) {
            *share = open.count() / queries;
            let settled = if pair == last {
                open
            } else if pair == first && cascade.second_voter.is_some() {
                open.and(self.passed[pair])
            } else {
                open.and(self.settled[first][pair])
            };
            right += settled.and(self.right[pair]).count();
            open = open.without(settled);
        }
        Some(TriedCascade { cascade, accuracy: right / queries, shares })
    }
}

/// Each pair alone, and then every cascade with a judge whose first voter is no more expensive than its second.
fn all_cascades(estimates: &[Estimate]) -> Vec<Cascade> {
    let mut cascades: Vec<Cascade> = estimates.iter().map(|estimate| Cascade::single(estimate.pair)).collect();
    for first in estimates {
        for second in estimates.iter().filter(|second| second.cost >= first.cost) {
            let second_voter = Some(second.pair).filter(|second| *second != first.pair);
            for judge in estimates.iter().filter(|judge| judge.pair != first.pair && judge.pair != second.pair) {
                cascades.push(Cascade { first_voter: first.pair, second_voter, judge: Some(judge.pair) });
            }
        }
    }
    cascades
}
