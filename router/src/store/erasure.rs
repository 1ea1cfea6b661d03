//! Erasing the traces of deleted text from SQLite's files. PostgreSQL's are its own vacuum's to clean.
//!
//! SQLite overwrites a row as it deletes it. But its log has earlier copies of pages, and a row that was once moved
//! between pages can leave a copy in their unused space, which only rewriting the file removes.

use super::{Result, Store, now};
use sqlx::{query, query_scalar};

/// Rewriting the file holds up other statements, so rows that expire all day long cause it once.
const SECONDS_BETWEEN_REWRITES: i64 = 86_400;

impl Store {
    /// Follows a deletion. Unless it `is_urgent`, the file is rewritten within a day.
    pub(super) async fn note_deletion(&self, is_urgent: bool) -> Result<()> {
        let due = if is_urgent { now() } else { now() + SECONDS_BETWEEN_REWRITES };
        let note = "INSERT INTO erasures SELECT $1 WHERE NOT EXISTS (SELECT due FROM erasures WHERE due <= $1) \
            ON CONFLICT (due) DO NOTHING";
        query(note).bind(due).execute(&self.0).await?;
        self.empty_log().await
    }

    pub async fn is_erasure_due(&self) -> Result<bool> {
        let due: Option<i64> =
            query_scalar("SELECT due FROM erasures WHERE due <= $1").bind(now()).fetch_optional(&self.0).await?;
        Ok(due.is_some())
    }

    pub async fn erase_traces(&self) -> Result<()> {
        if !self.has_replicas() {
            query("VACUUM").execute(&self.0).await?;
        }
        query("DELETE FROM erasures").execute(&self.0).await?;
        self.empty_log().await
    }

    async fn empty_log(&self) -> Result<()> {
        if !self.has_replicas() {
            query("PRAGMA wal_checkpoint(TRUNCATE)").execute(&self.0).await?;
        }
        Ok(())
    }
}
