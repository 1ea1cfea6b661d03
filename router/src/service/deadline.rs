//! When a request's time is up.

use atlas_router_pool::LONGEST_STREAM;
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

pub(super) struct Deadline {
    current: Mutex<Instant>,
    /// The server's timeout, which each sign of life in a stream starts anew.
    timeout: Duration,
    /// No sign of life moves it past this.
    latest: Instant,
}

impl Deadline {
    /// `own` is the server's for a request that came at `arrived`.
    pub fn new(arrived: Instant, own: Instant, callers_timeout: Option<Duration>) -> Self {
        let timeout = own.saturating_duration_since(arrived);
        let longest = timeout.max(LONGEST_STREAM);
        let latest = arrived + callers_timeout.map_or(longest, |callers| callers.min(longest));
        Self { current: Mutex::new(own.min(latest)), timeout, latest }
    }

    pub fn get(&self) -> Instant {
        *self.current.lock()
    }

    pub fn note_sign_of_life(&self) {
        *self.current.lock() = self.latest.min(Instant::now() + self.timeout);
    }

    pub fn has_passed(&self) -> bool {
        Instant::now() >= self.get()
    }

    pub async fn passed(&self) {
        while !self.has_passed() {
            sleep_until(self.get()).await;
        }
    }
}
