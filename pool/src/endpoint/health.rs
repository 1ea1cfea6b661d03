//! Whether a model is worth calling at one endpoint.
//!
//! A failed call may be the fault of its prompt, so failures only put a model in doubt. It is ejected when the router's
//! own test call fails too, or at once for what no prompt can cause. When the ejection ends, one call probes it.

use atlas_router_core::FailureKind;
use parking_lot::Mutex;
use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};
use tokio::time::Instant;

/// In a row. Healthy servers fail once or twice now and then.
const FAILURES_TO_DOUBT: u32 = 3;
/// Most outages are brief. Each further ejection is twice as long.
const FIRST_EJECTION: Duration = Duration::from_secs(2);
/// A key or an account needs a person, so there is no point in probing soon.
const FIRST_EJECTION_FOR_ACCESS: Duration = Duration::from_secs(30);
const LONGEST_EJECTION: Duration = Duration::from_secs(300);
/// What others are told to wait while a probe is under way.
const WAIT_FOR_PROBE: Duration = Duration::from_secs(1);
/// A model that has served this long since it came back starts again from the shortest ejection.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Health {
    /// Lets every decision check a healthy model without a lock.
    may_be_closed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    failures_in_a_row: u32,
    ejections: u32,
    last_ejection_ends: Option<Instant>,
    rate_limit_ends: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Serving,
    /// Still serving, while a test call is under way.
    Doubted,
    /// Until a call comes after `last_ejection_ends`.
    Ejected,
    Probing,
}

#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    Ordinary,
    /// The first call after an ejection, which goes alone.
    Probe,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    NoChange,
    NeedsTest,
    /// No call may start for this long.
    Closed(Duration),
}

impl Health {
    /// How long until the model takes a call, unless it does now.
    pub fn wait(&self) -> Option<Duration> {
        if self.may_be_closed.load(Relaxed) { self.state.lock().obstacle()?.wait() } else { None }
    }

    pub fn admit(&self) -> Result<Admission, FailureKind> {
        if !self.may_be_closed.load(Relaxed) {
            return Ok(Admission::Ordinary);
        }
        self.update(|state| {
            if let Some(obstacle) = state.obstacle() {
                return Err(obstacle);
            }
            if state.phase != Phase::Ejected {
                return Ok(Admission::Ordinary);
            }
            state.phase = Phase::Probing;
            Ok(Admission::Probe)
        })
    }

    pub fn is_ejected(&self) -> bool {
        let state = self.state.lock();
        state.phase == Phase::Ejected && time_until(state.last_ejection_ends).is_some()
    }

    pub fn is_in_doubt(&self) -> bool {
        self.state.lock().is_in_doubt()
    }

    /// Takes the result of a caller's call.
    pub fn record(&self, failure: Option<FailureKind>) -> Verdict {
        use FailureKind::{BadKey, Billing, Broken, Denied, NoAnswer, RateLimited, Timeout, Unpaid};
        self.update(|state| match failure {
            Some(RateLimited(wait)) => state.limit_rate(wait),
            // Calls that were under way when the model was ejected say nothing new.
            _ if state.phase == Phase::Ejected => Verdict::NoChange,
            Some(BadKey | Billing) => state.eject(FIRST_EJECTION_FOR_ACCESS),
            Some(Broken | Timeout | Denied) => state.count_failure(),
            Some(Unpaid) => state.doubt(),
            None | Some(NoAnswer) => state.serve(),
            // A request may be turned down by a gateway, or by this machine, without ever reaching the model.
            Some(_) => Verdict::NoChange,
        })
    }

    /// Takes the result of the router's own test call.
    pub fn record_test(&self, failure: Option<FailureKind>) -> Verdict {
        use FailureKind::{BadKey, Billing, Broken, Denied, RateLimited, Timeout, Unpaid};
        self.update(|state| match failure {
            Some(RateLimited(wait)) => state.limit_rate(wait),
            _ if !state.is_in_doubt() => Verdict::NoChange,
            Some(BadKey | Billing | Unpaid | Denied) => state.eject(FIRST_EJECTION_FOR_ACCESS),
            Some(Broken | Timeout) => state.eject(FIRST_EJECTION),
            _ => state.serve(),
        })
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.may_be_closed.store(state.phase == Phase::Ejected || state.obstacle().is_some(), Relaxed);
        result
    }
}

fn time_until(end: Option<Instant>) -> Option<Duration> {
    Some(end?.saturating_duration_since(Instant::now())).filter(|wait| !wait.is_zero())
}

