//! What a server says that it offers.

use serde::Deserialize;
use serde_json::Value;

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
