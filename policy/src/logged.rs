//! A log as the source of an episode's results, for `eval` and for training.

use crate::episode::{Call, CallResult, Environment};
use atlas_router_core::{FailureKind, Offer, Reply};
use atlas_router_profiler::log::Row;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct LoggedCalls<'a> {
    row: &'a Row,
    offers: &'a [Offer],
    /// A log holds no outages, so training makes some up.
    pub(crate) broken_pair: Option<usize>,
    lacks_outcome: AtomicBool,
}

impl<'a> LoggedCalls<'a> {
    pub fn new(row: &'a Row, offers: &'a [Offer]) -> Self {
        Self { row, offers, broken_pair: None, lacks_outcome: AtomicBool::new(false) }
    }

    /// Whether a pair was called whose outcome the log does not have. That ends the episode.
    pub fn lacks_outcome(&self) -> bool {
        self.lacks_outcome.load(Relaxed)
    }

    /// A log does not say whether a pair that gave no answer declined or wrote nothing. It counts as declining.
    pub(crate) fn result(&self, pair: usize) -> CallResult {
        if self.broken_pair == Some(pair) {
            return CallResult::failed(FailureKind::Broken.because("an outage"));
        }
        let Some(outcome) = self.row.outcome(pair) else {
            self.lacks_outcome.store(true, Relaxed);
            return CallResult::failed(FailureKind::NotReady.because("the log has no outcome of this pair"));
        };
        CallResult {
            reply: Ok(Reply::default()),
            answer: outcome.answer.clone(),
            checks: outcome.checks,
            usage: outcome.usage,
            cost_usd: self.offers[pair].prices.cost(outcome.usage),
            latency_ms: outcome.latency_ms,
            wrote: false,
            streamed: false,
            agreement: None,
        }
    }

    /// From 0 (wrong, or no reply) to 1.
    pub fn correctness(&self, pair: usize) -> f64 {
        self.row.outcome(pair).filter(|_| self.broken_pair != Some(pair)).map_or(0.0, |outcome| outcome.correct)
    }
}

#[async_trait::async_trait]
impl Environment for LoggedCalls<'_> {
    async fn call(&self, call: &Call) -> CallResult {
        let result = self.result(call.route.estimate.pair);
        // Serving runs no Python for a reply that is the answer in any case.
        if call.is_final { CallResult { checks: result.checks.without_python(), ..result } } else { result }
    }

    fn is_halted(&self) -> bool {
        self.lacks_outcome()
    }
}
