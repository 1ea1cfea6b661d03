//! From requests to a log of graded outcomes, paying only for what the log lacks.

use super::{
    LearnOptions,
    log::Log,
    outliers::skip_outliers,
    rounds::{Gathered, Rounds},
    sample::in_order,
};
use crate::{
    collect::{
        Graders, Journal, OpenRun, PaidCalls, PendingQuery, QueryFile, calibrate_unanimous, operator, pending_query,
        prepare, warn_if_nearly_all_wrong, why_missing,
    },
    eval::Constraints,
    figures::dollars,
};
use anyhow::{bail, ensure};
use atlas_router_core::{Pair, Permission, text::shorten};
use atlas_router_pool::Pool;
use atlas_router_profiler::{
    Profile,
    log::{ASSUMED, Grader, LogFile, Record, Score},
};
use std::collections::{BTreeMap, HashSet};

/// With fewer, the held-out part would be a handful.
pub(super) const FEWEST_QUERIES: usize = 30;
/// Enough of a query to find it by.
const QUERY_BYTES_SHOWN: usize = 80;

/// It says how many there are, and why.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct TooFewQueries(String);

/// The queries to learn from.
pub(super) struct Requests<'a> {
    pub records: Vec<Record>,
    /// Whether the log's rows of the user's own queries are learned from as well.
    pub includes_log: bool,
    /// There are other grades to learn from, so it is no error if these are too few.
    pub are_optional: bool,
    /// By name. It is empty where there is no server to ask.
    pub tenants: &'a BTreeMap<String, TenantRules>,
}

/// What a server says of a tenant today.
pub struct TenantRules {
    pub constraints: Constraints,
    pub keep_queries_days: u32,
}

impl Requests<'_> {
    fn rules_for(&self, record: &Record) -> Option<&TenantRules> {
        self.tenants.get(record.tenant.as_ref()?)
    }

    /// Whether there is a server, and it no longer has this tenant.
    fn is_removed(&self, tenant: &str) -> bool {
        !self.tenants.is_empty() && !self.tenants.contains_key(tenant)
    }
}

/// Adds to the log what the budget allows of the outcomes that it lacks. Also gives the rows to learn from.
pub(super) async fn gather(
    pool: &Pool,
    mut requests: Requests<'_>,
    live: Option<&Profile>,
    options: &LearnOptions,
) -> anyhow::Result<(Gathered, LogFile, OpenRun)> {
    let mut gathered = Gathered::default();
    let path = &options.log;
    let mut journal = Journal::open(path)?;
    let (mut log, mut earlier) = Log::open(path, |tenant| requests.is_removed(tenant))?;
    let queries = distinct(&mut requests, &earlier, options, &mut gathered)?;
    journal.remove_text(&pool.spec().pairs(), &queries)?;
    if queries.len() < FEWEST_QUERIES {
        let count = queries.len();
        let cause = format!("it takes {FEWEST_QUERIES} distinct queries to learn, and there are {count}");
        ensure!(requests.are_optional, TooFewQueries(cause));
        return Ok((gathered, LogFile::in_memory(path, Vec::new()), OpenRun::default()));
    }
    let logged: HashSet<String> = earlier.iter().map(Record::identity).collect();
    for query in queries.iter().filter(|query| !logged.contains(&query.record.identity())) {
        earlier.extend(log.take(&query.record)?);
    }
    let QueryFile { mut queries, other_records } = QueryFile::new(pool, queries, earlier, &options.collect);
    let max_cost = options.collect.max_cost.unwrap_or(f64::INFINITY);
    skip_outliers(pool, &mut queries, max_cost, &mut gathered);
    prepare(pool, &mut queries, &options.collect).await?;
    let begun = |query: &PendingQuery| {
        !query.record.outcomes.is_empty() || query.wanted.iter().any(|pair| journal.has(pair, &query.prompt))
    };
    // This may download the encoder, which blocks.
    let (mut queries, places) = tokio::task::block_in_place(|| in_order(queries, begun, live, options))?;

    // A run that was killed and its resumption share one budget.
    let budget = (max_cost - journal.spent_usd()).max(0.0);
    let mut calls = PaidCalls::new(pool, journal, options.collect.concurrency, operator(Some(budget)));
    calls.hides_reasons = queries.iter().any(|query| query.record.is_kept_traffic());
    let judge = options.collect.judge.as_deref();
    let graders = Graders::new(Some(pool), judge.map(|model| (&calls, model)));
    graders.prepare(&queries).await?;
    let tenants = permissions(requests.tenants, &queries);
    let rounds = Rounds { pool, calls: &calls, graders: &graders, places: &places, tenants: &tenants, budget, options };
    let mut gathered = rounds.run(&mut queries, gathered).await?;
    pool.cancel_background_calls().await;
    if let Some(judge) = judge {
        calibrate_unanimous(&mut queries, judge);
    }

    let mut rows: Vec<Record> = queries.iter().map(PendingQuery::to_row).collect();
    rows.retain(|row| !row.outcomes.is_empty() || row.original.is_some());
    let days_kept =
        |row: &Record| requests.rules_for(row).map(|rules| rules.keep_queries_days).filter(|days| *days > 0);
    log.write(other_records.iter().chain(&rows), days_kept)?;
    let unreached = queries.extract_if(.., |query| query.record.outcomes.is_empty());
    let unreached = unreached.filter(|query| !query.wanted.is_empty()).count();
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
    let answered = calls.ensure_some_answer();
    let run = calls.journal.finish_calls(&queries, gathered.cost_usd)?;
    answered?;
    ensure!(
        gathered.queries >= FEWEST_QUERIES || requests.are_optional,
        TooFewQueries(format!(
            "only {} queries have grades, and it takes {FEWEST_QUERIES}: {cause}. This run cost {}, and the next goes on from it",
            gathered.queries,
            dollars(gathered.cost_usd)
        ))
    );
    gathered.leave_out(
        unreached,
        "the run ended before their turn: the next goes on from here, as far as --max-cost and --max-queries allow",
    );
    if requests.includes_log {
        rows.extend(other_records);
    }
    let default_model = pool.spec().default_model.as_deref();
    let assumed = default_model.map_or(0, |model| rows.iter_mut().filter_map(|row| assume_right(row, model)).count());
    let consequence = if assumed > 0 { ". Queries like them stay with the default model" } else { "" };
    gathered.leave_out(ungraded, &format!("{cause}{consequence}"));
    Ok((gathered, LogFile::in_memory(path, rows), run))
}

