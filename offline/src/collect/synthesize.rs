//! Queries for a tool, written by a model that has read the tool's descriptions.

use super::judge::{asking, field};
use crate::progress_bar;
use atlas_router_core::{Pair, text::shorten};
use atlas_router_pool::{Meter, Pool, mcp::Entry};
use atlas_router_profiler::{Error, Result};
use serde_json::json;
use std::collections::HashSet;

const QUERIES_A_CALL: usize = 10;
const TOOLS_A_CALL: usize = 4;
const EARLIER_SHOWN: usize = 20;
const FRUITLESS_CALLS: usize = 5;
/// Two queries that share this much of their words are one.
const NEAR_DUPLICATE: f64 = 0.8;
const INSTRUCTIONS: &str = "Write `count` requests that a person might make of an assistant who has these tools. Each \
    must stand alone, with every value that it needs. Vary the subject, length, wording and difficulty, let some need \
    several tools, and repeat none of the `earlier` ones. Never name a tool. Reply with {\"queries\": [\"...\"]} alone.";

/// Up to `count` distinct queries, and what they cost.
pub async fn synthesize(pool: &Pool, tool: &str, model: &str, count: usize) -> Result<(Vec<String>, f64)> {
    let toolbox = pool.toolbox(tool).ok_or_else(|| Error::Refused(format!("the pool has no MCP tool named {tool}")))?;
    pool.prepare_model(model).await.map_err(|failure| Error::Refused(format!("model {model}: {failure}")))?;
    let catalog = toolbox.catalog().await.map_err(|failure| Error::Refused(format!("tool {tool}: {failure}")))?;
    let (mut kept, mut meter) = (Vec::<(String, HashSet<String>)>::new(), Meter::default());
    let (mut fruitless, mut cause) = (0, String::new());
    let bar = progress_bar("writing", count);
    for entries in catalog.entries.chunks(TOOLS_A_CALL).cycle() {
        if kept.len() >= count || fruitless == FRUITLESS_CALLS {
            break;
        }
        let tools: Vec<_> = entries.iter().map(|entry| entry.definition()["function"].take()).collect();
        let earlier: Vec<_> = kept.iter().rev().take(EARLIER_SHOWN).map(|(query, _)| shorten(query, 200)).collect();
        let prompt = asking(INSTRUCTIONS, json!({"count": QUERIES_A_CALL, "tools": tools, "earlier": earlier}));
        let reply =
            pool.run(&Pair::new(model, None), &prompt, &mut meter, None).await.map_err(|failure| failure.reason);
        let written = reply.and_then(|reply| {
            field::<Vec<String>>(&reply.text, "queries").ok_or("its reply is not the JSON asked for".into())
        });
        cause = written.as_ref().err().cloned().unwrap_or("it repeats itself or names the tools".into());
        fruitless += 1;
        for query in written.unwrap_or_default() {
            let own = words(&query);
            let repeats = |(_, other): &(String, HashSet<String>)| {
                own.intersection(other).count() as f64 >= NEAR_DUPLICATE * own.union(other).count() as f64
            };
            if kept.len() < count
                && !own.is_empty()
                && !catalog.entries.iter().any(|entry| names(&query, entry))
                && !kept.iter().any(repeats)
            {
                kept.push((query.trim().to_owned(), own));
                fruitless = 0;
            }
        }
        bar.set_position(kept.len() as u64);
    }
    match kept.len() {
        0 => return Err(Error::Refused(format!("model {model} wrote no queries: {cause}"))),
        written if written < count => tracing::warn!("model {model} wrote only {written} of {count} queries: {cause}"),
        _ => {}
    }
    Ok((kept.into_iter().map(|(query, _)| query).collect(), pool.spec().models[model].prices.cost(meter.usage)))
}

fn words(text: &str) -> HashSet<String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// A tool named by a plain word, such as `search`, is named only where the query calls it a tool.
fn names(query: &str, entry: &Entry) -> bool {
    let (query, name) = (query.to_lowercase(), entry.tool.name.to_lowercase());
    let plain = entry.tool.name.chars().all(|c| c.is_lowercase());
    query.contains(&if plain { format!("{name} tool") } else { name })
}
