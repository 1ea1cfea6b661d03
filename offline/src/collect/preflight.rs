//! What comes before the first paid call: checking the models and tools, and saying what the run may cost.

use super::{budget::estimate, journal::Journal, options::CollectOptions, query::PendingQuery};
use atlas_router_core::{Failure, Pair};
use atlas_router_pool::Pool;
use atlas_router_profiler::{Error, Result};
use std::collections::BTreeSet;

/// A pair with a tool takes at least two turns.
const TURNS_WITH_TOOL: f64 = 2.0;

/// Finds what would stop the collection before anything is paid for.
pub(super) async fn prepare(pool: &Pool, queries: &mut [PendingQuery], options: &CollectOptions) -> Result<()> {
    let pairs: BTreeSet<Pair> = queries.iter().flat_map(|query| &query.wanted).cloned().collect();
    let tools: BTreeSet<&String> = pairs.iter().filter_map(|pair| pair.tool.as_ref()).collect();
    for &tool in &tools {
        if pool.spec().tools[tool].may_write() && !options.allow_writes {
            return Err(Error::Refused(format!(
                "the tool {tool} may write, and every model would run it: give --allow-writes to accept that"
            )));
        }
    }
    let models = pairs.iter().map(|pair| &pair.model);
    for model in models.chain(&options.judge) {
        pool.prepare_model(model).await.map_err(|failure| Error::Refused(format!("model {model}: {failure}")))?;
    }
    for tool in tools {
        let Err(failure) = prepare_tool(pool, tool).await else { continue };
        if !pool.spec().tools[tool].can_run() {
            return Err(Error::Refused(failure.reason));
        }
        tracing::warn!("the tool {tool} is left out: {failure}");
        for query in queries.iter_mut() {
            query.wanted.retain(|pair| pair.tool.as_ref() != Some(tool));
        }
    }
    Ok(())
}

/// Waits for all of a tool's MCP servers, since outcomes without some of them would misjudge it.
async fn prepare_tool(pool: &Pool, tool: &str) -> std::result::Result<(), Failure> {
    pool.prepare_tool(tool).await?;
    pool.catalog(tool).await.transpose()?;
    Ok(())
}

/// Logs the runs that the journal does not hold yet, and their estimated cost.
pub(super) fn announce(pool: &Pool, queries: &[PendingQuery], journal: &Journal) {
    let mut runs = 0;
    let mut cost = 0.0;
    for query in queries {
        for pair in &query.wanted {
            if journal.get(pair, &query.prompt).is_none() {
                let turns = if pair.tool.is_some() { TURNS_WITH_TOOL } else { 1.0 };
                runs += 1;
                cost += estimate(pool, &pair.model, &query.prompt) * turns;
            }
        }
    }
    let needs_judge = queries.iter().any(|query| query.grader.is_judged());
    let judging = if needs_judge { ", and the judge's calls" } else { "" };
    tracing::info!("{runs} runs to make, at an estimated cost of ${cost:.4}{judging}");
}
