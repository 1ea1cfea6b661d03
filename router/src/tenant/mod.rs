//! Tenants as one replica knows them. Requests read a snapshot, so none waits on the database.

mod access;
mod account;
mod pacing;
mod settings;

pub use access::{Access, hash_key};
pub use account::{Account, Month, Spend};
pub use settings::{TenantSettings, check_name};

use crate::refusal::{Cause, Result};
use atlas_router_core::Alpha;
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
}

impl Tenant {
    /// The alpha to apply to a request that asks for `asked`.
    pub fn alpha(&self, asked: Option<Alpha>) -> Alpha {
        let TenantSettings { alpha, min_alpha, max_alpha, pacing, monthly_budget_usd, .. } = self.settings;
        let mut alpha = asked.map_or(alpha, Alpha::get);
        if let Some(budget) = monthly_budget_usd.filter(|_| pacing) {
            let (month, elapsed) = Month::now();
            alpha = pacing::paced(alpha, budget, self.account.spend(month), elapsed);
        }
        Alpha::nearest(alpha.max(min_alpha).min(max_alpha))
    }

    pub fn check_rate(&self) -> Result<()> {
        let Some(rate) = self.settings.rate_limit else { return Ok(()) };
        self.account.take_turn(rate).map_err(|wait| {
            Cause::Overloaded.because(format!("the tenant is over its rate limit of {rate} a second")).retry_after(wait)
        })
    }

    pub fn check_budget(&self) -> Result<()> {
        match self.settings.monthly_budget_usd {
            Some(budget) if !self.settings.pacing && self.account.spend(Month::now().0).usd >= budget => {
                Err(Cause::BudgetSpent.because(format!("the tenant has spent its monthly budget of ${budget}")))
            }
            _ => Ok(()),
        }
    }
}

pub struct Key {
    pub id: String,
    pub tenant: String,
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
        let by_name = settings.into_iter().map(|(name, settings)| {
            let account = accounts.entry(name.clone()).or_default().clone();
            (name.clone(), Arc::new(Tenant { name: name.into(), settings, account }))
        });
        Self { by_name: by_name.collect(), keys, accounts }
    }

    pub fn get(&self, name: &str) -> Result<&Arc<Tenant>> {
        self.by_name.get(name).ok_or_else(|| {
            Cause::NotFound.because(format!("there is no tenant {:?}", atlas_router_core::text::shorten(name, 64)))
        })
    }
}