/// Where nothing could be graded, nothing speaks for another model than the default one. Left out, such queries would
/// be routed as the others are, and the saving would not cover them. `None` for any other row.
fn assume_right(row: &mut Record, default_model: &str) -> Option<()> {
    let default_pair = Pair::new(default_model, None);
    let is_ungraded = row.outcomes.iter().all(|outcome| outcome.correct.is_none());
    let default = row.outcomes.iter().find(|outcome| is_ungraded && outcome.pair() == default_pair)?;
    let default_answer = default.answer.clone().flatten();
    for outcome in &mut row.outcomes {
        let is_same = default_answer.is_some() && outcome.answer.clone().flatten() == default_answer;
        outcome.set_grade(Score::new(f64::from(is_same || outcome.pair() == default_pair)), Some(ASSUMED));
    }
    Some(())
}

/// What the server's tenants may use, and the owners of queries that say so themselves.
fn permissions(tenants: &BTreeMap<String, TenantRules>, queries: &[PendingQuery]) -> Vec<Permission> {
    let mut all: Vec<Permission> = tenants.values().map(|rules| rules.constraints.may_use.clone()).collect();
    for permission in queries.iter().filter_map(|query| query.record.may_use.as_ref()) {
        if !all.contains(permission) {
            all.push(permission.clone());
        }
    }
    all
}

/// The requests and then the log's own queries, each once, and with the grader that suits what it brings.
fn distinct(
    requests: &mut Requests,
    earlier: &[Record],
    options: &LearnOptions,
    gathered: &mut Gathered,
) -> anyhow::Result<Vec<PendingQuery>> {
    let brings_grading = |record: &Record| {
        let has_reference = record.reference.as_ref().is_some_and(|reference| !reference.as_str().trim().is_empty());
        has_reference || record.tests.is_some() || record.claims.is_some() || record.grader.is_some()
    };
    let mut records = std::mem::take(&mut requests.records);
    let is_of_removed = |record: &mut Record| {
        record.is_kept_traffic() && record.tenant.as_deref().is_some_and(|tenant| requests.is_removed(tenant))
    };
    let of_removed = records.extract_if(.., is_of_removed).count();
    gathered.leave_out(of_removed, "the server no longer has their tenants");
    let mut logged: Vec<&Record> = earlier.iter().collect();
    if !requests.includes_log {
        let requested: HashSet<String> = records.iter().map(Record::identity).collect();
        logged.retain(|record| requested.contains(&record.identity()));
    }
    let logged = logged.into_iter().map(|record| Record { outcomes: Vec::new(), ..record.clone() });
    // Of a query's repeats, one that says how to grade it is taken.
    let (labelled, unlabelled): (Vec<_>, Vec<_>) = records.into_iter().partition(brings_grading);
    let mut seen = HashSet::new();
    let mut queries = Vec::new();
    let mut unreadable = 0;
    for mut record in labelled.into_iter().chain(logged).chain(unlabelled) {
        if !seen.insert(record.identity()) {
            continue;
        }
        if !brings_grading(&record) {
            record.grader = Some(Grader::Consensus);
        }
        if let Some(rules) = requests.rules_for(&record) {
            record.may_use = Some(rules.constraints.may_use.clone());
        }
        let text = record.query.as_deref().or(record.messages.as_ref().map(|messages| messages.as_str()));
        // The cause may quote the query too, so neither is shown of one that a server kept.
        let shown = (!record.is_kept_traffic()).then(|| shorten(text.unwrap_or_default(), QUERY_BYTES_SHOWN));
        match (pending_query(record, &options.collect), shown) {
            (Ok(query), _) => queries.push(query),
            (Err(cause), Some(shown)) => bail!("the query {shown:?}: {cause}"),
            (Err(_), None) => unreadable += 1,
        }
    }
    gathered.leave_out(unreadable, "they cannot be sent or graded as they were kept");
    Ok(queries)
}
