//! Making an outcome log: every pair on every query, graded.

mod budget;
mod grade;
mod journal;
mod judge;
mod paid_calls;
mod query;
mod synthesize;

pub use synthesize::synthesize;

use crate::{figures::dollars, progress_bar};
use atlas_router_core::{Pair, Prompt};
use atlas_router_pool::Pool;
use atlas_router_profiler::{
    Error, Result,
    log::{self, Grader, Record},
    write_atomically,
};
use budget::estimate;
use futures::{StreamExt, TryStreamExt, stream};
use journal::Journal;
use paid_calls::PaidCalls;
use query::Query;
use serde::Serialize;
use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

pub struct Options {
    pub concurrency: usize,
    pub max_cost: Option<f64>,
    pub allow_writes: bool,
    pub grader: Option<Grader>,
    pub judge: Option<String>,
    pub max_output_tokens: Option<u32>,
}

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
pub async fn collect(pool: &Pool, file: &Path, out: &Path, options: &Options) -> Result<Summary> {
    let earlier = if out.is_file() { log::records(out)? } else { Vec::new() };
    let (mut queries, others) = read_queries(pool, file, earlier.into_iter().map(|(_, record)| record), options)?;
    prepare(pool, &mut queries, options).await?;
    let calls = PaidCalls::new(pool, Journal::open(out)?, options.concurrency, options.max_cost);
    announce(pool, &queries, &calls.journal);

    let (bar, wanted) = (progress_bar("collecting", queries.len()), missing(&queries));
    let complete = async |query: &mut Query| {
        query.complete(&calls, options.judge.as_deref()).await?;
        bar.inc(1);
        bar.set_message(format!("${:.4}", calls.spent()));
        Ok::<_, Error>(())
    };
    stream::iter(&mut queries).map(Ok).try_for_each_concurrent(options.concurrency, complete).await?;
    bar.finish_and_clear();
    pool.cancel_tests().await;

    let outcomes = queries.iter().map(|query| query.record.outcomes.len()).sum();
    let summary = Summary { queries: queries.len(), outcomes, missing: missing(&queries), cost_usd: calls.spent() };
    let cause =
        if calls.is_out_of_money() { "the next call might pass --max-cost" } else { "calls or verdicts failed" };
    if outcomes == 0 && wanted > 0 {
        return Err(Error::Refused(format!(
            "no outcome was collected: {cause}. This run cost {}.",
            dollars(summary.cost_usd)
        )));
    }
    write_records(out, others.iter().chain(queries.iter().map(|query| &query.record)))?;
    match summary.missing {
        0 => calls.journal.remove()?,
        missing => tracing::warn!("{missing} outcomes are missing, since {cause}: another run goes on from here"),
    }
    Ok(summary)
}

pub fn write_records<'a>(out: &Path, records: impl IntoIterator<Item = &'a Record>) -> Result<()> {
    write_atomically(out, |file| {
        records.into_iter().try_for_each(|record| writeln!(file, "{}", serde_json::to_string(record)?))
    })
}

fn missing(queries: &[Query]) -> usize {
    queries.iter().map(|query| query.wanted.len()).sum()
}

