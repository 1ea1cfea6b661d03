//! Reading the queries to collect, and matching them with the records that the log already has.

use super::{earlier::EarlierRecords, options::CollectOptions, query::PendingQuery};
use atlas_router_core::{Offer, Pair, PromptSize};
use atlas_router_pool::Pool;
use atlas_router_profiler::{
    Error, Result,
    log::{self, Record},
};
use std::{collections::HashMap, path::Path};

pub(crate) const ACTS_AGAIN: &str =
    "their provider's tools may write, once for each model: --allow-writes accepts that";

pub(crate) struct QueryFile {
    /// The distinct queries, each with its earlier outcomes.
    pub queries: Vec<PendingQuery>,
    /// The log's records of queries that the file does not have.
    pub other_records: Vec<Record>,
}

/// Where a query first appeared.
struct FirstSeen {
    line: u64,
    /// Among the distinct queries.
    position: usize,
}

pub(super) fn read_queries(
    pool: &Pool,
    file: &Path,
    earlier: Vec<Record>,
    options: &CollectOptions,
) -> Result<QueryFile> {
    let mut queries: Vec<PendingQuery> = Vec::new();
    let mut seen: HashMap<String, FirstSeen> = HashMap::new();
    let mut repeats = 0;
    for (line, record) in log::records(file)? {
        let query = pending_query(record, options).map_err(|cause| Error::line(file, line, cause))?;
        let identity = query.record.identity();
        if let Some(first) = seen.get(&identity) {
            if !query.is_graded_like(&queries[first.position].record) {
                let cause = format!("line {} has the same query, and grades it differently", first.line);
                return Err(Error::line(file, line, cause));
            }
            repeats += 1;
            continue;
        }
        seen.insert(identity, FirstSeen { line, position: queries.len() });
        queries.push(query);
    }
    if queries.is_empty() {
        return Err(Error::file(file, "it has no queries"));
    }
    if repeats > 0 {
        tracing::warn!("{repeats} lines repeat an earlier query, which is run once");
    }
    Ok(QueryFile::new(pool, queries, earlier, options))
}

impl QueryFile {
    /// Gives distinct queries their earlier outcomes, and the pairs that they still want.
    pub fn new(pool: &Pool, mut queries: Vec<PendingQuery>, earlier: Vec<Record>, options: &CollectOptions) -> Self {
        let offers = pool.spec().offers();
        let mut earlier = EarlierRecords::new(earlier);
        let judge = options.judge.as_deref();
        for query in &mut queries {
            let old = earlier.take(&query.record);
            query.record.may_use = query.record.may_use.take().or_else(|| old.as_ref()?.may_use.clone());
            if options.allow_writes || !query.would_act_again() {
                query.wanted = runnable_pairs(&offers, query, judge);
            }
            if let Some(old) = old {
                query.resume(old);
            }
            query.wanted.retain(|pair| query.record.outcomes.iter().all(|outcome| outcome.pair() != *pair));
        }
        let acting = queries.iter().filter(|query| query.would_act_again()).count();
        if acting > 0 && !options.allow_writes {
            tracing::warn!("{acting} requests are not run, since {ACTS_AGAIN}");
        }
        let changed = queries.iter().filter(|query| query.superseded.is_some()).count();
        if changed > 0 {
            tracing::warn!("{changed} queries have a new reference or grader, and are graded again");
        }
        Self { queries, other_records: earlier.into_rest() }
    }
}

pub(crate) fn pending_query(record: Record, options: &CollectOptions) -> Result<PendingQuery, String> {
    let mut query = PendingQuery::new(record, options.grader, options.judge.is_some())?;
    let limit = &mut query.prompt.parameters.max_output_tokens;
    *limit = limit.iter().copied().chain(options.max_output_tokens).min();
    Ok(query)
}

/// Those that can take the query, and that it may be shown to.
fn runnable_pairs(offers: &[Offer], query: &PendingQuery, judge: Option<&str>) -> Vec<Pair> {
    if query.grader.is_judged() && judge.is_some_and(|judge| !query.record.allows_model(judge)) {
        return Vec::new();
    }
    let needs = query.prompt.needs();
    let size = PromptSize::of(&query.prompt);
    let mut runnable = Vec::new();
    for offer in offers {
        let has_room = offer.abilities.context_window.is_none_or(|window| size.room(window, 1) > 0);
        if has_room && offer.lacks(&needs).is_none() && query.record.allows(offer) {
            runnable.push(offer.pair.clone());
        }
    }
    runnable
}
