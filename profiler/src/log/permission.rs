//! Whose a logged query is, and which models and tools it may be shown to.

use super::Record;
use atlas_router_core::Offer;

impl Record {
    pub fn allows(&self, offer: &Offer) -> bool {
        self.may_use.as_ref().is_none_or(|permission| permission.allows(offer))
    }

    pub fn allows_model(&self, model: &str) -> bool {
        self.may_use.as_ref().is_none_or(|permission| permission.allows_model(model))
    }

    /// Whether a server kept this query. It gives each one these three keys.
    pub fn is_kept_traffic(&self) -> bool {
        self.tenant.is_some() && self.id.is_some() && self.time.is_some()
    }
}
