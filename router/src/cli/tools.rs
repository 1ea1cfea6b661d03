//! `tools search`.

use super::{Output, collect::open_pool, inputs::count, output::table};
use anyhow::Context;
use atlas_router_core::text::shorten;
use atlas_router_offline::ToolEmbedder;
use atlas_router_pool::{
    mcp::{Catalog, Entry, ServerListing},
    read_text,
};
use serde_json::json;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

/// Keeps each tool to one line of a terminal.
const DESCRIPTION_BYTES: usize = 70;

#[derive(clap::Subcommand)]
pub enum Tools {
    /// Rank MCP tools for a text
    Search {
        /// What a user asks for
        text: String,
        /// Search the tools that this pool offers
        #[arg(long, value_name = "FILE", required_unless_present = "catalog")]
        pool: Option<PathBuf>,
        /// Search these servers: JSON Lines, each with a name, a description and tools
        #[arg(long, value_name = "FILE", conflicts_with = "pool")]
        catalog: Option<PathBuf>,
        /// How many to show
        #[arg(long, value_name = "K", default_value = "10", value_parser = count)]
        limit: usize,
    },
}

impl Tools {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let Self::Search { text, pool, catalog, limit } = self;
        anyhow::ensure!(!text.trim().is_empty(), "the text to search for is empty");
        let servers = if let Some(pool) = pool {
            servers_of_pool(&pool).await?
        } else {
            let file = catalog.unwrap_or_default();
            servers_in_file(&file).with_context(|| file.display().to_string())?
        };
        let catalog = Catalog::new(servers, Some(Arc::new(ToolEmbedder::default())));
        anyhow::ensure!(!catalog.entries.is_empty(), "there are no MCP tools to search");
        let ranked = tokio::task::block_in_place(|| catalog.search(&text));
        let best: Vec<&Entry> = ranked.iter().take(limit).map(|at| &catalog.entries[*at]).collect();
        let result: Vec<_> =
            best.iter().map(|entry| json!({"server": entry.server, "name": entry.tool.name})).collect();
        out.show(&result, || tools_in_words(&best))
    }
}

fn tools_in_words(entries: &[&Entry]) -> String {
    let mut rows = Vec::new();
    for entry in entries {
        let description = entry.tool.description.as_deref().unwrap_or_default();
        let first_line = description.trim().lines().next().unwrap_or_default();
        rows.push([entry.server.clone(), entry.tool.name.clone(), shorten(first_line, DESCRIPTION_BYTES)]);
    }
    table(["server", "tool", "description"], rows)
}

fn servers_in_file(file: &Path) -> anyhow::Result<Vec<ServerListing>> {
    let text = read_text(file)?;
    let mut servers = Vec::new();
    for server in serde_json::Deserializer::from_str(&text).into_iter() {
        servers.push(server?);
    }
    Ok(servers)
}

/// A server that several of the pool's tools use is listed once.
async fn servers_of_pool(file: &Path) -> anyhow::Result<Vec<ServerListing>> {
    let pool = open_pool(file)?;
    let mut servers = BTreeMap::new();
    let mut any_failed = false;
    for name in pool.spec().tools.keys() {
        let Some(catalog) = pool.catalog(name).await else { continue };
        match catalog {
            Ok(catalog) => {
                for server in &catalog.servers {
                    servers.insert(server.name.clone(), server.clone());
                }
            }
            Err(cause) => {
                tracing::warn!("the tool {name} is left out: {cause}");
                any_failed = true;
            }
        }
    }
    if any_failed && servers.is_empty() {
        anyhow::bail!("none of the pool's MCP tools can be listed");
    }
    Ok(servers.into_values().collect())
}
