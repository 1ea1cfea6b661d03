//! On whose behalf a pair is run.

use crate::budget::{Budget, SpendLimit};
use atlas_router_core::Usage;
use parking_lot::Mutex;
use std::sync::Arc;

pub trait Caller: Send + Sync {
    /// Callers of one name have one share of each limit.
    fn name(&self) -> &Arc<str>;

    /// Whether there are other callers to leave room for.
    fn is_sharing(&self) -> bool;

    /// Those that its calls must stay within. One that other callers share comes last.
    fn budgets(&self) -> Vec<&dyn Budget> {
        Vec::new()
    }

    /// Whether a reply that was cut short to fit a budget is of use to it.
    fn takes_cut_replies(&self) -> bool {
        true
    }

    /// The least that a call to this model sets aside. It is not made with less.
    fn least_usd(&self, _model: &str) -> f64 {
        0.0
    }

    /// Every dollar that is spent for it comes here, once. That may be after its request has ended.
    fn pay(&self, charge: Charge<'_>);
}

#[derive(Clone, Copy)]
pub struct Charge<'a> {
    pub model: &'a str,
    pub usage: Usage,
    pub usd: f64,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A call or a use of a tool in the run of a pair. The run's meter shows it too.
    Run,
    /// A call of the router's own, to see whether a model works.
    Test,
    /// The rest of a call that the run did not wait for.
    Abandoned,
}

/// A command that has the pool to itself.
#[derive(Default)]
pub struct SoleCaller {
    name: Arc<str>,
    limit: Option<SpendLimit>,
    spent_usd: Mutex<f64>,
}

impl SoleCaller {
    pub fn within(max_cost_usd: Option<f64>) -> Self {
        Self { limit: max_cost_usd.map(SpendLimit::new), ..Self::default() }
    }

    pub fn spent_usd(&self) -> f64 {
        *self.spent_usd.lock()
    }
}

impl Caller for SoleCaller {
    fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn is_sharing(&self) -> bool {
        false
    }

    fn budgets(&self) -> Vec<&dyn Budget> {
        self.limit.iter().map(|limit| limit as _).collect()
    }

    fn pay(&self, charge: Charge<'_>) {
        if let Some(limit) = &self.limit {
            limit.spend(charge.usd);
        }
        *self.spent_usd.lock() += charge.usd;
    }
}
