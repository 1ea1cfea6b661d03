//! Whose a logged query is, and which models and tools it may be shown to.

use super::Record;
use atlas_router_core::Offer;

/// With its hyphens.
const UUID_BYTES: usize = 36;

impl Record {
    pub fn allows(&self, offer: &Offer) -> bool {
        self.may_use.as_ref().is_none_or(|permission| permission.allows(offer))
    }

    pub fn allows_model(&self, model: &str) -> bool {
        self.may_use.as_ref().is_none_or(|permission| permission.allows_model(model))
    }

    /// Whether a server kept this query. Its id is then a UUID, a dot and its tenant, as no other program's is.
    pub fn is_kept_traffic(&self) -> bool {
        let Some((id, tenant)) = self.id.as_ref().zip(self.tenant.as_ref()) else { return false };
        id.split_once('.').is_some_and(|(uuid, owner)| uuid.len() == UUID_BYTES && owner == tenant)
    }
}