/// The distinct queries, each with its earlier outcomes, and the earlier records of other queries.
fn read_queries(
    pool: &Pool,
    file: &Path,
    earlier: impl Iterator<Item = Record>,
    options: &Options,
) -> Result<(Vec<Query>, Vec<Record>)> {
    let mut earlier: Vec<Option<Record>> = earlier.map(Some).collect();
    let positions: HashMap<_, _> =
        earlier.iter().flatten().enumerate().map(|(at, record)| (record.identity(), at)).collect();
    let (pairs, mut queries, mut seen) = (pool.spec().pairs(), Vec::<Query>::new(), HashMap::new());
    let (mut repeats, mut changed) = (0, 0);
    for (line, mut record) in log::records(file)? {
        let fail = |cause: String| Error::line(file, line, cause);
        let mut prompt = record.clone().take_prompt().map_err(fail)?;
        prompt.parameters.max_output_tokens = options.max_output_tokens;
        let grader = grade::grader_for(&record, options.grader, options.judge.is_some()).map_err(fail)?;
        (record.grader, record.outcomes) = (Some(grader), Vec::new());
        record.rubric.take_if(|checks| checks.is_empty());
        let graded_alike = |other: &Record| {
            (&other.reference, &other.claims) == (&record.reference, &record.claims)
                && other.grader.is_none_or(|own| own == grader)
        };
        let identity = record.identity();
        if let Some(&(first_line, at)) = seen.get(&identity) {
            let first: &Query = &queries[at];
            if !graded_alike(&first.record) {
                return Err(fail(format!("line {first_line} has the same query, and grades it differently")));
            }
            repeats += 1;
            continue;
        }
        match positions.get(&identity).and_then(|at| earlier[*at].take()) {
            Some(old) if graded_alike(&old) => {
                (record.outcomes, record.rubric) = (old.outcomes, old.rubric.or(record.rubric))
            }
            Some(_) => changed += 1,
            None => {}
        }
        record.outcomes.retain(|outcome| outcome.correct.is_some());
        let wanted = pairs
            .iter()
            .filter(|pair| can_take(pool, pair, &prompt) && record.outcomes.iter().all(|old| old.pair() != **pair));
        seen.insert(identity, (line, queries.len()));
        queries.push(Query { wanted: wanted.cloned().collect(), record, prompt, grader });
    }
    if queries.is_empty() {
        return Err(Error::file(file, "it has no queries"));
    }
    if repeats > 0 {
        tracing::warn!("{repeats} lines repeat an earlier query, which is run once");
    }
    if changed > 0 {
        tracing::warn!("{changed} queries have a new reference or grader, and are run again");
    }
    Ok((queries, earlier.into_iter().flatten().collect()))
}

fn can_take(pool: &Pool, pair: &Pair, prompt: &Prompt) -> bool {
    !prompt.has_image() || pool.spec().models[&pair.model].abilities.vision
}

/// Finds what would stop the collection before anything is paid for.
async fn prepare(pool: &Pool, queries: &mut [Query], options: &Options) -> Result<()> {
    let pairs: BTreeSet<Pair> = queries.iter().flat_map(|query| &query.wanted).cloned().collect();
    let tools: BTreeSet<&String> = pairs.iter().filter_map(|pair| pair.tool.as_ref()).collect();
    if let Some(tool) = tools.iter().find(|tool| pool.spec().tools[**tool].may_write() && !options.allow_writes) {
        return Err(Error::Refused(format!(
            "the tool {tool} may write, and every model would run it: give --allow-writes to accept that"
        )));
    }
    for model in pairs.iter().map(|pair| &pair.model).chain(&options.judge) {
        pool.prepare_model(model).await.map_err(|failure| Error::Refused(format!("model {model}: {failure}")))?;
    }
    for tool in tools {
        match pool.prepare_tool(tool).await {
            Err(failure) if !pool.spec().tools[tool].can_run() => {
                return Err(Error::Refused(failure.reason));
            }
            Err(failure) => {
                tracing::warn!("the tool {tool} is left out: {failure}");
                queries.iter_mut().for_each(|query| query.wanted.retain(|pair| pair.tool.as_ref() != Some(tool)));
            }
            Ok(()) => {}
        }
    }
    Ok(())
}

fn announce(pool: &Pool, queries: &[Query], journal: &Journal) {
    let runs = queries.iter().flat_map(|query| query.wanted.iter().map(move |pair| (pair, &query.prompt)));
    let unpaid = runs.filter(|(pair, prompt)| journal.get(pair, prompt).is_none());
    // A pair with a tool takes at least two turns.
    let costs: Vec<f64> = unpaid
        .map(|(pair, prompt)| estimate(pool, &pair.model, prompt) * if pair.tool.is_some() { 2.0 } else { 1.0 })
        .collect();
    let judging = if queries.iter().any(|query| query.grader.is_judged()) { ", and the judge's calls" } else { "" };
    tracing::info!(
        "{} runs to make, at an estimated cost of ${:.4}{judging}",
        costs.len(),
        costs.iter().sum::<f64>() + 0.0
    );
}
