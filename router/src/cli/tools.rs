//! `tools search`.

use super::{Output, collect::open_pool, inputs::count, output::table};
use anyhow::{Context, anyhow};
use atlas_router_core::text::shorten;
use atlas_router_offline::ToolEmbedder;
use atlas_router_pool::{
    mcp::{Catalog, ServerListing},
    read_text,
};
use serde_json::json;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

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
        let servers = match (pool, catalog.unwrap_or_default()) {
            (Some(pool), _) => offered(&pool).await?,
            (None, file) => listed(&file).with_context(|| file.display().to_string())?,
        };
        let catalog = Catalog::new(servers, Some(Arc::new(ToolEmbedder::default())));
        anyhow::ensure!(!catalog.entries.is_empty(), "there are no MCP tools to search");
        let ranked = tokio::task::block_in_place(|| catalog.search(&text));
        let best = || ranked.iter().take(limit).map(|at| &catalog.entries[*at]);
        let result: Vec<_> = best().map(|entry| json!({"server": entry.server, "name": entry.tool.name})).collect();
        let rows = best().map(|entry| {
            let summary =
                entry.tool.description.as_deref().and_then(|text| text.trim().lines().next()).unwrap_or_default();
            [entry.server.clone(), entry.tool.name.clone(), shorten(summary, 70)]
        });
        out.show(&result, || table(["server", "tool", "description"], rows))
    }
}

fn listed(file: &Path) -> anyhow::Result<Vec<ServerListing>> {
    Ok(serde_json::Deserializer::from_str(&read_text(file)?).into_iter().collect::<Result<_, _>>()?)
}

async fn offered(file: &Path) -> anyhow::Result<Vec<ServerListing>> {
    let (pool, mut servers, mut failure) = (open_pool(file)?, BTreeMap::new(), None);
    for (name, toolbox) in pool.spec().tools.keys().filter_map(|name| Some((name, pool.toolbox(name)?))) {
        match toolbox.catalog().await {
            Ok(catalog) => servers.extend(catalog.servers.iter().map(|server| (server.name.clone(), server.clone()))),
            Err(cause) => {
                tracing::warn!("the tool {name} is left out: {cause}");
                failure = Some(anyhow!("none of the pool's MCP tools can be listed"));
            }
        }
    }
    failure.filter(|_| servers.is_empty()).map_or(Ok(servers.into_values().collect()), Err)
}
