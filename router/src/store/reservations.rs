//! Which replicas are running, and what each has set aside from tenants' budgets.

use super::{Result, Store, now};
use sqlx::{query, query_as};
use std::{collections::BTreeMap, time::Duration};

/// A replica writes its rows at least this often.
pub const RENEWED_EVERY: Duration = Duration::from_secs(5);
/// One that has missed two renewals has ended, and its calls with it.
const STALE_AFTER_SECONDS: i64 = 15;
/// The tenant of the row that every running replica has.
const NO_TENANT: &str = "";

pub struct OtherReplicas {
    pub count: usize,
    /// Dollars, by tenant.
    pub reserved: BTreeMap<String, f64>,
}

impl Store {
    /// Replaces all of a replica's reservations, which are dollars by tenant.
    pub async fn set_reservations(&self, replica: &str, reserved: &BTreeMap<String, f64>) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        let clear = query("DELETE FROM reservations WHERE replica = $1 OR time < $2");
        clear.bind(replica).bind(now() - STALE_AFTER_SECONDS).execute(&mut *transaction).await?;
        for (tenant, usd) in reserved.iter().map(|(tenant, usd)| (tenant.as_str(), *usd)).chain([(NO_TENANT, 0.0)]) {
            let write = query("INSERT INTO reservations VALUES ($1, $2, $3, $4)");
            write.bind(replica).bind(tenant).bind(usd).bind(now()).execute(&mut *transaction).await?;
        }
        transaction.commit().await
    }

    pub async fn remove_replica(&self, replica: &str) -> Result<()> {
        query("DELETE FROM reservations WHERE replica = $1").bind(replica).execute(&self.0).await.map(drop)
    }

    pub async fn other_replicas(&self, replica: &str) -> Result<OtherReplicas> {
        let read = query_as(
            "SELECT tenant, COUNT(*), SUM(usd) FROM reservations WHERE replica <> $1 AND time >= $2 GROUP BY tenant",
        );
        let rows: Vec<(String, i64, f64)> =
            read.bind(replica).bind(now() - STALE_AFTER_SECONDS).fetch_all(&self.0).await?;
        let count = rows.iter().find(|(tenant, ..)| tenant == NO_TENANT).map_or(0, |(_, count, _)| *count as usize);
        Ok(OtherReplicas { count, reserved: rows.into_iter().map(|(tenant, _, usd)| (tenant, usd)).collect() })
    }
}
