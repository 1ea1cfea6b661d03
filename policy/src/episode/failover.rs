//! What an episode's failed calls allow next.

use super::transcript::Transcript;
use FailureKind::{Broken, NoAnswer, NotReady, OverBudget, Rejected, Timeout, TooLong, ToolDown, Unfit};
use atlas_router_core::{FailureKind, Offer, Pair};

/// Of calls that reached an upstream, malformed replies included. More would multiply the load of an outage, and the
/// caller's wait.
const MAX_FAILURES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Chance {
    First,
    /// Once every pair has had its turn, a model that broke once may be tried again.
    Second,
}

pub(super) fn permits(transcript: &Transcript, offers: &[Offer], pair: usize, chance: Chance) -> bool {
    let malformed = || transcript.exchanges.iter().filter(|exchange| exchange.result.checks.is_malformed());
    if upstream_failures(transcript).count() + malformed().count() >= MAX_FAILURES {
        return false;
    }
    if malformed().any(|exchange| exchange.pair() == pair) {
        return false;
    }
    let failures = transcript.failures();
    let mut against =
        failures.filter(|(failed, failure)| bears_on(failure.kind, &offers[*failed].pair, &offers[pair].pair));
    match (against.next(), against.next()) {
        (None, _) => true,
        (Some((_, only)), None) => chance == Chance::Second && only.kind == Broken,
        _ => false,
    }
}

/// Whether a failure of one pair is a reason not to call another.
fn bears_on(kind: FailureKind, failed: &Pair, other: &Pair) -> bool {
    match kind {
        NoAnswer | OverBudget => failed == other,
        // These may lie with the tool, or with the longer prompt that it brings.
        NotReady | TooLong | Rejected | Unfit if failed.tool.is_some() => failed == other,
        ToolDown => failed.tool == other.tool,
        _ => failed.model == other.model,
    }
}

pub(super) fn next_is_retry(transcript: &Transcript) -> bool {
    matches!(upstream_failures(transcript).next_back(), Some(Broken | Timeout))
}

fn upstream_failures(transcript: &Transcript) -> impl DoubleEndedIterator<Item = FailureKind> {
    transcript.failures().map(|(_, failure)| failure.kind).filter(|kind| kind.reached_upstream())
}
