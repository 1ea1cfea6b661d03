//! Reading and correcting what tenants have spent.

use super::{Control, in_time};
use crate::{
    refusal::{Result, require},
    store::SpendRow,
    tenant::{Day, Month, Spend, Tenants, Unstored},
};
use std::sync::Arc;

impl Control {
    /// Both days are included. An empty `tenant` stands for all, and one that was removed still has its spend.
    pub async fn spend_by_day(&self, tenant: &str, first: Day, last: Day) -> Result<Vec<SpendRow>> {
        require(first <= last, "`since` is after `until`")?;
        let tenants = self.refreshed().await?;
        let rows = in_time(self.store.spend_by_day(tenant, first, last)).await?;
        // A misspelt name must not pass for a tenant that spent nothing.
        if rows.is_empty() && !tenant.is_empty() {
            tenants.get(tenant)?;
        }
        Ok(rows)
    }

    /// Makes this month's spend `usd`. The difference is a row of its own, as if from another replica.
    pub async fn correct_spend(&self, name: &str, usd: f64) -> Result<Arc<Tenants>> {
        require(usd.is_finite() && usd >= 0.0, "`spent_usd` must be 0 or more")?;
        let mut turn = self.syncing.lock().await;
        in_time(self.exchange(&mut turn)).await?;
        let month = Month::now().0;
        let recorded = self.service.tenants.load().get(name)?.account.spend(month);
        let correction = Spend {
            usd: usd - recorded.usd,
            estimated_usd: recorded.estimated_usd.min(usd) - recorded.estimated_usd,
            floor_usd: recorded.floor_usd.min(usd) - recorded.floor_usd,
        };
        let row = format!("correction-{}", uuid::Uuid::now_v7());
        in_time(self.write_spend()).await?;
        let correction = Unstored { months: vec![(month, correction)], days: Vec::new() };
        in_time(self.store.set_spend(&row, &[(name, correction)])).await?;
        drop(turn);
        tracing::info!(tenant = name, "this month's spend is corrected from ${} to ${usd}", recorded.usd);
        self.refreshed().await
    }
}
