//! Who pays for a request's calls, and the limits that they must stay within.

use crate::{
    metrics,
    refusal::{Cause, Refusal},
    tenant::{Task, Tenant},
};
use atlas_router_pool::{Budget, Caller, Charge, SpendLimit};
use parking_lot::Mutex;
use std::sync::Arc;

pub(super) struct Payer {
    tenant: Arc<Tenant>,
    /// The request's `max_cost_usd`.
    limit: Option<SpendLimit>,
    /// What the request adds to its task.
    pub step: Mutex<Option<Task>>,
}

impl Payer {
    pub fn new(tenant: Arc<Tenant>, max_cost_usd: Option<f64>, step: Option<Task>) -> Self {
        Self { tenant, limit: max_cost_usd.map(SpendLimit::new), step: Mutex::new(step) }
    }

    /// For a request none of whose calls could be paid for. It names the tighter of its limits.
    pub fn refusal(&self) -> Refusal {
        let own_left_usd = self.limit.as_ref().map_or(f64::INFINITY, SpendLimit::left_usd);
        if self.tenant.left_usd().is_some_and(|left_usd| left_usd < own_left_usd) {
            return Cause::BudgetSpent.because("too little is left of the tenant's monthly budget");
        }
        Cause::TooExpensive.because("`max_cost_usd` is below what the request can cost")
    }
}

impl Caller for Payer {
    fn name(&self) -> &Arc<str> {
        self.tenant.name()
    }

    fn is_sharing(&self) -> bool {
        self.tenant.is_sharing()
    }

    fn budgets(&self) -> Vec<&dyn Budget> {
        self.limit.iter().map(|limit| limit as _).chain(self.tenant.budgets()).collect()
    }

    fn pay(&self, charge: Charge<'_>) {
        if let Some(limit) = &self.limit {
            limit.spend(charge.usd);
        }
        if let Some(step) = &mut *self.step.lock() {
            step.usd += charge.usd;
        }
        self.tenant.pay(charge);
    }
}

/// A call that the request has abandoned holds its payer until it is billed, so the task gets that cost too.
impl Drop for Payer {
    fn drop(&mut self) {
        if let Some(step) = self.step.get_mut().take().filter(|step| step.steps > 0 || step.usd > 0.0) {
            metrics::step_of_task(&self.tenant.name, &step);
            self.tenant.account.tasks.add(step);
        }
    }
}
