//! Kept requests and their grades. Either may arrive first, so they meet only in an export.

use super::{Result, Store, now};
use atlas_router_core::Json;
use sqlx::{AssertSqlSafe, query, query_as, query_scalar};
use std::sync::Arc;

/// About what a row's other columns and its indexes take.
const ROW_OVERHEAD_BYTES: usize = 256;
/// An export reads this many rows at a time, or fewer once they have passed this size.
const PAGE_ROWS: i64 = 200;
const PAGE_BYTES: i64 = 4 << 20;

/// In both, $1 is a tenant or empty for all, and $2 the earliest time. The rest is the row to start after.
const GRADED: &str = "FROM requests r JOIN grades g ON g.id = r.id \
    WHERE $1 IN ('', r.tenant) AND r.time >= $2 AND r.id > $3 ORDER BY r.id LIMIT $4";
const BY_NOVELTY: &str = "FROM requests WHERE $1 IN ('', tenant) AND time >= $2 \
    AND (novelty, id) < ($3, $4) ORDER BY novelty DESC, id DESC LIMIT $5";

pub struct KeptQuery {
    pub id: String,
    pub tenant: String,
    /// Seconds since 1970.
    pub time: i64,
    pub novelty: f64,
    /// A line of an outcome log, whose one outcome has no grade yet.
    pub record: Json,
}

impl KeptQuery {
    pub fn stored_bytes(&self) -> usize {
        stored_bytes(self.record.as_str())
    }
}

/// What a row with this record or grade counts as.
pub fn stored_bytes(text: &str) -> usize {
    text.len() + ROW_OVERHEAD_BYTES
}

impl Store {
    pub async fn keep(&self, queries: &[Arc<KeptQuery>]) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        for KeptQuery { id, tenant, time, novelty, record } in queries.iter().map(Arc::as_ref) {
            // The tenant may have been removed, or have stopped keeping queries, since the request began.
            let write = query(
                "INSERT INTO requests SELECT $1, $2, $3, $4, $5 FROM tenants WHERE name = $2 AND keep_seconds > 0 \
                 ON CONFLICT (id) DO NOTHING",
            );
            let write = write.bind(id).bind(tenant).bind(time).bind(novelty).bind(record.as_str());
            write.execute(&mut *transaction).await?;
        }
        transaction.commit().await
    }

    pub async fn has_query(&self, id: &str) -> Result<bool> {
        Ok(query("SELECT id FROM requests WHERE id = $1").bind(id).fetch_optional(&self.0).await?.is_some())
    }

    pub async fn kept_record(&self, id: &str) -> Result<Option<String>> {
        query_scalar("SELECT record FROM requests WHERE id = $1").bind(id).fetch_optional(&self.0).await
    }

    pub async fn grade(&self, id: &str, tenant: &str, grade: &str) -> Result<()> {
        let write =
            query("INSERT INTO grades VALUES ($1, $2, $3, $4) ON CONFLICT (id) DO UPDATE SET time = $3, grade = $4");
        write.bind(id).bind(tenant).bind(now()).bind(grade).execute(&self.0).await.map(drop)
    }

    /// The tenants that have queries, including any that were removed while a query was on its way.
    pub async fn tenants_with_queries(&self) -> Result<Vec<String>> {
        query_scalar("SELECT DISTINCT tenant FROM requests").fetch_all(&self.0).await
    }

    /// Deletes what is past the tenant's retention period, as the database has it now. It `is_urgent` if the operator
    /// has just changed that.
    pub async fn expire(&self, tenant: &str, is_urgent: bool) -> Result<()> {
        let [queries, grades] = [
            "DELETE FROM requests WHERE tenant = $1 \
             AND time <= $2 - COALESCE((SELECT keep_seconds FROM tenants WHERE name = $1), 0)",
            "DELETE FROM grades WHERE tenant = $1 \
             AND time <= $2 - COALESCE((SELECT keep_seconds FROM tenants WHERE name = $1), 0)",
        ]
        .map(|statement| query(statement).bind(tenant).bind(now()));
        if queries.execute(&self.0).await?.rows_affected() > 0 {
            self.note_deletion(is_urgent).await?;
        }
        grades.execute(&self.0).await.map(drop)
    }

    /// What the tenant's queries take, and what its grades take. Neither database reads a long text for its length.
    pub async fn measure(&self, tenant: &str) -> Result<[usize; 2]> {
        let read = query_as(
            "SELECT (SELECT CAST(COALESCE(SUM(octet_length(record) + $2), 0) AS BIGINT) FROM requests WHERE tenant = $1), \
             (SELECT CAST(COALESCE(SUM(octet_length(grade) + $2), 0) AS BIGINT) FROM grades WHERE tenant = $1)",
        );
        let (queries, grades): (i64, i64) =
            read.bind(tenant).bind(ROW_OVERHEAD_BYTES as i64).fetch_one(&self.0).await?;
        Ok([queries as usize, grades as usize])
    }

    /// The next page after the id `after`, as (id, record, grade). An empty `tenant` stands for all.
    pub async fn graded(&self, tenant: &str, since: i64, after: &str) -> Result<Vec<(String, String, String)>> {
        let sizes = query_scalar(AssertSqlSafe(format!("SELECT CAST(octet_length(r.record) AS BIGINT) {GRADED}")));
        let sizes = sizes.bind(tenant).bind(since).bind(after).bind(PAGE_ROWS).fetch_all(&self.0).await?;
        let page = query_as(AssertSqlSafe(format!("SELECT r.id, r.record, g.grade {GRADED}")));
        page.bind(tenant).bind(since).bind(after).bind(rows_in_page(&sizes)).fetch_all(&self.0).await
    }

    /// The next page below `after` in novelty, as (novelty, id, record).
    pub async fn by_novelty(
        &self,
        tenant: &str,
        since: i64,
        (novelty, id): &(f64, String),
    ) -> Result<Vec<(f64, String, String)>> {
        let sizes = query_scalar(AssertSqlSafe(format!("SELECT CAST(octet_length(record) AS BIGINT) {BY_NOVELTY}")));
        let sizes = sizes.bind(tenant).bind(since).bind(novelty).bind(id).bind(PAGE_ROWS).fetch_all(&self.0).await?;
        let page = query_as(AssertSqlSafe(format!("SELECT novelty, id, record {BY_NOVELTY}")));
        page.bind(tenant).bind(since).bind(novelty).bind(id).bind(rows_in_page(&sizes)).fetch_all(&self.0).await
    }
}

fn rows_in_page(sizes: &[i64]) -> i64 {
    let mut rows = 0;
    let mut bytes = 0;
    for size in sizes {
        rows += 1;
        bytes += size;
        if bytes >= PAGE_BYTES {
            break;
        }
    }
    rows
}
