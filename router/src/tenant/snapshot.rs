//! Tenants as one replica knows them. Requests read a snapshot, so none waits on the database.

use super::{
    account::{Account, Month, Spend},
    daily::Totals,
    pacing,
    rate::RateLimiter,
    settings::{MAX_NAME_BYTES, TenantSettings},
};
use crate::{
    metrics::Series,
    refusal::{Cause, Result},
};
use atlas_router_core::{Alpha, Usage, text::shorten};
use atlas_router_pool::{Budget, Caller, Charge, Purpose, Reservations, Room};
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

/// Serves requests that name no tenant. It always exists.
pub const DEFAULT: &str = "default";

pub struct Tenant {
    pub name: Arc<str>,
    pub settings: TenantSettings,
    /// Outlives changes to the settings.
    pub account: Arc<Account>,
    /// There are other tenants.
    is_sharing: bool,
}

impl Tenant {
    /// Bills a call that is none of a request's steps. `path` says in the metrics what it was for.
    fn pay_for(&self, path: &'static str, model: &str, usage: Usage, usd: f64) {
        self.charge(model, usage, usd);
        Series { tenant: &self.name, path, pair: model.into() }.billed(usage, usd);
    }

    fn charge(&self, model: &str, usage: Usage, usd: f64) {
        let estimated_usd = if usage.estimated { usd } else { 0.0 };
        self.account.charge(Spend { usd, estimated_usd, floor_usd: 0.0 }, [(model, Totals::of_call(usage, usd))]);
    }

    /// The most that a call may cost on this replica. `None` unless it has a hard budget.
    pub fn left_usd(&self) -> Option<f64> {
        Some(self.account.room(self.settings.hard_budget()?, 0.0).left_usd)
    }

    /// The alpha to apply in place of `wanted`, after pacing and within the tenant's bounds.
    pub fn alpha(&self, wanted: Alpha) -> Alpha {
        let TenantSettings { min_alpha, max_alpha, pacing, monthly_budget_usd, .. } = self.settings;
        let mut alpha = wanted.get();
        if let Some(budget) = monthly_budget_usd.filter(|_| pacing) {
            let (month, elapsed) = Month::now();
            alpha = pacing::paced(alpha, budget, self.account.spend(month), elapsed);
        }
        Alpha::nearest(alpha.max(min_alpha).min(max_alpha))
    }

    pub fn check_rate(&self) -> Result<()> {
        self.take_from(&self.account.requests)
    }

    /// Grades are counted apart, so that a tenant at its limit can still grade every answer.
    pub fn check_feedback_rate(&self) -> Result<()> {
        self.take_from(&self.account.grades)
    }

    fn take_from(&self, limiter: &RateLimiter) -> Result<()> {
        let Some(rate) = self.settings.rate_limit else { return Ok(()) };
        limiter.try_acquire(rate).map_err(|wait| {
            Cause::Overloaded.because(format!("the tenant is over its rate limit of {rate} a second")).retry_after(wait)
        })
    }

    pub fn check_budget(&self) -> Result<()> {
        match self.settings.hard_budget() {
            Some(budget) if self.account.spend(Month::now().0).usd >= budget => {
                Err(Cause::BudgetSpent.because(format!("the tenant has spent its monthly budget of ${budget}")))
            }
            _ => Ok(()),
        }
    }

    pub fn keeps_queries(&self) -> bool {
        self.settings.keep_queries_days > 0
    }

    pub fn has_room_for_query(&self, bytes: usize) -> bool {
        let stored = &self.account.queries_stored;
        let has_room = stored.bytes() + bytes <= self.settings.keep_max_bytes();
        if !has_room && stored.is_first_overflow() {
            tracing::warn!(
                tenant = &*self.name,
                "its queries are not kept for want of room: --keep-max-mib gives more"
            );
        }
        has_room
    }

    /// Grades have as much room again, so that the queries that were kept can all be graded.
    pub fn check_room_for_grade(&self) -> Result<()> {
        if self.account.grades_stored.bytes() < self.settings.keep_max_bytes() {
            return Ok(());
        }
        Err(Cause::Overloaded.because(format!("the tenant's grades fill its {} MiB", self.settings.keep_max_mib)))
    }
}

impl Caller for Tenant {
    fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn is_sharing(&self) -> bool {
        self.is_sharing
    }

    fn budgets(&self) -> Vec<&dyn Budget> {
        self.settings.hard_budget().map(|_| self as _).into_iter().collect()
    }

    fn pay(&self, Charge { model, usage, usd, purpose }: Charge<'_>) {
        match purpose {
            // The request's steps go into the metrics, once their path is known.
            Purpose::Run => self.charge(model, usage, usd),
            Purpose::Test => self.pay_for("test", model, usage, usd),
            Purpose::Abandoned => self.pay_for("abandoned", model, usage, usd),
        }
    }
}

impl Budget for Tenant {
    fn reservations(&self) -> &Arc<Reservations> {
        &self.account.reservations
    }

    fn room(&self, reserved_usd: f64) -> Room {
        self.account.room(self.settings.hard_budget().unwrap_or(f64::INFINITY), reserved_usd)
    }
}

pub struct Key {
    pub id: String,
    pub tenant: Arc<str>,
    pub revoked: bool,
}

pub struct Tenants {
    pub by_name: BTreeMap<String, Arc<Tenant>>,
    /// By hash.
    pub keys: HashMap<String, Key>,
    /// Those of removed tenants too, whose last requests may still be running.
    pub accounts: BTreeMap<String, Arc<Account>>,
}

impl Tenants {
    pub fn new(
        mut settings: BTreeMap<String, TenantSettings>,
        keys: HashMap<String, Key>,
        previous: Option<&Self>,
    ) -> Self {
        settings.entry(DEFAULT.into()).or_default();
        let mut accounts = previous.map(|previous| previous.accounts.clone()).unwrap_or_default();
        let is_sharing = settings.len() > 1;
        let mut by_name = BTreeMap::new();
        for (name, settings) in settings {
            let account = accounts.entry(name.clone()).or_default().clone();
            by_name.insert(name.clone(), Arc::new(Tenant { name: name.into(), settings, account, is_sharing }));
        }
        Self { by_name, keys, accounts }
    }

    pub fn get(&self, name: &str) -> Result<&Arc<Tenant>> {
        self.by_name
            .get(name)
            .ok_or_else(|| Cause::NotFound.because(format!("there is no tenant {:?}", shorten(name, MAX_NAME_BYTES))))
    }
}