impl State {
    /// Why no call may start now.
    fn obstacle(&self) -> Option<FailureKind> {
        let ejection = match self.phase {
            Phase::Serving | Phase::Doubted => None,
            Phase::Ejected => time_until(self.last_ejection_ends),
            Phase::Probing => Some(WAIT_FOR_PROBE),
        };
        let rate_limit = time_until(self.rate_limit_ends);
        if rate_limit > ejection {
            rate_limit.map(FailureKind::RateLimited)
        } else {
            ejection.map(FailureKind::Cooling)
        }
    }

    fn is_in_doubt(&self) -> bool {
        matches!(self.phase, Phase::Doubted | Phase::Probing)
    }

    fn serve(&mut self) -> Verdict {
        self.phase = Phase::Serving;
        self.failures_in_a_row = 0;
        Verdict::NoChange
    }

    fn count_failure(&mut self) -> Verdict {
        self.failures_in_a_row += 1;
        if self.failures_in_a_row < FAILURES_TO_DOUBT { Verdict::NoChange } else { self.doubt() }
    }

    fn doubt(&mut self) -> Verdict {
        if self.phase != Phase::Serving {
            return Verdict::NoChange;
        }
        self.phase = Phase::Doubted;
        Verdict::NeedsTest
    }

    fn limit_rate(&mut self, wait: Duration) -> Verdict {
        let was_closed = time_until(self.rate_limit_ends).is_some() || self.phase == Phase::Ejected;
        self.rate_limit_ends = self.rate_limit_ends.max(Some(Instant::now() + wait));
        // A server that asks for time is there, and must get no test call meanwhile.
        if self.is_in_doubt() {
            self.serve();
        }
        if was_closed { Verdict::NoChange } else { Verdict::Closed(wait) }
    }

    fn eject(&mut self, first_length: Duration) -> Verdict {
        let now = Instant::now();
        let has_served_long = self.last_ejection_ends.is_some_and(|end| now > end + FORGIVEN_AFTER);
        if self.phase != Phase::Probing && has_served_long {
            self.ejections = 0;
        }
        let length = first_length.saturating_mul(2_u32.saturating_pow(self.ejections)).min(LONGEST_EJECTION);
        self.phase = Phase::Ejected;
        self.ejections += 1;
        self.last_ejection_ends = Some(now + length);
        Verdict::Closed(length)
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};
    use tokio::time::advance;

    const BROKEN: Option<FailureKind> = Some(FailureKind::Broken);

    #[tokio::test(start_paused = true)]
    async fn ejection_grows_until_a_probe_succeeds() {
        let health = Health::default();
        assert_eq!([BROKEN; 4].map(|failure| health.record(failure)), [NoChange, NoChange, NeedsTest, NoChange]);
        for length in [2, 4, 8].map(Duration::from_secs) {
            assert_eq!(health.record_test(BROKEN), Closed(length));
            assert_eq!(health.record(BROKEN), NoChange, "a straggler does not lengthen it");
            assert!(health.admit().is_err());
            advance(length).await;
            assert_eq!(health.admit(), Ok(Admission::Probe));
            assert!(health.admit().is_err(), "the probe goes alone");
        }
        health.record(None);
        assert!(health.admit().is_ok() && health.admit().is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_rate_limit_holds_for_the_time_asked_whatever_else_returns() {
        let health = Health::default();
        health.record(Some(FailureKind::RateLimited(Duration::from_secs(30))));
        health.record(None);
        health.record(Some(FailureKind::RateLimited(Duration::from_secs(1))));
        advance(Duration::from_secs(29)).await;
        assert_eq!(health.admit(), Err(FailureKind::RateLimited(Duration::from_secs(1))));
        advance(Duration::from_secs(1)).await;
        assert!(health.admit().is_ok() && health.admit().is_ok());
    }

    #[test]
    fn failures_eject_nothing_that_passes_its_test() {
        let health = Health::default();
        for kind in [FailureKind::Denied, FailureKind::Timeout, FailureKind::Broken].repeat(5) {
            if health.record(Some(kind)) == NeedsTest {
                assert_eq!(health.admit(), Ok(Admission::Ordinary), "it serves while it is tested");
                health.record_test(None);
            }
            assert_eq!(health.admit(), Ok(Admission::Ordinary));
        }
    }

    #[test]
    fn the_callers_faults_and_our_own_raise_no_doubt() {
        let health = Health::default();
        for kind in [FailureKind::Rejected, FailureKind::TooLong, FailureKind::NoAnswer, FailureKind::Exhausted] {
            assert_eq!([Some(kind); 4].map(|failure| health.record(failure)), [NoChange; 4]);
        }
    }
}
