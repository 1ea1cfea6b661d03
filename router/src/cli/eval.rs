//! `eval` and `tune`.

use super::{
    Output,
    client::Server,
    eval_planner::{self, LiveOptions},
    inputs::{Outcomes, PricedProfile, amount, check_output, mode, share},
    output::table,
};
use crate::{grpc::settings_from_wire, tenant::TenantSettings};
use atlas_router_offline::{
    eval::{Advice, Constraints, Evaluation, Goal, Replay, Tuned},
    figures::{self, dollars_for_1000, latency, percent, with_interval},
    report,
};
use atlas_router_policy::{Engine, Mode};
use atlas_router_pool::{PoolSpec, hub};
use atlas_router_profiler::write_atomically;
use atlas_router_proto::v1;
use serde_json::json;
use std::path::PathBuf;

/// Keeps the line on novelty readable. The JSON has every task.
const TASKS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Eval {
    #[command(flatten)]
    profile: PricedProfile,
    #[command(flatten)]
    logs: Outcomes,
    /// Only this mode [default: each but planner]
    #[arg(long, value_parser = mode())]
    mode: Option<Mode>,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Also say what the recommended alpha saves in a month of this many requests
    #[arg(long, value_name = "N", value_parser = amount)]
    monthly_requests: Option<f64>,
    #[command(flatten)]
    live: LiveOptions,
}

impl Eval {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        if self.mode != Some(Mode::Planner) {
            anyhow::ensure!(self.live.max_cost.is_none(), "--max-cost is for --mode planner: the others call nothing");
            return tokio::task::block_in_place(|| self.replay(out));
        }
        anyhow::ensure!(self.report.is_none(), "--mode planner measures one alpha, and writes no --report");
        let pool = self.profile.pool.as_deref().map(PoolSpec::load).transpose()?.unwrap_or_default();
        eval_planner::run(self.profile.load()?, pool, &self.logs.outcomes, self.live, out).await
    }

    fn replay(self, out: Output) -> anyhow::Result<()> {
        if let Some(file) = &self.report {
            let inputs = self.logs.paths().chain([&*self.profile.profile]).chain(self.profile.pool.as_deref());
            check_output(file, inputs)?;
        }
        let engine = Engine::load(self.profile.load()?, None, hub::fetch)?;
        let replay = Replay::of_logs(&engine, &self.logs.outcomes, Constraints::default())?;
        let evaluation = replay.evaluate(self.mode)?;
        let best_pair = replay.best_single_pair(&evaluation);
        let advice = best_pair.and_then(|best_pair| replay.advise(&evaluation, &best_pair, self.monthly_requests));
        if let Some(file) = &self.report {
            anyhow::ensure!(advice.is_some(), figures::NO_BASELINE);
            let page = report::page(&engine.profile, &evaluation, advice.as_ref(), &[])?;
            write_atomically(file, |file| file.write_all(page.as_bytes()))?;
        }
        let mut result = json!(evaluation);
        result["advice"] = json!(advice);
        out.show(&result, || evaluation_in_words(&evaluation, advice.as_ref()))
    }
}

fn evaluation_in_words(evaluation: &Evaluation, advice: Option<&Advice>) -> String {
    let mut sections = vec![
        alpha_table(evaluation),
        table(figures::PAIR_COLUMNS, figures::pair_rows(evaluation)),
        novelty_line(evaluation),
        table(figures::ROUTER_COLUMNS, figures::router_rows(evaluation)),
    ];
    sections.extend(advice.map(|advice| figures::advice_in_words(advice).join("\n")));
    sections.extend(figures::caveats(evaluation));
    sections.join("\n\n")
}

fn alpha_table(evaluation: &Evaluation) -> String {
    let mut rows = Vec::new();
    for at in &evaluation.headline.points {
        rows.push([
            at.alpha.to_string(),
            percent(at.point.accuracy),
            dollars_for_1000(at.point.cost),
            latency(at.latency_ms),
        ]);
    }
    let alpha_column = format!("alpha ({})", evaluation.headline.mode.label());
    table([&alpha_column, "accuracy", "cost of 1,000", "latency"], rows)
}

