//! Limits on how often something may happen: a tenant's requests, and its retries.

use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// Admits bursts of one second's worth.
#[derive(Default)]
pub struct RateLimiter(Mutex<Option<Backlog>>);

/// The requests that the rate had not yet made up for, when they were last counted.
#[derive(Clone, Copy)]
struct Backlog {
    requests: f64,
    counted: Instant,
}

impl RateLimiter {
    /// `rate` is per second. The error is the time to wait, if waiting will help.
    pub fn try_acquire(&self, rate: f64) -> Result<(), Option<Duration>> {
        let mut backlog = self.0.lock();
        let now = Instant::now();
        let left = |backlog: Backlog| (backlog.requests - rate * (now - backlog.counted).as_secs_f64()).max(0.0);
        let requests = backlog.map_or(0.0, left) + 1.0;
        let excess = requests - rate.max(1.0);
        if excess > 0.0 || rate == 0.0 {
            return Err(Duration::try_from_secs_f64(excess / rate).ok());
        }
        *backlog = Some(Backlog { requests, counted: now });
        Ok(())
    }
}

/// Keeps retries to a share of requests, so that an outage does not multiply the load.
pub struct RetryBudget(Mutex<Balance>);

struct Balance {
    retries: f64,
    updated: Instant,
}

/// Envoy's default.
const RETRIES_PER_REQUEST: f64 = 0.2;
/// So that light traffic can always fail over.
const RETRIES_PER_SECOND: f64 = 10.0;
/// Enough for every call in flight to one model to fail at once.
const RESERVE: f64 = 1000.0;

impl Default for RetryBudget {
    fn default() -> Self {
        Self(Mutex::new(Balance { retries: RESERVE, updated: Instant::now() }))
    }
}

impl RetryBudget {
    pub fn count_request(&self) {
        let mut balance = self.0.lock();
        balance.retries = (balance.retries + RETRIES_PER_REQUEST).min(RESERVE);
    }

    pub fn try_withdraw(&self) -> bool {
        let mut balance = self.0.lock();
        let now = Instant::now();
        let earned = (now - balance.updated).as_secs_f64() * RETRIES_PER_SECOND;
        *balance = Balance { retries: (balance.retries + earned).min(RESERVE), updated: now };
        if balance.retries < 1.0 {
            return false;
        }
        balance.retries -= 1.0;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn once_the_reserve_is_spent_five_requests_earn_one_retry() {
        let budget = RetryBudget(Mutex::new(Balance { retries: 0.1, updated: Instant::now() }));
        let mut granted = 0;
        for _ in 0..50 {
            budget.count_request();
            granted += usize::from(budget.try_withdraw());
        }
        assert_eq!(granted, 10);
    }
}
