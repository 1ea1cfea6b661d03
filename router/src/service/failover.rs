//! What one request's failures allow next, and what they amount to if nothing answers.

use super::Deployment;
use crate::refusal::{Cause, Refusal};
use FailureKind::{Broken, Busy, Cooling, NoAnswer, NotReady, Rejected, Timeout, TooLong, ToolDown};
use atlas_router_core::{Failure, FailureKind, Pair};
use atlas_router_policy::Estimate;

/// Of calls that reached an upstream.
const MAX_FAILURES: usize = 4;

#[derive(Default)]
pub(super) struct Failures {
    all: Vec<(Pair, Failure)>,
    /// Why no more calls may be made.
    stopped: Option<Refusal>,
}

fn was_called(kind: FailureKind) -> bool {
    !matches!(kind, Cooling(_) | Busy | NotReady | ToolDown)
}

impl Failures {
    pub fn add(&mut self, pair: &Pair, failure: &Failure) {
        self.all.push((pair.clone(), failure.clone()));
    }

    pub fn stop(&mut self, why: Refusal) {
        self.stopped.get_or_insert(why);
    }

    /// With `again`, a model that broke once gets a second chance.
    pub fn permit(&self, pair: &Pair, again: bool) -> bool {
        let mut against = self.all.iter().filter(|(failed, failure)| match failure.kind {
            // These may lie with the tool, or with the longer prompt that it brings.
            NoAnswer | NotReady | TooLong | Rejected if failed.tool.is_some() => failed == pair,
            NoAnswer => failed == pair,
            ToolDown => failed.tool == pair.tool,
            _ => failed.model == pair.model,
        });
        let clear = against.next().is_none_or(|(_, first)| again && first.kind == Broken && against.next().is_none());
        clear && self.stopped.is_none() && self.kinds().filter(|kind| was_called(*kind)).count() < MAX_FAILURES
    }

    /// The next call would be one that an upstream's trouble adds to the load.
    pub fn next_is_retry(&self) -> bool {
        matches!(self.kinds().filter(|kind| was_called(*kind)).last(), Some(Broken | Timeout))
    }

    pub fn verdict(&self, deployment: &Deployment, ranked: &[Estimate]) -> Refusal {
        let reasons: Vec<_> = self.all.iter().take(8).map(|(pair, failure)| format!("{pair}: {failure}")).collect();
        let called = || self.kinds().filter(|kind| was_called(*kind));
        let Refusal { cause, message, .. } = match &self.stopped {
            Some(why) => why.clone(),
            None if self.all.is_empty() => {
                return Cause::Invalid.because("`max_cost_usd` is below the expected cost of the cheapest pair");
            }
            None if called().next().is_some() && called().all(|kind| matches!(kind, Rejected | TooLong)) => {
                Cause::Invalid.because("no model would take the request")
            }
            None if self.kinds().all(|kind| kind == NotReady) => Cause::NotReady.because("no pair can be run"),
            None if called().next().is_none() && self.kinds().any(|kind| kind == Busy) => {
                Cause::Overloaded.because("every model is busy")
            }
            None => Cause::Unavailable.because("no pair answered"),
        };
        // A model that is not cooling counts as no wait at all.
        let wait = ranked.iter().map(|estimate| deployment.cooling(estimate.pair)).min().flatten();
        cause.because(format!("{message} ({})", reasons.join("; "))).retry_after(wait)
    }

    fn kinds(&self) -> impl Iterator<Item = FailureKind> {
        self.all.iter().map(|(_, failure)| failure.kind)
    }
}
