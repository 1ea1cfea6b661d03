//! What a request's failures amount to, when nothing has answered it.

use super::ledger::Ledger;
use crate::refusal::{Cause, Refusal};
use FailureKind::{Busy, Exhausted, NotReady, OverBudget, RateLimited, Rejected, TooLong, Unfit};
use atlas_router_core::{Failure, FailureKind};
use atlas_router_policy::episode::Transcript;

/// More would not fit a gRPC trailer.
const REASONS_SHOWN: usize = 8;

/// `halt` is why the calls were stopped from outside, if they were.
pub(super) fn why_no_answer(transcript: &Transcript, halt: Option<Refusal>, ledger: &Ledger) -> Refusal {
    let deployment = &ledger.routing.deployment;
    let decision = ledger.decision;
    if transcript.exchanges.is_empty() && !transcript.is_irreversible() && transcript.failures().next().is_none() {
        let too_expensive = if transcript.workings.is_empty() {
            "`max_cost_usd` is below the expected cost of the cheapest pair"
        } else {
            "`max_cost_usd` was reached before the planner had an answer"
        };
        return halt.unwrap_or_else(|| Cause::TooExpensive.because(too_expensive));
    }
    let Refusal { cause, message, .. } = halt.unwrap_or_else(|| sum_up(transcript, ledger));
    let failures = transcript.failures().take(REASONS_SHOWN);
    let reasons: Vec<_> = failures.map(|(pair, failure)| format!("{}: {failure}", deployment.pair(pair))).collect();
    // A model that is not cooling counts as no wait at all.
    let wait = decision.ranked.iter().map(|estimate| deployment.cooling(estimate.pair)).min().flatten();
    let reasons = if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join("; ")) };
    cause.because(message + &reasons).retry_after(wait)
}

fn sum_up(transcript: &Transcript, ledger: &Ledger) -> Refusal {
    let results = || transcript.all_calls().map(|exchange| &exchange.result);
    let kinds = || transcript.failures().map(|(_, failure)| failure.kind);
    let upstream_kinds = || kinds().filter(|kind| kind.reached_upstream());
    let reached_any = upstream_kinds().next().is_some();
    let is_turned_down = reached_any && upstream_kinds().all(|kind| matches!(kind, Rejected | TooLong));
    if results().any(|result| result.wrote) {
        Cause::Aborted.because("a tool may have changed something, so no other pair was tried")
    } else if results().any(|result| result.streamed) {
        Cause::Unavailable.because("the answer broke off")
    } else if is_turned_down && kinds().any(|kind| kind == TooLong) {
        Cause::TooLong.because(format!("no model would take the request: its {}", Failure::TOO_LONG))
    } else if is_turned_down {
        Cause::Invalid.because("no model would take the request")
    } else if kinds().all(|kind| kind == Unfit) {
        Cause::Invalid.because("no model can be sent the request")
    } else if ledger.decision.path.is_unrouted() && kinds().all(|kind| matches!(kind, RateLimited(_))) {
        Cause::Overloaded.because("the model is at its rate limit")
    } else if kinds().all(|kind| kind == NotReady) {
        Cause::NotReady.because("no pair can be run")
    } else if !reached_any && kinds().any(|kind| matches!(kind, Busy | Exhausted)) {
        Cause::Overloaded.because("every model is busy")
    } else if kinds().any(|kind| kind == OverBudget) && upstream_kinds().all(|kind| kind == FailureKind::NoAnswer) {
        ledger.payer.refusal()
    } else {
        Cause::Unavailable.because("no pair answered")
    }
}
