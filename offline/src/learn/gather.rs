//! From requests to a log of graded outcomes, paying only for what the log lacks.

use super::{
    LearnOptions,
    rounds::{Gathered, Rounds},
    sample::in_order,
};
use crate::{
    collect::{
        Graders, Journal, PaidCalls, PendingQuery, QueryFile, calibrate_unanimous, earlier_records, pending_query,
        prepare, warn_if_nearly_all_wrong, why_missing, write_records,
    },
    figures::dollars,
};
use anyhow::{anyhow, ensure};
use atlas_router_core::text::shorten;
use atlas_router_pool::Pool;
use atlas_router_profiler::{
    Profile,
    log::{Grader, Record},
};
use std::{collections::HashSet, path::Path};

/// With fewer, the held-out part would be a handful.
const FEWEST_QUERIES: usize = 30;
/// Enough of a query to find it by.
const QUERY_BYTES_SHOWN: usize = 80;

/// Adds to `log` what the budget allows of the outcomes that it lacks, for `requests` and for the queries that it has.
/// `may_run` says whether a query may be shown to all the pool's models.
pub async fn gather(
    pool: &Pool,
    requests: Vec<Record>,
    may_run: impl Fn(&Record) -> bool,
    log: &Path,
    live: Option<&Profile>,
    options: &LearnOptions,
) -> anyhow::Result<Gathered> {
    let journal = Journal::open(log)?;
    let earlier = earlier_records(log)?;
    let queries = distinct(requests, &earlier, may_run, options)?;
    ensure!(
        queries.len() >= FEWEST_QUERIES,
        "it takes {FEWEST_QUERIES} distinct queries to learn, and there are {}",
        queries.len()
    );
    let QueryFile { mut queries, other_records } = QueryFile::new(pool, queries, earlier);
    prepare(pool, &mut queries, &options.collect).await?;
    let begun = |query: &PendingQuery| {
        !query.record.outcomes.is_empty() || query.wanted.iter().any(|pair| journal.get(pair, &query.prompt).is_some())
    };
    let (mut queries, places) = in_order(queries, begun, live, options)?;

    // A run that was killed and its resumption share one budget.
    let budget = (options.collect.max_cost.unwrap_or(f64::INFINITY) - journal.spent_usd()).max(0.0);
    let calls = PaidCalls::new(pool, journal, options.collect.concurrency, Some(budget));
    let judge = options.collect.judge.as_deref();
    let graders = Graders::new(Some(pool), judge.map(|model| (&calls, model)));
    graders.prepare(&queries).await?;
    let rounds = Rounds { pool, calls: &calls, graders: &graders, places: &places, budget, options };
    let mut gathered = rounds.run(&mut queries).await?;
    pool.cancel_tests().await;
    if let Some(judge) = judge {
        calibrate_unanimous(&mut queries, judge);
    }

    queries.retain(|query| !query.record.outcomes.is_empty());
    write_records(log, other_records.iter().chain(queries.iter().map(|query| &query.record)))?;
    warn_if_nearly_all_wrong(&queries);
    gathered.queries = queries.iter().filter(|query| query.is_graded()).count();
    gathered.cost_usd = calls.journal.spent_usd() + calls.spent();
    let ungraded = queries.len() - gathered.queries;
    let has_no_failure = gathered.queries > 0 && ungraded == 0 && queries.iter().all(|query| query.wanted.is_empty());
    let cause = if has_no_failure {
        "--max-cost or --max-queries allows no more"
    } else {
        why_missing(&queries, &calls, &options.collect)
    };
    calls.journal.remove()?;
    ensure!(
        gathered.queries >= FEWEST_QUERIES,
        "only {} queries have grades, and it takes {FEWEST_QUERIES}: {cause}. This run cost {}, and the next goes on from it",
        gathered.queries,
        dollars(gathered.cost_usd)
    );
    if ungraded > 0 {
        tracing::warn!("{ungraded} queries have no grades, since {cause}");
    }
    Ok(gathered)
}

/// The requests and then the log's own queries, each once, and with the grader that suits what it brings.
fn distinct(
    requests: Vec<Record>,
    earlier: &[Record],
    may_run: impl Fn(&Record) -> bool,
    options: &LearnOptions,
) -> anyhow::Result<Vec<PendingQuery>> {
    let brings_grading = |record: &Record| {
        let has_reference = record.reference.as_ref().is_some_and(|reference| !reference.as_str().trim().is_empty());
        has_reference || record.tests.is_some() || record.claims.is_some() || record.grader.is_some()
    };
    // Of a query's repeats, one that says how to grade it is taken.
    let (labelled, unlabelled): (Vec<_>, Vec<_>) = requests.into_iter().partition(brings_grading);
    let logged = earlier.iter().map(|record| Record { outcomes: Vec::new(), ..record.clone() });
    let mut seen = HashSet::new();
    let mut queries = Vec::new();
    for mut record in labelled.into_iter().chain(logged).chain(unlabelled).filter(may_run) {
        if !seen.insert(record.identity()) {
            continue;
        }
        if !brings_grading(&record) {
            record.grader = Some(Grader::Consensus);
        }
        let shown = shorten(
            record.query.as_deref().or(record.messages.as_ref().map(|messages| messages.as_str())).unwrap_or_default(),
            QUERY_BYTES_SHOWN,
        );
        queries.push(pending_query(record, &options.collect).map_err(|cause| anyhow!("the query {shown:?}: {cause}"))?);
    }
    Ok(queries)
}
