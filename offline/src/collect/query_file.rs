//! Reading the queries to collect, and matching them with the records that the log already has.

use super::{options::CollectOptions, query::PendingQuery};
use atlas_router_core::{Offer, Pair, PromptSize};
use atlas_router_pool::Pool;
use atlas_router_profiler::{
    Error, Result,
    log::{self, Grader, Record},
};
use std::{collections::HashMap, path::Path};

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
            if !is_graded_alike(&query, &queries[first.position].record) {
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
    Ok(QueryFile::new(pool, queries, earlier))
}

impl QueryFile {
    /// Gives distinct queries their earlier outcomes, and the pairs that they still want.
    pub fn new(pool: &Pool, mut queries: Vec<PendingQuery>, earlier: Vec<Record>) -> Self {
        let offers = pool.spec().offers();
        let mut earlier = EarlierRecords::new(earlier);
        let mut changed = 0;
        for query in &mut queries {
            match earlier.take(&query.record.identity()) {
                Some(old) if is_graded_alike(query, &old) => carry_over(old, &mut query.record),
                Some(_) => changed += 1,
                None => {}
            }
            query.wanted = wanted_pairs(&offers, query);
        }
        if changed > 0 {
            tracing::warn!("{changed} queries have a new reference or grader, and are run again");
        }
        Self { queries, other_records: earlier.into_rest() }
    }
}

pub(crate) fn pending_query(record: Record, options: &CollectOptions) -> Result<PendingQuery, String> {
    let mut query = PendingQuery::new(record, options.grader, options.judge.is_some())?;
    query.prompt.parameters.max_output_tokens = options.max_output_tokens;
    Ok(query)
}

fn is_graded_alike(query: &PendingQuery, other: &Record) -> bool {
    other.reference == query.record.reference
        && (other.tests == query.record.tests || query.grader != Grader::Tests)
        && other.claims == query.record.claims
        && other.grader.is_none_or(|grader| grader == query.grader)
}

/// Keeps the outcomes that an earlier run graded or left to be graded, and the rubric that they were graded by.
fn carry_over(old: Record, record: &mut Record) {
    record.outcomes = old.outcomes;
    let is_voted_on = record.grader == Some(Grader::Consensus);
    record.outcomes.retain(|outcome| outcome.correct.is_some() || outcome.attempt.is_some() || is_voted_on);
    if old.rubric.is_some() {
        record.rubric = old.rubric;
    }
}

/// Those that can take the query and have no outcome on it.
fn wanted_pairs(offers: &[Offer], query: &PendingQuery) -> Vec<Pair> {
    let needs = query.prompt.needs();
    let size = PromptSize::of(&query.prompt);
    let mut wanted = Vec::new();
    for offer in offers {
        let has_outcome = query.record.outcomes.iter().any(|outcome| outcome.pair() == offer.pair);
        let has_room = offer.abilities.context_window.is_none_or(|window| size.room(window, 1) > 0);
        if !has_outcome && has_room && offer.lacks(&needs).is_none() {
            wanted.push(offer.pair.clone());
        }
    }
    wanted
}

/// The log's records. Those that no query takes keep their order.
struct EarlierRecords {
    records: Vec<Option<Record>>,
    /// By a record's identity.
    positions: HashMap<String, usize>,
}

impl EarlierRecords {
    fn new(records: Vec<Record>) -> Self {
        let mut positions = HashMap::new();
        for (at, record) in records.iter().enumerate() {
            positions.insert(record.identity(), at);
        }
        Self { records: records.into_iter().map(Some).collect(), positions }
    }

    fn take(&mut self, identity: &str) -> Option<Record> {
        let at = *self.positions.get(identity)?;
        self.records[at].take()
    }

    fn into_rest(self) -> Vec<Record> {
        self.records.into_iter().flatten().collect()
    }
}
