//! What the policy will do after its first call, found by trying on it the replies that the call may bring.

use super::{
    moves::Move,
    policy::Policy,
    state::{Observation, State},
};
use crate::Result;
use atlas_router_core::{Check, Checks, answer::Answer};
use atlas_router_profiler::statistics::Likelihood;

/// A move this likely counts as certain. A call that then proves needless is still weighed, so little is lost.
const NEARLY_CERTAIN: f32 = 0.7;
/// A reply that streams cannot be taken back, so more is asked before the policy gives up its second call.
const SAFE_TO_COMMIT: f32 = 0.9;
/// The policy reads a reply's length as a sign of difficulty. These are multiples of the usual, with their chances.
const LENGTHS: [(f32, f32); 3] = [(0.6, 0.25), (1.0, 0.5), (1.6, 0.25)];
/// A first answer has nothing to agree with, so any value will do.
const SOME_VALUE: &str = "1";

#[derive(Debug, PartialEq)]
pub(super) enum Sequel {
    /// It will give the first reply as the answer.
    Answers,
    /// It will ask this candidate too.
    Asks(usize),
    Depends,
}

pub(super) fn after_first_call(policy: &Policy, state: &State, first: usize, expects_prose: bool) -> Result<Sequel> {
    let stats = state.candidates[first].stats;
    let (open, silent) = if expects_prose { (1.0, 0.0) } else { (stats.open, stats.silent) };
    let unchecked = Checks::default();
    let mut replies = vec![(Answer::Missing, unchecked, 1.0, silent)];
    if state.has_examples {
        for passed in [true, false] {
            let Likelihood { if_right, if_wrong } = state.check_table.likelihood(Check::Examples, passed);
            let chance = stats.accuracy * if_right + (1.0 - stats.accuracy) * if_wrong;
            replies.push((Answer::Open, unchecked.with(Check::Examples, Some(passed)), 1.0, open * chance));
        }
    } else {
        replies.push((Answer::Open, unchecked, 1.0, open));
    }
    for (length, chance) in LENGTHS {
        replies.push((Answer::of(SOME_VALUE), unchecked, length, chance * (1.0 - open - silent)));
    }
    let mut sequels: Vec<(Move, f32)> = Vec::new();
    for (answer, checks, length, chance) in replies.into_iter().filter(|(.., chance)| *chance > 0.0) {
        let mut imagined = state.clone();
        imagined.observe(first, Observation::Reply { answer, checks, output_tokens: (length * stats.output) as u64 });
        sequels.push((policy.next_move(&imagined)?, chance));
    }
    for (candidate, _) in &sequels {
        let chance: f32 = sequels.iter().filter(|(other, _)| other == candidate).map(|(_, chance)| chance).sum();
        match candidate {
            Move::Answer if chance >= SAFE_TO_COMMIT => return Ok(Sequel::Answers),
            Move::Route(second) if chance >= NEARLY_CERTAIN => {
                return Ok(Sequel::Asks(*second));
            }
            _ => {}
        }
    }
    Ok(Sequel::Depends)
}
