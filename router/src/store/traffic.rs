//! Kept requests and their grades. Either may arrive first, so they meet only in an export.

use super::{Result, Store, now};
use crate::service::KeptQuery;
use sqlx::{query, query_as};

impl Store {
    pub async fn keep(&self, requests: &[KeptQuery]) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        for KeptQuery { id, tenant, time, novelty, record } in requests {
            let write = query("INSERT INTO requests VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO NOTHING");
            write.bind(id).bind(tenant).bind(time).bind(novelty).bind(record).execute(&mut *transaction).await?;
        }
        transaction.commit().await
    }

    pub async fn grade(&self, id: &str, tenant: &str, grade: &str) -> Result<()> {
        let write =
            query("INSERT INTO grades VALUES ($1, $2, $3, $4) ON CONFLICT (id) DO UPDATE SET time = $3, grade = $4");
        write.bind(id).bind(tenant).bind(now()).bind(grade).execute(&self.0).await.map(drop)
    }

    /// Deletes what is past the tenant's retention period, as the database has it now.
    pub async fn expire(&self, tenant: &str) -> Result<()> {
        for statement in [
            "DELETE FROM requests WHERE tenant = $1 \
             AND time <= $2 - COALESCE((SELECT keep_seconds FROM tenants WHERE name = $1), 0)",
            "DELETE FROM grades WHERE tenant = $1 \
             AND time <= $2 - COALESCE((SELECT keep_seconds FROM tenants WHERE name = $1), 0)",
        ] {
            query(statement).bind(tenant).bind(now()).execute(&self.0).await?;
        }
        Ok(())
    }

    /// The next few after the id `after`, as (id, record, grade). An empty `tenant` stands for all.
    pub async fn graded(&self, tenant: &str, since: i64, after: &str) -> Result<Vec<(String, String, String)>> {
        let read = query_as(
            "SELECT r.id, r.record, g.grade FROM requests r JOIN grades g ON g.id = r.id \
             WHERE $1 IN ('', r.tenant) AND r.time >= $2 AND r.id > $3 ORDER BY r.id LIMIT 200",
        );
        read.bind(tenant).bind(since).bind(after).fetch_all(&self.0).await
    }

    /// The next few below `after` in novelty, as (novelty, id, record).
    pub async fn by_novelty(
        &self,
        tenant: &str,
        since: i64,
        after: &(f64, String),
    ) -> Result<Vec<(f64, String, String)>> {
        let read = query_as(
            "SELECT novelty, id, record FROM requests WHERE $1 IN ('', tenant) AND time >= $2 \
             AND (novelty, id) < ($3, $4) ORDER BY novelty DESC, id DESC LIMIT 200",
        );
        read.bind(tenant).bind(since).bind(after.0).bind(&after.1).fetch_all(&self.0).await
    }
}
