//! `eval --mode planner`: a log has no replies to sub-queries, so the planner is run live on its queries.

use super::{Output, inputs::amount, output::table, route::in_process_service};
use crate::{
    refusal::Cause,
    service::{Deployment, Request, RequestOptions, Rpc, Service, Step},
    tenant::Principal,
};
use anyhow::{Context, ensure};
use atlas_router_core::{Alpha, Prompt, Reply, progress::Progress};
use atlas_router_offline::{
    Terminal,
    collect::{Task, TaskAttempt},
    eval::{Constraints, MOST_QUERIES, Replay, Rival},
    figures::{dollars, dollars_for_1000, percent},
    logs::rows,
};
use atlas_router_policy::Mode;
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::{
    Profile,
    log::{LogFile, conversation_hash},
};
use serde::Serialize;
use std::collections::HashSet;

/// In a row. Each may have paid for some calls.
const MAX_OUTAGES: usize = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "For --mode planner, which calls the pool's models")]
pub struct LiveOptions {
    /// Stop before the calls, the judge's included, would cost more than this
    #[arg(long, value_name = "DOLLARS", value_parser = amount, requires_all = ["pool", "mode"])]
    pub max_cost: Option<f64>,
    /// The alpha to compare at [default: 0.1]
    #[arg(long, requires = "max_cost")]
    alpha: Option<Alpha>,
    /// The model that grades by claims or a rubric
    #[arg(long, value_name = "MODEL", requires = "max_cost")]
    judge: Option<String>,
    /// The most tokens that each call may write
    #[arg(long, value_name = "N", requires = "max_cost")]
    max_output_tokens: Option<u32>,
    /// Run tools that may write
    #[arg(long, requires = "max_cost")]
    allow_writes: bool,
}

#[derive(Serialize)]
struct Comparison {
    mode: Mode,
    alpha: Alpha,
    queries: usize,
    /// Those that the money did not reach, or that met an outage.
    queries_left_out: usize,
    accuracy: f64,
    /// Mean dollars a query, without the judge.
    cost: f64,
    /// The share of queries that the planner answered itself, with no broken turn.
    well_formed: f64,
    cost_usd: f64,
    /// From the log, on the same queries.
    others: Vec<Rival>,
}

/// What came of one query.
#[derive(Default)]
struct Trial {
    reply: Option<Reply>,
    is_well_formed: bool,
    cost_usd: f64,
    was_short_of_money: bool,
    /// A failure that says nothing of the planner.
    outage: Option<String>,
}

pub async fn run(
    profile: Profile,
    pool: PoolSpec,
    logs: &[LogFile],
    options: LiveOptions,
    out: Output,
) -> anyhow::Result<()> {
    let max_cost = options.max_cost.context("--mode planner calls the pool's models: give --pool and --max-cost")?;
    let alpha = options.alpha.unwrap_or(Alpha::DEFAULT);
    let mut rows = tokio::task::block_in_place(|| rows(logs, &profile, MOST_QUERIES))?;
    let tasks = distinct_tasks(logs, options.judge.as_deref())?;
    let service = in_process_service(Deployment::new(profile, Some(pool), String::new(), None).await?.warm().await?);
    let deployment = service.current()?;
    if let Some(judge) = &options.judge {
        deployment.pool.prepare_model(judge).await.with_context(|| format!("the judge {judge}"))?;
    }

    let mut result = Comparison::empty(alpha, tasks.len());
    let mut done = HashSet::new();
    let mut outages_in_a_row = 0;
    let stage = Terminal.stage("planner", tasks.len());
    for (hash, task) in tasks {
        let trial = try_once(&service, task.prompt(), &options, (max_cost - result.cost_usd).max(0.0)).await?;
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
        let grades = task.grade(&deployment.pool, vec![attempt], Some(max_cost - result.cost_usd)).await;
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
    deployment.pool.cancel_background_calls().await;
    ensure!(
        result.queries > 0,
        "no query was answered and graded: calls failed, or --max-cost is too low. This run cost {}",
        dollars(result.cost_usd)
    );

    rows.retain(|row| done.contains(&row.hash));
    let engine = deployment.engine()?;
    result.others = tokio::task::block_in_place(|| Replay::new(engine, rows, Constraints::default())?.rivals(alpha))?;
    out.show(&result, || result.in_words())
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

/// It is an error if no query could be run.
async fn try_once(service: &Service, prompt: &Prompt, live: &LiveOptions, max_cost_usd: f64) -> anyhow::Result<Trial> {
    let tenant = service.tenant(&Principal::Trusted, "")?;
    let mut prompt = prompt.clone();
    prompt.parameters.max_output_tokens = live.max_output_tokens;
    let options = RequestOptions {
        alpha: live.alpha.map(Alpha::get),
        mode: Some(Mode::Planner),
        max_cost_usd: Some(max_cost_usd),
        bars_writes: !live.allow_writes,
        ..RequestOptions::default()
    };
    let request = Request::new(prompt, options, &tenant)?;
    match service.route(service.admit(&tenant, Rpc::Route)?, request).await {
        Ok(routed) => {
            let has_broken_turn = routed.steps.iter().any(Step::is_broken_turn);
            let is_well_formed = routed.is_composed && !has_broken_turn;
            let outage = routed.steps.iter().find_map(Step::outage).map(ToString::to_string);
            let was_short_of_money = routed.steps.iter().any(|step| step.is_constrained);
            Ok(Trial {
                reply: Some(routed.reply),
                is_well_formed,
                cost_usd: routed.cost_usd,
                was_short_of_money,
                outage,
            })
        }
        Err(refusal) if refusal.cause == Cause::NotReady => Err(refusal.into()),
        Err(refusal) if refusal.cause == Cause::TooExpensive => {
            Ok(Trial { cost_usd: refusal.cost_usd, was_short_of_money: true, ..Trial::default() })
        }
        Err(refusal) => Ok(Trial { cost_usd: refusal.cost_usd, outage: Some(refusal.message), ..Trial::default() }),
    }
}

impl Comparison {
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

    fn in_words(&self) -> String {
        let row = |name: &str, accuracy, cost| [name.to_owned(), percent(accuracy), dollars_for_1000(cost)];
        let mut rows = vec![row("planner, live", self.accuracy, self.cost)];
        rows.extend(self.others.iter().map(|other| row(&other.name, other.point.accuracy, other.point.cost)));
        format!(
            "{}\n\nOn {} of {} queries, for {}. The planner answered {} itself, with no broken turn.",
            table([&format!("at alpha {}", self.alpha), "accuracy", "cost of 1,000"], rows),
            self.queries,
            self.queries + self.queries_left_out,
            dollars(self.cost_usd),
            percent(self.well_formed),
        )
    }
}
