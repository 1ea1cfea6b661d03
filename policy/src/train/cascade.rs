//! Agreement cascades, and the search for the one that did best on recorded queries.

use crate::small::{Move, State};
use atlas_router_core::answer::Answer;
use atlas_router_profiler::log::Row;

/// Every cascade is valued for every episode, so the queries that it is valued on must fit in a few words.
const MOST_PRECEDENTS: usize = 256;
/// The queries in one word of a `QuerySet`.
const WORD_BITS: usize = u64::BITS as usize;
/// A set has no room for partial credit, so an outcome counts as right from this score.
const RIGHT_FROM: f64 = 0.5;

/// A bit for each query.
#[derive(Clone, Copy, Default)]
struct QuerySet {
    words: [u64; MOST_PRECEDENTS / WORD_BITS],
}

impl QuerySet {
    fn insert(&mut self, query: usize) {
        self.words[query / WORD_BITS] |= 1 << (query % WORD_BITS);
    }

    fn and(self, other: Self) -> Self {
        Self { words: std::array::from_fn(|at| self.words[at] & other.words[at]) }
    }

    fn count(self) -> f32 {
        self.words.iter().map(|word| word.count_ones()).sum::<u32>() as f32
    }
}

/// Ask the voters, who may be one candidate twice, and then the judge unless they give the same answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Cascade {
    first_voter: usize,
    second_voter: usize,
    judge: Option<usize>,
}

impl Cascade {
    fn single(candidate: usize) -> Self {
        Self { first_voter: candidate, second_voter: candidate, judge: None }
    }

    pub fn next_move(&self, state: &State) -> Move {
        let Some(first) = answer_of(state, self.first_voter) else {
            return Move::Route(self.first_voter);
        };
        let Some(second) = answer_of(state, self.second_voter) else {
            return Move::Route(self.second_voter);
        };
        let has_one_voter = self.first_voter == self.second_voter;
        let is_settled = if has_one_voter { *first != Answer::Missing } else { first.agrees_with(second) };
        match self.judge {
            Some(judge) if !is_settled && answer_of(state, judge).is_none() => Move::Route(judge),
            _ => Move::Answer,
        }
    }
}

/// `None` if the candidate has not replied.
fn answer_of(state: &State, candidate: usize) -> Option<&Answer> {
    let reply = state.replies().find(|reply| reply.candidate == candidate)?;
    Some(reply.answer)
}

/// Each candidate alone, and then every cascade with a judge whose first voter is no dearer than its second.
fn all_cascades(state: &State) -> Vec<Cascade> {
    let count = state.candidates.len();
    let mut cascades: Vec<Cascade> = (0..count).map(Cascade::single).collect();
    for first_voter in 0..count {
        for second_voter in 0..count {
            if state.candidates[first_voter].price > state.candidates[second_voter].price {
                continue;
            }
            for judge in 0..count {
                if judge != first_voter && judge != second_voter {
                    cascades.push(Cascade { first_voter, second_voter, judge: Some(judge) });
                }
            }
        }
    }
    cascades
}

/// How each pair did on some queries.
pub(super) struct Precedents {
    /// For each pair, where it has an outcome.
    asked: Vec<QuerySet>,
    /// For each pair, where it was right.
    right: Vec<QuerySet>,
    /// For two pairs, where they agreed. For a pair and itself, where it answered.
    settled: Vec<Vec<QuerySet>>,
}

impl Precedents {
    /// From the first `MOST_PRECEDENTS` rows.
    pub fn new<'a>(pairs: usize, rows: impl IntoIterator<Item = &'a Row>) -> Self {
        let mut asked = vec![QuerySet::default(); pairs];
        let mut right = vec![QuerySet::default(); pairs];
        let mut settled = vec![vec![QuerySet::default(); pairs]; pairs];
        for (query, row) in rows.into_iter().take(MOST_PRECEDENTS).enumerate() {
            for outcome in &row.outcomes {
                asked[outcome.pair].insert(query);
                if outcome.correct >= RIGHT_FROM {
                    right[outcome.pair].insert(query);
                }
                if outcome.answer != Answer::Missing {
                    settled[outcome.pair][outcome.pair].insert(query);
                }
                for other in &row.outcomes {
                    if outcome.answer.agrees_with(&other.answer) {
                        settled[outcome.pair][other.pair].insert(query);
                    }
                }
            }
        }
        Self { asked, right, settled }
    }

    /// The first candidate alone, if no cascade has a precedent.
    pub fn best_cascade(&self, state: &State) -> Cascade {
        let mut best = Cascade::single(0);
        let mut best_reward = None;
        for cascade in all_cascades(state) {
            let Some(reward) = self.mean_reward(cascade, state) else { continue };
            if best_reward.is_none_or(|best_reward| reward > best_reward) {
                best = cascade;
                best_reward = Some(reward);
            }
        }
        best
    }

    /// On the queries that all its pairs were asked, if there are any.
    fn mean_reward(&self, cascade: Cascade, state: &State) -> Option<f32> {
        let first = &state.candidates[cascade.first_voter];
        let second = &state.candidates[cascade.second_voter];
        // Without a judge every query counts as settled, so the stand-in adds nothing.
        let judge = &state.candidates[cascade.judge.unwrap_or(cascade.first_voter)];

        let asked = self.asked[first.pair].and(self.asked[second.pair]).and(self.asked[judge.pair]);
        if asked.count() == 0.0 {
            return None;
        }
        let settled = if cascade.judge.is_some() { asked.and(self.settled[first.pair][second.pair]) } else { asked };
        let right_among = |queries: QuerySet, pair: usize| queries.and(self.right[pair]).count();
        let voters_right = right_among(settled, first.pair);
        let judge_right = right_among(asked, judge.pair) - right_among(settled, judge.pair);
        let judged = asked.count() - settled.count();

        let total = state.worth * (voters_right + judge_right) - judge.price * judged;
        let voters_price = if first.pair == second.pair { first.price } else { first.price + second.price };
        Some(total / asked.count() - voters_price)
    }
}
