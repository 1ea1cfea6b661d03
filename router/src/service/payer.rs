//! Who pays for a request's calls, and the limits that they must stay within.

use crate::{
    refusal::{Cause, Refusal},
    tenant::Tenant,
};
use atlas_router_pool::{Budget, Caller, Charge, SpendLimit};
use std::sync::Arc;

pub(super) struct Payer {
    tenant: Arc<Tenant>,
    /// The request's `max_cost_usd`.
    limit: Option<SpendLimit>,
}

impl Payer {
    pub fn new(tenant: Arc<Tenant>, max_cost_usd: Option<f64>) -> Self {
        Self { tenant, limit: max_cost_usd.map(SpendLimit::new) }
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
        self.tenant.pay(charge);
    }
}
