//! Agreement cascades, and the search for the one that did best on recorded queries.

use crate::small::State;
use atlas_router_core::answer::Answer;
use atlas_router_profiler::log::Row;
use std::array::from_fn;

/// A set of up to 256 queries.
#[derive(Clone, Copy, Default)]
struct Queries([u64; 4]);

impl Queries {
    const MOST: usize = 256;

    fn set(&mut self, query: usize, member: bool) {
        self.0[query / 64] |= u64::from(member) << (query % 64);
    }

    fn and(self, other: Self) -> Self {
        Self(from_fn(|at| self.0[at] & other.0[at]))
    }

    fn count(self) -> f32 {
        self.0.iter().map(|word| word.count_ones()).sum::<u32>() as f32
    }
}

/// Ask the voters, who may be one candidate twice, and then the judge unless they give the same answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Cascade {
    voters: [usize; 2],
    judge: Option<usize>,
}

impl Cascade {
    /// The candidate to ask, or `None` to answer.
    pub fn next(&self, state: &State) -> Option<usize> {
        let answer = |candidate| state.replies().find(|reply| reply.1 == candidate).map(|(_, _, answer)| answer);
        match self.voters.map(answer) {
            [None, _] => Some(self.voters[0]),
            [_, None] => Some(self.voters[1]),
            [Some(a), Some(b)] => {
                let settled = if self.voters[0] == self.voters[1] { *a != Answer::Missing } else { a.agrees_with(b) };
                self.judge.filter(|judge| !settled && answer(*judge).is_none())
            }
        }
    }
}

/// How each pair did on some queries.
pub(super) struct Precedents {
    asked: Vec<Queries>,
    right: Vec<Queries>,
    /// For two pairs, where they agreed. For a pair and itself, where it answered.
    settled: Vec<Vec<Queries>>,
}

impl Precedents {
    pub fn new<'a>(pairs: usize, rows: impl IntoIterator<Item = &'a Row>) -> Self {
        let none = vec![Queries::default(); pairs];
        let mut precedents = Self { asked: none.clone(), right: none.clone(), settled: vec![none; pairs] };
        for (query, row) in rows.into_iter().take(Queries::MOST).enumerate() {
            for a in &row.outcomes {
                precedents.asked[a.pair].set(query, true);
                precedents.right[a.pair].set(query, a.correct >= 0.5);
                precedents.settled[a.pair][a.pair].set(query, a.answer != Answer::Missing);
                for b in &row.outcomes {
                    precedents.settled[a.pair][b.pair].set(query, a.answer.agrees_with(&b.answer));
                }
            }
        }
        precedents
    }

    pub fn best_cascade(&self, state: &State) -> Cascade {
        let all = || 0..state.candidates.len();
        let price = |at: usize| state.candidates[at].price;
        let voters = all().flat_map(|a| all().filter(move |b| price(a) <= price(*b)).map(move |b| [a, b]));
        let judged = voters.flat_map(|voters| {
            all().filter(move |judge| !voters.contains(judge)).map(move |judge| Cascade { voters, judge: Some(judge) })
        });
        let cascades = all().map(|only| Cascade { voters: [only; 2], judge: None }).chain(judged);
        let valued = cascades.filter_map(|cascade| Some((cascade, self.value(cascade, state)?)));
        let best = valued.reduce(|best, next| if next.1 > best.1 { next } else { best });
        best.map_or(Cascade { voters: [0; 2], judge: None }, |(cascade, _)| cascade)
    }

    /// The mean reward on the queries that all its pairs were asked.
    fn value(&self, Cascade { voters, judge }: Cascade, state: &State) -> Option<f32> {
        let [a, b, c] = [voters[0], voters[1], judge.unwrap_or(voters[0])].map(|at| &state.candidates[at]);
        let asked = self.asked[a.pair].and(self.asked[b.pair]).and(self.asked[c.pair]);
        let settled = if judge.is_some() { asked.and(self.settled[a.pair][b.pair]) } else { asked };
        let right = |among: Queries, pair: usize| among.and(self.right[pair]).count();
        let right = right(settled, a.pair) + right(asked, c.pair) - right(settled, c.pair);
        let votes = a.price + if a.pair == b.pair { 0.0 } else { b.price };
        let total = state.worth * right - c.price * (asked.count() - settled.count());
        (asked.count() > 0.0).then(|| total / asked.count() - votes)
    }
}
