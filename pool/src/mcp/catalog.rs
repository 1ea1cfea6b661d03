//! The tools of several servers, each under a name that a model can call.

use super::search::{Embedder, Index};
use crate::tool::function;
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ServerListing {
    pub name: String,
    pub description: Option<String>,
    pub tools: Vec<ToolListing>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ToolListing {
    pub name: String,
    pub description: Option<String>,
    #[serde(default, rename = "inputSchema")]
    pub input_schema: Value,
    #[serde(skip)]
    pub read_only: bool,
}

pub struct Entry {
    pub server: String,
    pub tool: ToolListing,
    /// Unique, and legal both as an OpenAI function and as a Python name.
    pub function: String,
    validator: OnceLock<Option<jsonschema::Validator>>,
}

pub struct Catalog {
    pub servers: Vec<ServerListing>,
    pub entries: Vec<Entry>,
    embedder: Option<Arc<dyn Embedder>>,
    index: OnceLock<Index>,
}

impl Catalog {
    pub fn new(servers: Vec<ServerListing>, embedder: Option<Arc<dyn Embedder>>) -> Self {
        let mut taken = HashSet::new();
        let tools = servers.iter().flat_map(|server| server.tools.iter().map(move |tool| (server, tool)));
        let entries = tools.map(|(server, tool)| Entry {
            function: free_name(&server.name, &tool.name, &mut taken),
            server: server.name.clone(),
            tool: tool.clone(),
            validator: OnceLock::new(),
        });
        Self { entries: entries.collect(), servers, embedder, index: OnceLock::new() }
    }

    /// Positions in `entries`, best match first. Blocks while it embeds.
    pub fn search(&self, request: &str) -> Vec<usize> {
        self.index.get_or_init(|| Index::new(&self.servers, self.embedder.clone())).rank(request)
    }
}

fn free_name(server: &str, tool: &str, taken: &mut HashSet<String>) -> String {
    let legal = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let lead = if server.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    let wanted = format!("{lead}{:.24}__{}", legal(server), legal(tool));
    let mut name = format!("{wanted:.MAX_NAME_BYTES$}");
    for number in 2.. {
        if taken.insert(name.clone()) {
            break;
        }
        name = format!("{wanted:.room$}_{number}", room = MAX_NAME_BYTES - 8);
    }
    name
}

impl Entry {
    /// In the shape of OpenAI's `tools`.
    pub fn definition(&self) -> Value {
        let mut schema = self.tool.input_schema.as_object().cloned().unwrap_or_default();
        schema.entry("type").or_insert("object".into());
        schema.entry("properties").or_insert(json!({}));
        function(&self.function, self.tool.description.as_deref().unwrap_or_default(), schema.into())
    }

    /// A schema that does not compile is left for its server to enforce.
    pub(super) fn check(&self, arguments: &Value) -> Result<(), String> {
        let validator = self.validator.get_or_init(|| jsonschema::validator_for(&self.tool.input_schema).ok());
        let Some(error) = validator.as_ref().and_then(|validator| validator.validate(arguments).err()) else {
            return Ok(());
        };
        let names =
            self.tool.input_schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let error = atlas_router_core::text::shorten(&format!("{} {error}", error.instance_path()), 300);
        Err(format!(
            "bad arguments: {}. {} takes ({})",
            error.trim(),
            self.function,
            names.collect::<Vec<_>>().join(", ")
        ))
    }
}
