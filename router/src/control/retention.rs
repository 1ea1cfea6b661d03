//! Query text stays in the database only as long as its tenant allows, and tasks for a limited time too.

use super::{Control, in_time};
use crate::refusal::Result;
use atlas_router_profiler::Profile;
use std::collections::BTreeSet;

impl Control {
    pub(super) async fn expire(&self) -> Result<()> {
        let mut names = BTreeSet::from_iter(in_time(self.store.tenants_with_queries()).await?);
        names.extend(self.service.tenants.load().accounts.keys().cloned());
        for name in names {
            in_time(self.store.expire(&name, false)).await?;
            in_time(self.store.expire_tasks(&name)).await?;
            self.measure(&name).await?;
        }
        self.erase_if_due().await
    }

    /// For a tenant whose retention period has just been changed.
    pub(super) async fn expire_tenant(&self, name: &str) -> Result<()> {
        in_time(self.store.expire(name, true)).await?;
        self.measure(name).await?;
        self.erase_if_due().await
    }

    async fn measure(&self, name: &str) -> Result<()> {
        let [queries, grades] = in_time(self.store.measure(name)).await?;
        if let Some(account) = self.service.tenants.load().accounts.get(name) {
            account.queries_stored.set_measured(queries);
            account.grades_stored.set_measured(grades);
        }
        Ok(())
    }

    pub(super) async fn erase_if_due(&self) -> Result<()> {
        if !in_time(self.store.is_erasure_due()).await? {
            return Ok(());
        }
        for version in in_time(self.store.versions()).await? {
            self.erase_text_from_profile(version).await?;
        }
        // This takes as long as the file is large. A disk that has no room for it must not stop the server.
        if let Err(error) = self.store.erase_traces().await {
            tracing::error!("the traces of deleted queries are not erased yet, and it will be tried again: {error}");
        }
        Ok(())
    }

    /// Earlier releases put the starts of queries into profiles. One that cannot be read is left as it is.
    async fn erase_text_from_profile(&self, version: i64) -> Result<()> {
        let Some((stored, _)) = in_time(self.store.profile(version)).await? else { return Ok(()) };
        match Profile::without_text(&stored) {
            Ok(Some(clean)) => in_time(self.store.rewrite_profile(version, &clean)).await,
            _ => Ok(()),
        }
    }
}
