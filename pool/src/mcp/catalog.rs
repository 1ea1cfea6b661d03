//! The tools of several servers, each under a name that a model can call.

use super::{ServerListing, ToolListing, search::Index};
use crate::Embedder;
use atlas_router_core::{Function, Json, schema, text::shorten};
use serde_json::{Value, json};
use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

/// The longest name that OpenAI allows a function.
const MAX_NAME_BYTES: usize = 64;
/// Leaves most of a function's name for the tool's.
const MAX_SERVER_BYTES: usize = 24;
/// Kept free for the number that tells two like names apart.
const SUFFIX_BYTES: usize = 8;
/// A violation quotes a part of the schema, which may be long.
const MAX_ERROR_BYTES: usize = 300;

pub struct Entry {
    pub server: String,
    pub tool: ToolListing,
    /// Unique, and legal both as an OpenAI function and as a Python name.
    pub function: String,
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
        let mut entries = Vec::new();
        for server in &servers {
            for tool in &server.tools {
                let function = free_name(&server.name, &tool.name, &taken);
                taken.insert(function.clone());
                entries.push(Entry { server: server.name.clone(), tool: tool.clone(), function });
            }
        }
        Self { servers, entries, embedder, index: OnceLock::new() }
    }

    /// Positions in `entries`, best match first. Blocks while it embeds.
    pub fn search(&self, request: &str) -> Vec<usize> {
        let index = self.index.get_or_init(|| Index::new(&self.servers, self.embedder.clone()));
        index.rank(request)
    }
}

/// `server__tool`, with a number after it if that is taken.
fn free_name(server: &str, tool: &str, taken: &HashSet<String>) -> String {
    let legal = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    // A Python name cannot start with a digit.
    let lead = if server.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    let wanted = format!("{lead}{:.MAX_SERVER_BYTES$}__{}", legal(server), legal(tool));
    let mut name = format!("{wanted:.MAX_NAME_BYTES$}");
    let mut number = 1;
    while taken.contains(&name) {
        number += 1;
        name = format!("{wanted:.room$}_{number}", room = MAX_NAME_BYTES - SUFFIX_BYTES);
    }
    name
}

impl Entry {
    pub fn definition(&self) -> Function {
        let mut schema = self.tool.input_schema.as_object().cloned().unwrap_or_default();
        schema.entry("type").or_insert("object".into());
        schema.entry("properties").or_insert(json!({}));
        let description = self.tool.description.clone().unwrap_or_default();
        Function { name: self.function.clone(), description, parameters: Json::of(&schema) }
    }

    /// What the bounded check cannot settle is left for the server to enforce.
    pub(super) fn check(&self, arguments: &Value) -> Result<(), String> {
        let Err(violation) = schema::check(arguments, &self.tool.input_schema) else { return Ok(()) };
        let error = shorten(&violation.to_string(), MAX_ERROR_BYTES);
        let names = self.argument_names().join(", ");
        Err(format!("bad arguments: {error}. {} takes ({names})", self.function))
    }

    fn argument_names(&self) -> Vec<&str> {
        match self.tool.input_schema["properties"].as_object() {
            Some(properties) => properties.keys().map(String::as_str).collect(),
            None => Vec::new(),
        }
    }
}
