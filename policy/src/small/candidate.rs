//! The pairs that a think step weighs, and how they are picked from a larger pool.

use super::{cascade::Cascade, math::argmax};
use atlas_router_profiler::statistics::PairStats;

/// However large the pool, a think step weighs at most this many pairs.
pub(crate) const MAX_CANDIDATES: usize = 8;
/// A cascade wants cheap voters and an expensive judge, so candidates are the best pairs at several multiples of the price.
const PRICE_MULTIPLES: [f32; 4] = [1.0, 4.0, 0.25, 16.0];

#[derive(Clone, Debug)]
pub struct Candidate {
    /// Its position in the profile.
    pub pair: usize,
    pub stats: PairStats,
    /// Expected dollars.
    pub cost: f64,
    /// The cost in units of reward.
    pub(crate) price: f32,
    /// The first candidate that has the same model.
    pub(crate) model: usize,
    /// The first candidate that has the same tool, if it has one.
    pub(crate) tool: Option<usize>,
    /// Whether it may still be asked.
    pub(super) available: bool,
}

/// At most `MAX_CANDIDATES`, the most promising first. `worth` is the reward for a right answer.
pub(super) fn candidates_among(mut rest: Vec<Candidate>, worth: f32, cascade: Option<Cascade>) -> Vec<Candidate> {
    let utility = |candidate: &Candidate, multiple: f32| worth * candidate.stats.accuracy - multiple * candidate.price;
    let mut picked = shortlist(&mut rest, MAX_CANDIDATES, utility);
    let is_required =
        |candidate: &Candidate| cascade.is_some_and(|cascade| cascade.pairs().any(|pair| pair == candidate.pair));
    for required in rest.into_iter().filter(is_required) {
        if let Some(least_promising) = picked.iter().rposition(|candidate| !is_required(candidate)) {
            picked[least_promising] = required;
        }
    }
    picked
}

/// Takes the most promising out of `rest`, by their `utility` at a multiple of their price.
pub(crate) fn shortlist<T>(rest: &mut Vec<T>, most: usize, utility: impl Fn(&T, f32) -> f32) -> Vec<T> {
    let count = rest.len().min(most);
    let mut picked = Vec::with_capacity(count);
    let mut utilities = Vec::with_capacity(rest.len());
    for multiple in PRICE_MULTIPLES.iter().cycle().take(count) {
        utilities.clear();
        utilities.extend(rest.iter().map(|item| utility(item, *multiple)));
        picked.push(rest.remove(argmax(&utilities)));
    }
    picked
}

/// A bit for each candidate, because the look ahead copies a set at every branch.
#[derive(Clone, Copy, Default)]
pub(super) struct CandidateSet(u8);

const _: () = assert!(MAX_CANDIDATES <= u8::BITS as usize);

impl CandidateSet {
    pub fn with(self, candidate: usize) -> Self {
        Self(self.0 | (1 << candidate))
    }

    pub fn without(self, candidate: usize) -> Self {
        Self(self.0 & !(1 << candidate))
    }

    pub fn contains(self, candidate: usize) -> bool {
        self.0 & (1 << candidate) != 0
    }

    pub fn count(self) -> u32 {
        self.0.count_ones()
    }
}
