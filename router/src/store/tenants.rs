//! Tenants and their keys.

use super::{Result, Store};
use crate::tenant::{Key, TenantSettings};
use sqlx::{query, query_as};
use std::collections::{BTreeMap, HashMap};

const SECONDS_PER_DAY: i64 = 86_400;

/// Settings with the text that they were read from.
pub struct StoredSettings {
    pub settings: TenantSettings,
    text: String,
}

impl Store {
    pub async fn tenants(&self) -> Result<BTreeMap<String, StoredSettings>> {
        let rows: Vec<(String, String)> = query_as("SELECT name, settings FROM tenants").fetch_all(&self.0).await?;
        let parse = |(name, text): (String, String)| {
            let settings = TenantSettings::from_stored(&text).map_err(sqlx::Error::decode)?;
            Ok((name, StoredSettings { settings, text }))
        };
        rows.into_iter().map(parse).collect()
    }

    /// Writes nothing, and says so, if another replica has changed the tenant since `old` was read.
    pub async fn replace_tenant(&self, name: &str, old: Option<&StoredSettings>, new: &TenantSettings) -> Result<bool> {
        let write = query(
            "INSERT INTO tenants VALUES ($1, $2, $3) ON CONFLICT (name) \
             DO UPDATE SET settings = $2, keep_seconds = $3 WHERE tenants.settings = $4",
        );
        let write = write
            .bind(name)
            .bind(serde_json::json!(new).to_string())
            .bind(i64::from(new.keep_queries_days) * SECONDS_PER_DAY);
        Ok(write.bind(old.map_or("", |old| &old.text)).execute(&self.0).await?.rows_affected() == 1)
    }

    pub async fn remove_tenant(&self, name: &str) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        for statement in [
            "DELETE FROM tenants WHERE name = $1",
            "UPDATE api_keys SET revoked = 1 WHERE tenant = $1",
            "DELETE FROM requests WHERE tenant = $1",
            "DELETE FROM grades WHERE tenant = $1",
            "DELETE FROM task_grades WHERE tenant = $1",
            "DELETE FROM tasks WHERE tenant = $1",
        ] {
            query(statement).bind(name).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        self.note_deletion(true).await
    }

    /// By hash.
    pub async fn keys(&self) -> Result<HashMap<String, Key>> {
        let rows: Vec<(String, String, String, i64)> =
            query_as("SELECT hash, id, tenant, revoked FROM api_keys").fetch_all(&self.0).await?;
        Ok(rows
            .into_iter()
            .map(|(hash, id, tenant, revoked)| (hash, Key { id, tenant: tenant.into(), revoked: revoked != 0 }))
            .collect())
    }

    pub async fn add_key(&self, hash: &str, id: &str, tenant: &str) -> Result<()> {
        query("INSERT INTO api_keys VALUES ($1, $2, $3, 0)")
            .bind(hash)
            .bind(id)
            .bind(tenant)
            .execute(&self.0)
            .await
            .map(drop)
    }

    pub async fn revoke_key(&self, hash: &str) -> Result<()> {
        query("UPDATE api_keys SET revoked = 1 WHERE hash = $1").bind(hash).execute(&self.0).await.map(drop)
    }
}
