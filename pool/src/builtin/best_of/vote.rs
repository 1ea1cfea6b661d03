//! The samples so far, and how their answers and checks rank them.

use atlas_router_core::{
    Check, Checks, Reply,
    answer::{Answer, join_camp},
};
use std::cmp::Reverse;

pub(super) struct Sample {
    pub reply: Reply,
    pub answer: Answer,
    pub checks: Checks,
}

#[derive(Default)]
pub(super) struct Vote {
    samples: Vec<Sample>,
    /// The sound samples, with those that agree put together. The largest comes first.
    camps: Vec<Vec<usize>>,
}

impl Vote {
    pub fn add(&mut self, sample: Sample) {
        let (position, checks) = (self.samples.len(), sample.checks);
        self.samples.push(sample);
        join_camp(&mut self.camps, position, checks, |at| &self.samples[at].answer);
        let rank = |camp: &Vec<usize>| Reverse((self.samples[camp[0]].checks.result(Check::Examples), camp.len()));
        self.camps.sort_by_key(rank);
    }

    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    /// The fewest more, of the `left` that may be drawn, that could put the leader beyond reach. It is 0 once it is.
    pub fn samples_to_settle(&self, left: usize) -> usize {
        let has_nothing_to_count = |camp: &Vec<usize>| self.samples[camp[0]].answer == Answer::Open;
        if !self.camps.is_empty() && self.camps.iter().all(has_nothing_to_count) {
            return 0;
        }
        let votes = |place: usize| self.camps.get(place).map_or(0, Vec::len);
        match (votes(1) + left).checked_sub(votes(0)) {
            Some(gap) => (gap / 2 + 1).min(left),
            None => 0,
        }
    }

    /// One sample for each answer, the vote's winner first. If none is sound, the one that fails the fewest checks.
    pub fn candidates(&self) -> Vec<usize> {
        if self.camps.is_empty() {
            let least_bad = (0..self.samples.len()).min_by_key(|at| self.samples[*at].checks.failed().count());
            return least_bad.into_iter().collect();
        }
        self.camps.iter().map(|camp| camp[0]).collect()
    }

    pub fn text_of(&self, sample: usize) -> &str {
        &self.samples[sample].reply.text
    }

    /// `None` for a reply that has no answer to agree with.
    pub fn share_agreeing_with(&self, sample: usize) -> Option<f64> {
        let camp = self.camps.iter().find(|camp| camp[0] == sample && self.samples[sample].answer != Answer::Open)?;
        Some(camp.len() as f64 / self.samples.len() as f64)
    }

    pub fn take(&mut self, sample: usize) -> Reply {
        std::mem::take(&mut self.samples[sample].reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_agrees_with_two_camps_joins_the_larger() {
        let mut vote = Vote::default();
        for text in ["5 minutes", "5 seconds", "5 seconds", "5", "5"] {
            vote.add(Sample { reply: Reply::default(), answer: Answer::of(text), checks: Checks::default() });
        }
        assert_eq!(vote.camps, [vec![1, 2, 3, 4], vec![0]]);
    }

    #[test]
    fn a_vote_of_five_draws_only_what_could_settle_it() {
        for (replies, more) in
            [("", 3), ("7 7 7", 0), ("7 7 8", 1), ("7 8 9", 2), ("7 7 8 7", 0), ("7 7 8 8", 1), ("7 7 8 9", 1)]
        {
            let mut vote = Vote::default();
            for text in replies.split_whitespace() {
                vote.add(Sample { reply: Reply::default(), answer: Answer::of(text), checks: Checks::default() });
            }
            assert_eq!(vote.samples_to_settle(5 - vote.samples.len()), more, "{replies}");
        }
    }
}
