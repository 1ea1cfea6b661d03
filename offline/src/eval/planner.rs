//! `eval --mode planner`: a log has no replies to sub-queries, so the planner is run live on its queries.

use super::{Constraints, MOST_QUERIES, Replay, Rival};
use crate::{
    Terminal,
    collect::{Task, TaskAttempt, operator},
    figures::dollars,
    logs::rows,
};
use anyhow::{Context, ensure};
use atlas_router_core::{Alpha, Prompt, Reply, progress::Progress};
use atlas_router_policy::{Engine, Mode};
use atlas_router_pool::Pool;
use atlas_router_profiler::{
    Profile,
    log::{LogFile, Row, conversation_hash},
};
use serde::Serialize;
use std::collections::HashSet;

/// The run ends after this many in a row, since each may have paid for some calls.
const MAX_OUTAGES: usize = 5;

/// The queries of some logs. They are read ahead, so that a bad log is found before any model is loaded.
pub struct PlannerQueries {
    /// What the log's pairs did.
    rows: Vec<Row>,
    /// Each with its hash.
    tasks: Vec<(u64, Task)>,
}

impl PlannerQueries {
    pub fn read(logs: &[LogFile], profile: &Profile, judge: Option<&str>) -> anyhow::Result<Self> {
        Ok(Self { rows: rows(logs, profile, MOST_QUERIES)?, tasks: distinct_tasks(logs, judge)? })
    }
}

pub struct PlannerOptions<'a> {
    pub alpha: Alpha,
    /// For all calls, the judge's included.
    pub max_cost: f64,
    pub judge: Option<&'a str>,
}

#[derive(Serialize)]
pub struct PlannerEvaluation {
    pub mode: Mode,
    pub alpha: Alpha,
    pub queries: usize,
    /// Those that the money did not reach, or that met an outage.
    pub queries_left_out: usize,
    pub accuracy: f64,
    /// Mean dollars a query, without the judge.
    pub cost: f64,
    /// The share of queries that the planner answered itself, with no broken turn.
    pub well_formed: f64,
    pub cost_usd: f64,
    /// From the log, on the same queries.
    pub others: Vec<Rival>,
}

/// What came of one query.
#[derive(Default)]
pub struct PlannerTrial {
    pub reply: Option<Reply>,
    pub is_well_formed: bool,
    pub cost_usd: f64,
    pub was_short_of_money: bool,
    /// A failure that says nothing of the planner.
    pub outage: Option<String>,
}

/// `route` has the planner answer one prompt for at most so many dollars. It fails only if no prompt could be answered.
pub async fn evaluate_planner(
    pool: &Pool,
    engine: &Engine,
    queries: PlannerQueries,
    options: PlannerOptions<'_>,
    route: impl AsyncFn(&Prompt, f64) -> anyhow::Result<PlannerTrial>,
) -> anyhow::Result<PlannerEvaluation> {
    let PlannerOptions { alpha, max_cost, judge } = options;
    let PlannerQueries { mut rows, tasks } = queries;
    if let Some(judge) = judge {
        pool.prepare_model(judge).await.with_context(|| format!("the judge {judge}"))?;
    }

    let mut result = PlannerEvaluation::empty(alpha, tasks.len());
    let mut done = HashSet::new();
    let mut outages_in_a_row = 0;
    let stage = Terminal.stage("planner", tasks.len());
    for (hash, task) in tasks {
        let trial = route(task.prompt(), (max_cost - result.cost_usd).max(0.0)).await?;
        result.cost_usd += trial.cost_usd;
        // Such a query would count against the planner.
        if trial.was_short_of_money {
            break;
        }
        if let Some(outage) = trial.outage {
            outages_in_a_row += 1;
            if outages_in_a_row == MAX_OUTAGES {
                tracing::warn!("the remaining queries are left out, since calls keep failing");
                break;
            }
            tracing::warn!("a query is left out: {outage}");
            continue;
        }
        outages_in_a_row = 0;
        let attempt = TaskAttempt { reply: trial.reply, trace: Vec::new() };
        let grades = task.grade(pool, vec![attempt], operator(Some(max_cost - result.cost_usd))).await;
        result.cost_usd += grades.cost_usd;
        stage.advance(1);
        match grades.scores {
            Ok(scores) => result.add(scores[0], trial.cost_usd, trial.is_well_formed),
            Err(error) => {
                tracing::warn!("a query is left out: {error}");
                continue;
            }
        }
        done.insert(hash);
    }
    drop(stage);
    pool.cancel_background_calls().await;
    ensure!(
        result.queries > 0,
        "no query was answered and graded: calls failed, or --max-cost is too low. This run cost {}",
        dollars(result.cost_usd)
    );

    rows.retain(|row| done.contains(&row.hash));
    result.others = tokio::task::block_in_place(|| Replay::new(engine, rows, Constraints::default())?.rivals(alpha))?;
    Ok(result)
}

/// In order of hash, so that those which the money reaches are a random sample.
fn distinct_tasks(logs: &[LogFile], judge: Option<&str>) -> anyhow::Result<Vec<(u64, Task)>> {
    let mut tasks = Vec::new();
    for log in logs {
        tasks.extend(Task::read(&log.path, judge)?.into_iter().map(|task| (conversation_hash(task.prompt()), task)));
    }
    let restricted = tasks.extract_if(.., |(_, task)| task.is_restricted()).count();
    if restricted > 0 {
        tracing::warn!("{restricted} queries are left out, since the planner could pass the limits of their `may_use`");
    }
    let needs_others = tasks.iter().any(|(_, task)| task.is_graded_by_comparison());
    ensure!(
        !needs_others,
        "one answer alone cannot be graded by comparison: give each query a reference, claims or a rubric"
    );
    tasks.sort_by_key(|(hash, _)| *hash);
    tasks.dedup_by_key(|(hash, _)| *hash);
    Ok(tasks)
}

impl PlannerEvaluation {
    fn empty(alpha: Alpha, queries: usize) -> Self {
        Self {
            mode: Mode::Planner,
            alpha,
            queries: 0,
            queries_left_out: queries,
            accuracy: 0.0,
            cost: 0.0,
            well_formed: 0.0,
            cost_usd: 0.0,
            others: Vec::new(),
        }
    }

    fn add(&mut self, score: f64, cost_usd: f64, is_well_formed: bool) {
        self.queries += 1;
        self.queries_left_out -= 1;
        let each =
            [(&mut self.accuracy, score), (&mut self.cost, cost_usd), (&mut self.well_formed, is_well_formed.into())];
        for (mean, value) in each {
            *mean += (value - *mean) / self.queries as f64;
        }
    }
}
