//! What comes before the first paid call: checking the models and tools, and saying what the run may cost.

use super::{estimate::Work, journal::Journal, options::CollectOptions, query::PendingQuery};
use atlas_router_core::{Failure, Pair};
use atlas_router_pool::Pool;
use atlas_router_profiler::{Error, Result};
use std::collections::BTreeSet;

/// Finds what would stop the collection before anything is paid for.
pub(crate) async fn prepare(pool: &Pool, queries: &mut [PendingQuery], options: &CollectOptions) -> Result<()> {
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
pub(super) fn announce(pool: &Pool, queries: &[PendingQuery], journal: &Journal, options: &CollectOptions) {
    let work: Vec<Work> =
        queries.iter().map(|query| Work::of(pool, query, journal, options.judge.as_deref())).collect();
    let runs: usize = work.iter().map(|work| work.runs).sum();
    let cost: f64 = work.iter().map(Work::usd).sum();
    let judge_usd: f64 = work.iter().map(|work| work.judge_usd).sum();
    let judging = if judge_usd > 0.0 { format!(", of which ${judge_usd:.4} is the judge's") } else { String::new() };
    tracing::info!("{runs} runs to make, at an estimated cost of ${cost:.4}{judging}");
}
