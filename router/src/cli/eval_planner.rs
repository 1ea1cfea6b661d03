//! `eval --mode planner`, through a service in this process.

use super::{Output, inputs::amount, output::table, route::in_process_service};
use crate::{
    refusal::Cause,
    service::{Deployment, Request, RequestOptions, Rpc, Service, Step},
    tenant::Principal,
};
use anyhow::Context;
use atlas_router_core::{Alpha, Prompt};
use atlas_router_offline::{
    eval::planner::{PlannerEvaluation, PlannerOptions, PlannerQueries, PlannerTrial, evaluate_planner},
    figures::{dollars, dollars_for_1000, percent},
};
use atlas_router_policy::Mode;
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::{Profile, log::LogFile};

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

pub async fn run(
    profile: Profile,
    pool: PoolSpec,
    logs: &[LogFile],
    live: LiveOptions,
    out: Output,
) -> anyhow::Result<()> {
    let options = PlannerOptions {
        alpha: live.alpha.unwrap_or(Alpha::DEFAULT),
        max_cost: live.max_cost.context("--mode planner calls the pool's models: give --pool and --max-cost")?,
        judge: live.judge.as_deref(),
    };
    let queries = tokio::task::block_in_place(|| PlannerQueries::read(logs, &profile, options.judge))?;
    let service = in_process_service(Deployment::new(profile, Some(pool), String::new(), None).await?.warm().await?);
    let deployment = service.current()?;
    let route = async |prompt: &Prompt, max_cost_usd| try_once(&service, prompt, &live, max_cost_usd).await;
    let evaluation = evaluate_planner(&deployment.pool, deployment.engine()?, queries, options, route).await?;
    out.show(&evaluation, || in_words(&evaluation))
}

/// It is an error if no query could be run.
async fn try_once(
    service: &Service,
    prompt: &Prompt,
    live: &LiveOptions,
    max_cost_usd: f64,
) -> anyhow::Result<PlannerTrial> {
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
    let request = Request::new(prompt, options, &tenant, &*service.current()?)?;
    match service.route(service.admit(&tenant, Rpc::Route)?, request).await {
        Ok(routed) => {
            let has_broken_turn = routed.steps.iter().any(Step::is_broken_turn);
            let is_well_formed = routed.is_composed && !has_broken_turn;
            let outage = routed.steps.iter().find_map(Step::outage).map(ToString::to_string);
            let was_short_of_money = routed.steps.iter().any(|step| step.is_constrained);
            Ok(PlannerTrial {
                reply: Some(routed.reply),
                is_well_formed,
                cost_usd: routed.cost_usd,
                was_short_of_money,
                outage,
            })
        }
        Err(refusal) if refusal.cause == Cause::NotReady => Err(refusal.into()),
        Err(refusal) if refusal.cause == Cause::TooExpensive => {
            Ok(PlannerTrial { cost_usd: refusal.cost_usd, was_short_of_money: true, ..PlannerTrial::default() })
        }
        Err(refusal) => {
            Ok(PlannerTrial { cost_usd: refusal.cost_usd, outage: Some(refusal.message), ..PlannerTrial::default() })
        }
    }
}

fn in_words(evaluation: &PlannerEvaluation) -> String {
    let row = |name: &str, accuracy, cost| [name.to_owned(), percent(accuracy), dollars_for_1000(cost)];
    let mut rows = vec![row("planner, live", evaluation.accuracy, evaluation.cost)];
    rows.extend(evaluation.others.iter().map(|other| row(&other.name, other.point.accuracy, other.point.cost)));
    format!(
        "{}\n\nOn {} of {} queries, for {}. The planner answered {} itself, with no broken turn.",
        table([&format!("at alpha {}", evaluation.alpha), "accuracy", "cost of 1,000"], rows),
        evaluation.queries,
        evaluation.queries + evaluation.queries_left_out,
        dollars(evaluation.cost_usd),
        percent(evaluation.well_formed),
    )
}
