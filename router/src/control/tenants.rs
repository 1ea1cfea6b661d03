//! Changes to tenants. Each is in the database, and in force on this replica, before it is acknowledged.

use super::{Control, in_time};
use crate::{
    refusal::{Cause, Result, require},
    tenant::{DEFAULT, TenantSettings, Tenants, check_name, hash_key},
};
use atlas_router_core::{Permission, text::shorten};
use std::sync::Arc;

/// Enough that two keys of a tenant never share an id.
const KEY_ID_BYTES: usize = 6;
/// As many random bits as its hash has.
const KEY_BYTES: usize = 32;
/// Of a name that an error quotes.
const QUOTED_BYTES: usize = 80;

impl Control {
    /// As the database has them now or, while it is down, as it last did.
    pub async fn tenants(&self) -> Arc<Tenants> {
        self.sync().await.ok();
        self.service.tenants.load_full()
    }

    pub async fn set_tenant(
        &self,
        name: &str,
        change: impl Fn(&mut TenantSettings) -> Result<()>,
    ) -> Result<Arc<Tenants>> {
        check_name(name)?;
        loop {
            let old = in_time(self.store.tenants()).await?.remove(name);
            let before = old.as_ref().map_or_else(|| TenantSettings::for_new(name), |old| old.settings.clone());
            let mut settings = before.clone();
            change(&mut settings)?;
            settings.check()?;
            self.check_new_names(&before.may_use, &settings.may_use)?;
            if in_time(self.store.replace_tenant(name, old.as_ref(), &settings)).await? {
                let tenants = self.refreshed().await?;
                if settings.keep_queries_days != before.keep_queries_days {
                    in_time(self.write_kept()).await?;
                    self.expire_tenant(name).await?;
                }
                return Ok(tenants);
            }
        }
    }

    pub async fn remove_tenant(&self, name: &str) -> Result<()> {
        require(name != DEFAULT, "the tenant `default` cannot be removed")?;
        self.refreshed().await?.get(name)?;
        in_time(self.write_kept()).await?;
        in_time(self.store.remove_tenant(name)).await?;
        self.erase_if_due().await?;
        self.sync().await
    }

    /// The key's id, and the key.
    pub async fn create_key(&self, tenant: &str) -> Result<(String, String)> {
        self.refreshed().await?.get(tenant)?;
        let id = hex::encode(rand::random::<[u8; KEY_ID_BYTES]>());
        let key = format!("atlas-{}", hex::encode(rand::random::<[u8; KEY_BYTES]>()));
        in_time(self.store.add_key(&hash_key(&key), &id, tenant)).await?;
        self.sync().await.map(|()| (id, key))
    }

    pub async fn revoke_key(&self, tenant: &str, id: &str) -> Result<()> {
        let tenants = self.refreshed().await?;
        let found = tenants.keys.iter().find(|(_, key)| *key.tenant == *tenant && key.id == id);
        let (hash, _) = found.ok_or_else(|| Cause::NotFound.because("the tenant has no key with this `id`"))?;
        in_time(self.store.revoke_key(hash)).await?;
        self.sync().await
    }

    pub(super) async fn refreshed(&self) -> Result<Arc<Tenants>> {
        self.sync().await.map(|()| self.service.tenants.load_full())
    }

    /// A misspelt name would quietly take a model or a tool away from the tenant.
    fn check_new_names(&self, before: &Permission, after: &Permission) -> Result<()> {
        let deployment = self.service.current()?;
        let Ok(engine) = deployment.engine() else { return Ok(()) };
        let pairs = [engine.profile.pair_names(), deployment.pool.spec().pairs()].concat();
        let mut models = after.models.iter().filter(|name| !Permission::is_model_wildcard(name));
        let model = models.find(|name| !before.models.contains(name) && pairs.iter().all(|pair| pair.model != **name));
        let mut tools = after.tools.iter().filter(|name| !Permission::is_tool_wildcard(name));
        let tool = tools
            .find(|name| !before.tools.contains(name) && pairs.iter().all(|pair| pair.tool.as_ref() != Some(name)));
        match model.map(|name| ("model", name)).or(tool.map(|name| ("tool", name))) {
            Some((kind, name)) => {
                Err(Cause::Invalid.because(format!("the pool has no {kind} {:?}", shorten(name, QUOTED_BYTES))))
            }
            None => Ok(()),
        }
    }
}
