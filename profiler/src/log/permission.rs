//! Which models and tools a logged query may be shown to.

use super::Record;
use atlas_router_core::Pair;
use serde::{Deserialize, Serialize};

/// In a list, this stands for every name.
const ALL: &str = "*";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permission {
    pub models: Vec<String>,
    pub tools: Vec<String>,
}

impl Permission {
    pub fn is_unlimited(&self) -> bool {
        lists(&self.models, ALL) && lists(&self.tools, ALL)
    }
}

fn lists(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| listed == ALL || listed == name)
}

impl Record {
    pub fn allows(&self, pair: &Pair) -> bool {
        let Some(Permission { models, tools }) = &self.may_use else { return true };
        lists(models, &pair.model) && pair.tool.as_ref().is_none_or(|tool| lists(tools, tool))
    }

    pub fn allows_model(&self, model: &str) -> bool {
        self.allows(&Pair::new(model, None))
    }

    /// Whether a server kept this query. It gives each one these three keys.
    pub fn is_kept_traffic(&self) -> bool {
        self.tenant.is_some() && self.id.is_some() && self.time.is_some()
    }
}
