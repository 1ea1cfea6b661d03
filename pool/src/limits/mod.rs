//! Limits that callers share: one kind refuses what is too much, and the other makes it wait.

mod limiter;
mod queue;

pub use limiter::{Limiter, Permit};
pub use queue::{FairQueue, Turn};

use std::num::NonZero;

/// Among several callers, none holds more than this much for each part that it leaves free: three quarters at most.
const HELD_PER_FREE: usize = 3;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

#[cfg(test)]
pub(crate) struct Sharer(pub std::sync::Arc<str>);

#[cfg(test)]
impl crate::Caller for Sharer {
    fn name(&self) -> &std::sync::Arc<str> {
        &self.0
    }

    fn is_sharing(&self) -> bool {
        true
    }

    fn pay(&self, _: crate::Charge<'_>) {}
}
