//! On whose behalf a pair is run.

use atlas_router_core::Usage;
use parking_lot::Mutex;
use std::sync::Arc;

pub trait Caller: Send + Sync {
    /// Callers of one name have one share of each limit.
    fn name(&self) -> &Arc<str>;

    /// Whether there are other callers to leave room for.
    fn is_sharing(&self) -> bool;

    /// Pays for the test call that this caller's failed call set off. It may come after the request has ended.
    fn pay_for_test(&self, model: &str, usage: Usage, cost_usd: f64);
}

/// A command that has the pool to itself.
#[derive(Default)]
pub struct SoleCaller {
    name: Arc<str>,
    tests_usd: Mutex<f64>,
}

impl SoleCaller {
    /// What its test calls have cost.
    pub fn tests_usd(&self) -> f64 {
        *self.tests_usd.lock()
    }
}

impl Caller for SoleCaller {
    fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn is_sharing(&self) -> bool {
        false
    }

    fn pay_for_test(&self, _model: &str, _usage: Usage, cost_usd: f64) {
        *self.tests_usd.lock() += cost_usd;
    }
}