fn novelty_line(evaluation: &Evaluation) -> String {
    let mut line = format!("Novel, of {} queries: {}", evaluation.queries, percent(evaluation.novel));
    for (task, share) in evaluation.novel_by_task.iter().take(TASKS_SHOWN) {
        line += &format!("; {task} {}", percent(*share));
    }
    line
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("target").required(true)))]
pub struct Tune {
    #[command(flatten)]
    profile: PricedProfile,
    #[command(flatten)]
    logs: Outcomes,
    /// Find the most accurate alpha that costs no more than this for 1,000 queries
    #[arg(long, value_name = "DOLLARS", value_parser = amount, group = "target")]
    budget: Option<f64>,
    /// Find the cheapest alpha that reaches this accuracy, from 0 to 1
    #[arg(long, value_name = "SHARE", value_parser = share, group = "target")]
    accuracy: Option<f64>,
    /// The mode to tune for [default: the one that the profile recommends, or auto]
    #[arg(long, conflicts_with = "tenant", value_parser = mode())]
    mode: Option<Mode>,
    /// Use this tenant's mode, pairs and bounds
    #[arg(long)]
    tenant: Option<String>,
    /// Set the tenant's alpha to the result
    #[arg(long, requires = "tenant")]
    apply: bool,
    #[command(flatten)]
    server: Server,
}

impl Tune {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let settings = self.settings().await?;
        let constraints = Constraints { alpha: None, mode: None, ..settings.constraints() };
        let tuned = tokio::task::block_in_place(|| {
            let engine = Engine::load(self.profile.load()?, None, hub::fetch)?;
            let replay = Replay::of_logs(&engine, &self.logs.outcomes, constraints)?;
            let (_, mode) = engine.profile.recommended.unwrap_or_default().apply(settings.wishes());
            replay.tune(self.goal(), mode)
        })?;
        let mut text = tuned_in_words(&tuned);
        if self.apply
            && let Some(name) = &self.tenant
        {
            let settings = v1::TenantSettings { alpha: Some(tuned.alpha.get()), ..Default::default() };
            let request = v1::SetTenantRequest { name: name.clone(), settings: Some(settings) };
            self.server.admin().await?.set_tenant(request).await?;
            text += &format!("\nThe tenant {name} now has this alpha.");
        }
        out.show(&tuned, || text)
    }

    /// The tenant's, or else the defaults with the mode that was asked for.
    async fn settings(&self) -> anyhow::Result<TenantSettings> {
        let Some(name) = self.tenant.clone() else {
            return Ok(TenantSettings {
                mode: self.mode.unwrap_or_default(),
                has_own_mode: self.mode.is_some(),
                ..TenantSettings::default()
            });
        };
        let tenant = self.server.admin().await?.get_tenant(v1::GetTenantRequest { name }).await?;
        Ok(settings_from_wire(tenant.get_ref())?)
    }

    /// The parser has made sure that exactly one of the two is given.
    fn goal(&self) -> Goal {
        match self.budget {
            Some(budget) => Goal::Budget(budget),
            None => Goal::Accuracy(self.accuracy.unwrap_or_default()),
        }
    }
}

fn tuned_in_words(tuned: &Tuned) -> String {
    let accuracy = with_interval(tuned.point.accuracy, tuned.accuracy_interval, percent);
    let cost = with_interval(tuned.point.cost, tuned.cost_interval, dollars_for_1000);
    format!(
        "alpha          {}\n\
         accuracy       {accuracy}\n\
         cost of 1,000  {cost}\n\
         In brackets are 90% intervals for {} new queries like these, in the mode {}.",
        tuned.alpha,
        tuned.queries,
        tuned.mode.label(),
    )
}
