//! Published profiles. Versions count up from 1, and 0 stands for none.

use super::{Result, Store, now};
use sqlx::{query, query_as, query_scalar};

impl Store {
    pub async fn live_version(&self) -> Result<i64> {
        query_scalar("SELECT version FROM live_profile").fetch_one(&self.0).await
    }

    pub async fn set_live_version(&self, version: i64) -> Result<()> {
        query("UPDATE live_profile SET version = $1").bind(version).execute(&self.0).await.map(drop)
    }

    /// The file, and the version that was live when it was published.
    pub async fn profile(&self, version: i64) -> Result<Option<(Vec<u8>, i64)>> {
        query_as("SELECT body, previous FROM profiles WHERE version = $1").bind(version).fetch_optional(&self.0).await
    }

    pub async fn versions(&self) -> Result<Vec<i64>> {
        query_scalar("SELECT version FROM profiles").fetch_all(&self.0).await
    }

    pub async fn rewrite_profile(&self, version: i64, body: &[u8]) -> Result<()> {
        let write = query("UPDATE profiles SET body = $2 WHERE version = $1");
        write.bind(version).bind(body).execute(&self.0).await.map(drop)
    }

    /// Stores a new version and makes it the live one.
    pub async fn publish(&self, body: &[u8]) -> Result<i64> {
        let mut transaction = self.0.begin().await?;
        // The lock on this row puts publishers in a line.
        let previous = query_scalar("UPDATE live_profile SET version = version RETURNING version");
        let previous: i64 = previous.fetch_one(&mut *transaction).await?;
        let next = query_scalar("SELECT COALESCE(MAX(version), 0) + 1 FROM profiles");
        let version: i64 = next.fetch_one(&mut *transaction).await?;
        let write = query("INSERT INTO profiles VALUES ($1, $2, $3, $4)").bind(version).bind(previous).bind(now());
        write.bind(body).execute(&mut *transaction).await?;
        query("UPDATE live_profile SET version = $1").bind(version).execute(&mut *transaction).await?;
        transaction.commit().await.map(|()| version)
    }
}
