//! Grading a log again from its replies, without calling the pairs.

use super::{
    grade::grader_for,
    journal::Journal,
    paid_calls::PaidCalls,
    query::{Graders, PendingQuery},
    run::write_records,
    settle::calibrate_unanimous,
    suspicion::warn_if_nearly_all_wrong,
};
use crate::progress_bar;
use atlas_router_pool::Pool;
use atlas_router_profiler::{
    Error, Result,
    log::{self, Grader, Record},
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use std::path::Path;

pub struct GradeOptions {
    /// For every query, in place of its own.
    pub grader: Option<Grader>,
    /// A model of the pool.
    pub judge: Option<String>,
    /// Dollars.
    pub max_cost: Option<f64>,
    /// Queries at a time.
    pub concurrency: usize,
}

#[derive(Debug, Serialize)]
pub struct Regraded {
    pub queries: usize,
    pub outcomes: usize,
    /// The outcomes that had their reply. The others are as they were.
    pub graded: usize,
    /// Outcomes that neither a judge nor a vote could grade, and which a rerun would try again.
    pub missing: usize,
    pub cost_usd: f64,
}

pub async fn regrade(pool: Option<&Pool>, file: &Path, out: &Path, options: &GradeOptions) -> Result<Regraded> {
    let mut queries = Vec::new();
    for (line, record) in log::records(file)? {
        queries.push(query_of(record, options).map_err(|cause| Error::line(file, line, cause))?);
    }
    let mut calls = None;
    if let Some((pool, model)) = pool.zip(options.judge.as_ref()) {
        pool.prepare_model(model).await.map_err(|failure| Error::Refused(format!("model {model}: {failure}")))?;
        calls = Some(PaidCalls::new(pool, Journal::open(out)?, options.concurrency, options.max_cost));
    }
    let judge = calls.as_ref().zip(options.judge.as_deref());
    let graders = Graders::new(pool, judge);
    graders.prepare(&queries).await?;

    let bar = progress_bar("grading", queries.len());
    let each = stream::iter(&mut queries).map(|query| query.regrade(&graders)).buffer_unordered(options.concurrency);
    let counts: Vec<usize> = each.inspect(|_| bar.inc(1)).try_collect().await?;
    bar.finish_and_clear();
    if let Some(pool) = pool {
        pool.cancel_tests().await;
    }
    if let Some(judge) = &options.judge {
        calibrate_unanimous(&mut queries, judge);
    }

    let outcomes = || queries.iter().flat_map(|query| &query.record.outcomes);
    let summary = Regraded {
        queries: queries.len(),
        outcomes: outcomes().count(),
        graded: counts.iter().sum(),
        missing: outcomes().filter(|outcome| outcome.correct.is_none() && outcome.kept_reply().is_some()).count(),
        cost_usd: calls.as_ref().map_or(0.0, PaidCalls::spent),
    };
    if summary.graded == 0 {
        return Err(Error::file(file, "no outcome has a `reply` to grade: `collect` keeps them"));
    }
    warn_if_nearly_all_wrong(&queries);
    write_records(out, queries.iter().map(|query| &query.record))?;
    if summary.missing > 0 {
        tracing::warn!(
            "{} outcomes lack a judge's verdict: another run with --judge goes on from here",
            summary.missing
        );
    } else if let Some(calls) = calls {
        calls.journal.remove()?;
    }
    Ok(summary)
}

fn query_of(mut record: Record, options: &GradeOptions) -> Result<PendingQuery, String> {
    let prompt = Record { outcomes: Vec::new(), ..record.clone() }.take_prompt()?;
    // Outcomes without their replies keep their grades, and so the query keeps its grader.
    let can_vote =
        options.grader == Some(Grader::Consensus) && record.outcomes.iter().any(|outcome| outcome.answer.is_some());
    if !can_vote && record.outcomes.iter().all(|outcome| outcome.kept_reply().is_none()) {
        return Ok(PendingQuery { grader: Grader::Exact, record, prompt, wanted: Vec::new() });
    }
    record.grader = options.grader.or(record.grader);
    let grader = grader_for(&record, None, options.judge.is_some())?;
    Ok(PendingQuery { record, prompt, grader, wanted: Vec::new() })
}
