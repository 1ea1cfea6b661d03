//! A collection from start to end: read the queries, make the calls, and write the log.

use super::{
    earlier::{earlier_records, write_log},
    journal::Journal,
    options::{CollectOptions, operator},
    paid_calls::PaidCalls,
    preflight::{announce, prepare},
    query::{Graders, PendingQuery},
    query_file::{QueryFile, read_queries},
    settle::calibrate_unanimous,
    suspicion::warn_if_nearly_all_wrong,
};
use crate::{figures::dollars, progress_bar};
use atlas_router_pool::Pool;
use atlas_router_profiler::{Error, Result, log::Grader};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use std::path::Path;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub queries: usize,
    pub outcomes: usize,
    /// Outcomes that a rerun would try again.
    pub missing: usize,
    /// Of this run, the judge's calls included.
    pub cost_usd: f64,
}

/// Adds to `out` the outcomes that it lacks.
pub async fn collect(pool: &Pool, file: &Path, out: &Path, options: &CollectOptions) -> Result<Summary> {
    let journal = Journal::open(out)?;
    let earlier = earlier_records(out)?;
    let QueryFile { mut queries, other_records } = read_queries(pool, file, earlier, options)?;
    prepare(pool, &mut queries, options).await?;
    announce(pool, &queries, &journal, options);

    let barred = queries.iter().filter(|query| query.record.may_use.is_some()).count();
    if barred > 0 {
        tracing::info!("{barred} queries go only to the models and tools in their `may_use`, the judge included");
    }

    let calls = PaidCalls::new(pool, journal, options.concurrency, operator(options.max_cost));
    let judge = options.judge.as_deref().map(|model| (&calls, model));
    let graders = Graders::new(Some(pool), judge);
    graders.prepare(&queries).await?;
    complete_all(&mut queries, &calls, &graders, options).await?;
    pool.cancel_background_calls().await;
    if let Some(judge) = &options.judge {
        calibrate_unanimous(&mut queries, judge);
    }
    warn_if_nearly_all_wrong(&queries);

    let summary = Summary {
        queries: queries.len(),
        outcomes: queries.iter().map(|query| query.record.outcomes.len() - query.ungraded()).sum(),
        missing: count_missing(&queries),
        cost_usd: calls.spent(),
    };
    let cause = why_missing(&queries, &calls, options);
    let answered = calls.ensure_some_answer();
    if queries.iter().any(|query| !query.record.outcomes.is_empty()) {
        write_log(out, &other_records, &queries)?;
        calls.journal.finish(&queries)?;
    }
    if summary.outcomes == 0 {
        let cause = if summary.missing > 0 { cause } else { "no pair can take these queries" };
        let cost = dollars(summary.cost_usd);
        return Err(Error::Refused(format!("no outcome was collected: {cause}. This run cost {cost}.")));
    }
    answered?;
    if summary.missing > 0 {
        tracing::warn!("{} outcomes are missing, since {cause}: another run goes on from here", summary.missing);
    }
    Ok(summary)
}

pub(crate) fn why_missing(queries: &[PendingQuery], calls: &PaidCalls, options: &CollectOptions) -> &'static str {
    if calls.is_out_of_money() {
        "the next call might pass --max-cost"
    } else if options.judge.is_none()
        && queries.iter().any(|query| query.grader != Grader::Tests && query.ungraded() > 0)
    {
        "open-ended replies, and tool calls that differ, cannot be compared, and need a --judge"
    } else {
        "calls or verdicts failed, or tests cannot run"
    }
}

pub(crate) async fn complete_all(
    queries: &mut [PendingQuery],
    calls: &PaidCalls<'_>,
    graders: &Graders<'_>,
    options: &CollectOptions,
) -> Result<()> {
    let bar = progress_bar("collecting", queries.len());
    let complete = async |query: &mut PendingQuery| {
        query.complete(calls, graders).await?;
        bar.inc(1);
        bar.set_message(format!("${:.4}", calls.spent()));
        Ok::<_, Error>(())
    };
    stream::iter(queries).map(Ok).try_for_each_concurrent(options.concurrency, complete).await?;
    bar.finish_and_clear();
    Ok(())
}

fn count_missing(queries: &[PendingQuery]) -> usize {
    queries.iter().map(|query| query.wanted.len() + query.ungraded()).sum()
}
