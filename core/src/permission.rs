//! Which models and tools a tenant's query may be shown to.

use crate::Offer;
use serde::{Deserialize, Serialize};

/// In a list of models or tools, it stands for all.
const ALL: &str = "*";
/// In a list of tools, it stands for all but `documents` and MCP tools.
const PUBLIC_TOOLS: &str = "@public";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permission {
    pub models: Vec<String>,
    pub tools: Vec<String>,
}

impl Permission {
    pub fn unlimited() -> Self {
        Self { models: vec![ALL.into()], tools: vec![ALL.into()] }
    }

    /// Every model, and the tools that reach nothing of the operator's own.
    pub fn public() -> Self {
        Self { tools: vec![PUBLIC_TOOLS.into()], ..Self::unlimited() }
    }

    /// Whether an entry of `models` stands for several.
    pub fn is_model_wildcard(name: &str) -> bool {
        name == ALL
    }

    pub fn is_tool_wildcard(name: &str) -> bool {
        [ALL, PUBLIC_TOOLS].contains(&name)
    }

    pub fn is_unlimited(&self) -> bool {
        lists(&self.models, ALL) && lists(&self.tools, ALL)
    }

    pub fn allows_model(&self, model: &str) -> bool {
        lists(&self.models, model)
    }

    /// Whether it allows the pair, and any other model that the pair's tool would show the query to.
    pub fn allows(&self, offer: &Offer) -> bool {
        let allows_tool =
            |tool: &str| lists(&self.tools, tool) || (!offer.is_private && lists(&self.tools, PUBLIC_TOOLS));
        self.allows_model(&offer.pair.model)
            && offer.pair.tool.as_deref().is_none_or(allows_tool)
            && offer.helper.as_ref().is_none_or(|model| self.allows_model(model))
    }
}

fn lists(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| listed == ALL || listed == name)
}
