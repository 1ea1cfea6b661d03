//! Whether a model is worth calling: ejection that grows with repeated failure, then a single probe.

use atlas_router_core::FailureKind;
use std::{
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::Instant;

const FAILURES_TO_EJECT: u32 = 3;
const FIRST_EJECTION: Duration = Duration::from_secs(2);
const LONGEST_EJECTION: Duration = Duration::from_secs(300);
/// How long a probe keeps other calls away if it never reports back.
const PROBE_TIME: Duration = Duration::from_secs(10);
/// A model that has served this long since it came back starts again from the shortest ejection.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Health {
    epoch: Instant,
    /// Milliseconds after `epoch` before which no call may start; 0 for a healthy model, whose check takes no lock.
    closed_until: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failures: u32,
    ejections: u32,
    ejected_until: Option<Instant>,
    on_probation: bool,
}

impl Health {
    pub fn new() -> Self {
        Self { epoch: Instant::now(), closed_until: AtomicU64::new(0), state: Mutex::default() }
    }

    /// How long until the model takes a call, unless it does now.
    pub fn wait(&self) -> Option<Duration> {
        match self.closed_until.load(Relaxed) {
            0 => None,
            until => Duration::from_millis(until).checked_sub(self.epoch.elapsed()).filter(|wait| !wait.is_zero()),
        }
    }

    /// Lets a call start, or says how long to wait. The first call after an ejection goes alone.
    pub fn admit(&self) -> Result<(), FailureKind> {
        if self.closed_until.load(Relaxed) == 0 {
            return Ok(());
        }
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(wait) = self.wait() {
            let probing = state.ejected_until.is_none_or(|until| until <= Instant::now());
            return Err(match (state.on_probation, probing) {
                (false, _) => FailureKind::RateLimited(wait),
                (true, false) => FailureKind::Cooling(wait),
                (true, true) => FailureKind::Cooling(wait.min(Duration::from_secs(1))),
            });
        }
        self.close_until(state.on_probation.then(|| Instant::now() + PROBE_TIME));
        Ok(())
    }

    /// Takes the result of a call, and returns the length of the ejection that it causes.
    pub fn record(&self, failure: Option<FailureKind>) -> Option<Duration> {
        use FailureKind::{Billing, Broken, Denied, RateLimited, Timeout};
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let ejected = state.ejected_until.is_some_and(|until| now < until);
        let wait = match failure {
            Some(RateLimited(wait)) if state.ejected_until.is_none_or(|until| until < now + wait) => wait,
            // Calls that were under way when the model was ejected say nothing new.
            _ if ejected => return None,
            Some(Broken | Timeout) if !state.on_probation && state.failures + 1 < FAILURES_TO_EJECT => {
                state.failures += 1;
                return None;
            }
            Some(Broken | Timeout) => state.next_ejection(now, FIRST_EJECTION),
            // These need a person, so there is no point in probing soon.
            Some(Billing | Denied) => state.next_ejection(now, 15 * FIRST_EJECTION),
            _ => {
                (state.failures, state.on_probation) = (0, false);
                self.close_until(None);
                return None;
            }
        };
        state.ejected_until = Some(now + wait);
        self.close_until(state.ejected_until);
        (!ejected).then_some(wait)
    }

    fn close_until(&self, until: Option<Instant>) {
        let millis = until.map_or(0, |until| (until - self.epoch).as_nanos().div_ceil(1_000_000) as u64);
        self.closed_until.store(millis, Relaxed);
    }
}

impl State {
    fn next_ejection(&mut self, now: Instant, first: Duration) -> Duration {
        if !self.on_probation && self.ejected_until.is_some_and(|until| now > until + FORGIVEN_AFTER) {
            self.ejections = 0;
        }
        let length = (first * (1 << self.ejections.min(10))).min(LONGEST_EJECTION);
        (self.failures, self.ejections, self.on_probation) = (0, self.ejections + 1, true);
        length
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::time::advance;

    const BROKEN: Option<FailureKind> = Some(FailureKind::Broken);

    #[tokio::test(start_paused = true)]
    async fn ejection_grows_until_a_probe_succeeds() {
        let health = Health::new();
        assert_eq!([health.record(BROKEN), health.record(BROKEN)], [None, None]);
        for seconds in [2, 4, 8] {
            assert_eq!(health.record(BROKEN), Some(Duration::from_secs(seconds)));
            assert_eq!(health.record(BROKEN), None, "a straggler does not lengthen it");
            assert!(health.admit().is_err());
            advance(Duration::from_secs(seconds)).await;
            assert!(health.admit().is_ok());
            assert!(health.admit().is_err(), "the probe goes alone");
        }
        health.record(None);
        assert!(health.admit().is_ok() && health.admit().is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_rate_limit_holds_for_the_time_asked_whatever_else_returns() {
        let health = Health::new();
        health.record(Some(FailureKind::RateLimited(Duration::from_secs(30))));
        health.record(None);
        health.record(Some(FailureKind::RateLimited(Duration::from_secs(1))));
        advance(Duration::from_secs(29)).await;
        assert_eq!(health.admit(), Err(FailureKind::RateLimited(Duration::from_secs(1))));
        advance(Duration::from_secs(1)).await;
        assert!(health.admit().is_ok() && health.admit().is_ok());
    }

    #[test]
    fn the_callers_faults_eject_nothing() {
        let health = Health::new();
        for kind in [FailureKind::Rejected, FailureKind::TooLong, FailureKind::NoAnswer].repeat(3) {
            assert_eq!(health.record(Some(kind)), None);
        }
    }
}
