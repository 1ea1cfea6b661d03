//! Queries for a tool, written by a model that has read the tool's descriptions.

use super::{
    earlier::{earlier_records, write_lines},
    judge::{asking, field},
};
use crate::{figures::dollars, progress_bar};
use atlas_router_core::{Json, Pair, Prompt, text::shorten};
use atlas_router_pool::{Caller, Meter, Pool, SoleCaller, mcp::Entry};
use atlas_router_profiler::{Error, Result, log::Record};
use std::{collections::HashSet, path::Path, sync::Arc};

/// A model that is asked for more starts to repeat itself.
const QUERIES_A_CALL: usize = 10;
/// Few enough that each gets some queries, and enough for queries that need several.
const TOOLS_A_CALL: usize = 4;
/// How many of the latest queries the model is shown, and how much of each.
const EARLIER_SHOWN: usize = 20;
const EARLIER_BYTES: usize = 200;
/// After this many calls in a row that add nothing, the model has run dry.
const FRUITLESS_CALLS: usize = 5;
/// Two queries that share this much of their words are one.
const NEAR_DUPLICATE: f64 = 0.8;
const INSTRUCTIONS: &str = "Write `count` requests that a person might make of an assistant who has these tools. Each \
    must stand alone, with every value that it needs. Vary the subject, length, wording and difficulty, let some need \
    several tools, and repeat none of the `earlier` ones. Never name a tool. Reply with {\"queries\": [\"...\"]} alone.";

/// Adds to `out` up to `count` queries that it does not have. Says how many that is, and what they cost.
pub async fn synthesize(pool: &Pool, tool: &str, model: &str, count: usize, out: &Path) -> Result<(usize, f64)> {
    let _lock = super::Journal::open(out)?;
    let mut records = earlier_records(out)?;
    let earlier = records.iter().filter_map(|record| record.query.as_deref());
    let kept = DistinctQueries { queries: Vec::new(), words: earlier.map(words).collect() };
    let (queries, cost) = write_queries(pool, tool, model, count, kept).await?;
    let added = queries.len();
    for query in queries {
        records.push(Record { query: Some(query), task: Some(tool.into()), ..Record::default() });
    }
    write_lines(out, records.iter().map(Record::to_line))?;
    Ok((added, cost))
}

async fn write_queries(
    pool: &Pool,
    tool: &str,
    model: &str,
    count: usize,
    mut kept: DistinctQueries,
) -> Result<(Vec<String>, f64)> {
    let catalog =
        pool.catalog(tool).await.ok_or_else(|| Error::Refused(format!("the pool has no MCP tool named {tool}")))?;
    let catalog = catalog.map_err(|failure| Error::Refused(format!("tool {tool}: {failure}")))?;
    pool.prepare_model(model).await.map_err(|failure| Error::Refused(format!("model {model}: {failure}")))?;
    let pair = Pair::new(model, None);
    let sole = Arc::new(SoleCaller::default());
    let caller: Arc<dyn Caller> = sole.clone();
    let mut meter = Meter::default();
    let mut fruitless_calls = 0;
    let mut cause = String::new();
    let bar = progress_bar("writing", count);
    for entries in catalog.entries.chunks(TOOLS_A_CALL).cycle() {
        if kept.queries.len() >= count || fruitless_calls == FRUITLESS_CALLS {
            break;
        }
        fruitless_calls += 1;
        let reply = pool.run(&pair, &request(entries, &kept.queries), &caller, &mut meter, None).await;
        let written: Vec<String> = match reply.map(|reply| field(&reply.text, "queries")) {
            Ok(Some(written)) => written,
            Ok(None) => {
                cause = "its reply is not the JSON asked for".into();
                continue;
            }
            Err(failure) => {
                cause = failure.reason;
                continue;
            }
        };
        cause = "it repeats itself or names the tools".into();
        for query in written {
            let names_a_tool = catalog.entries.iter().any(|entry| names(&query, entry));
            if kept.queries.len() < count && !names_a_tool && kept.add_if_new(&query) {
                fruitless_calls = 0;
            }
        }
        bar.set_position(kept.queries.len() as u64);
    }
    pool.cancel_background_calls().await;
    let cost = sole.spent_usd();
    match kept.queries.len() {
        0 => return Err(Error::Refused(format!("model {model} wrote no queries, for {}: {cause}", dollars(cost)))),
        written if written < count => tracing::warn!("model {model} wrote only {written} of {count} queries: {cause}"),
        _ => {}
    }
    Ok((kept.queries, cost))
}

fn request(entries: &[Entry], earlier: &[String]) -> Prompt {
    let tools: Vec<_> = entries.iter().map(Entry::definition).collect();
    let latest: Vec<_> = earlier.iter().rev().take(EARLIER_SHOWN).map(|query| shorten(query, EARLIER_BYTES)).collect();
    asking(
        INSTRUCTIONS,
        [("count", Json::of(&QUERIES_A_CALL)), ("tools", Json::of(&tools)), ("earlier", Json::of(&latest))],
    )
}

struct DistinctQueries {
    /// Those of this run.
    queries: Vec<String>,
    /// Of each query, and of those that the file already has.
    words: Vec<HashSet<String>>,
}

impl DistinctQueries {
    fn add_if_new(&mut self, query: &str) -> bool {
        let own = words(query);
        let repeats =
            |other| own.intersection(other).count() as f64 >= NEAR_DUPLICATE * own.union(other).count() as f64;
        if own.is_empty() || self.words.iter().any(repeats) {
            return false;
        }
        self.queries.push(query.trim().to_owned());
        self.words.push(own);
        true
    }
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
