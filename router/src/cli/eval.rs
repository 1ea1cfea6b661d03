//! `eval` and `tune`.

use super::{
    Output,
    client::Server,
    inputs::{Outcomes, PricedProfile, amount, check_output, mode, replay, share},
    output::table,
};
use crate::{grpc::settings_from_wire, tenant::TenantSettings};
use atlas_router_offline::{
    eval::{Constraints, Evaluation, Target},
    figures::{self, dollars, percent},
    report,
};
use atlas_router_policy::{Engine, Mode};
use atlas_router_pool::hub;
use atlas_router_profiler::write_atomically;
use atlas_router_proto::v1;
use std::path::PathBuf;

const TASKS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Eval {
    #[command(flatten)]
    profile: PricedProfile,
    #[command(flatten)]
    logs: Outcomes,
    /// Only this mode [default: each]
    #[arg(long, value_parser = mode())]
    mode: Option<Mode>,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

impl Eval {
    pub fn run(self, out: Output) -> anyhow::Result<()> {
        let inputs = || self.logs.paths().chain([&*self.profile.profile]).chain(self.profile.pool.as_deref());
        self.report.iter().try_for_each(|file| check_output(file, inputs()))?;
        let engine = Engine::load(self.profile.load()?, None, hub::fetch)?;
        let evaluation = replay(&self.logs.outcomes, &engine, Constraints::default())?.evaluate(self.mode)?;
        if let Some(file) = &self.report {
            let page = report::page(&engine.profile, &evaluation)?;
            write_atomically(file, |file| file.write_all(page.as_bytes()))?;
        }
        out.show(&evaluation, || in_words(&evaluation))
    }
}

fn in_words(evaluation: &Evaluation) -> String {
    let points = evaluation.headline.points.iter();
    let points = points.map(|at| [at.alpha.to_string(), percent(at.point.accuracy), dollars(1000.0 * at.point.cost)]);
    let tasks =
        evaluation.novel_by_task.iter().take(TASKS_SHOWN).map(|(task, share)| format!("; {task} {}", percent(*share)));
    let sections = [
        table([&format!("alpha ({})", evaluation.headline.mode.label()), "accuracy", "cost of 1,000"], points),
        table(figures::PAIR_COLUMNS, figures::pair_rows(evaluation)),
        format!("Novel, of {} queries: {}{}", evaluation.queries, percent(evaluation.novel), tasks.collect::<String>()),
        table(figures::ROUTER_COLUMNS, figures::router_rows(evaluation)),
    ];
    [sections.into(), figures::caveats(evaluation)].concat().join("\n\n")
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
    /// The mode to tune for [default: auto]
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
        let settings = match self.tenant.clone() {
            Some(name) => settings_from_wire(
                self.server.admin().await?.get_tenant(v1::GetTenantRequest { name }).await?.get_ref(),
            )?,
            None => TenantSettings { mode: self.mode.unwrap_or_default(), ..TenantSettings::default() },
        };
        let TenantSettings { mode, min_alpha, max_alpha, .. } = settings;
        let allows = Box::new(move |pair: &_| settings.allows(pair));
        let constraints = Constraints { mode, min_alpha, max_alpha, allows };
        let target = self.budget.map_or(Target::Accuracy(self.accuracy.unwrap_or_default()), Target::Budget);
        let tuned = tokio::task::block_in_place(|| {
            let engine = Engine::load(self.profile.load()?, None, hub::fetch)?;
            replay(&self.logs.outcomes, &engine, constraints)?.tune(target)
        })?;
        let mut applied = String::new();
        if let Some(name) = self.tenant.filter(|_| self.apply) {
            applied = format!("\nThe tenant {name} now has this alpha.");
            let settings = Some(v1::TenantSettings { alpha: Some(tuned.alpha.get()), ..Default::default() });
            self.server.admin().await?.set_tenant(v1::SetTenantRequest { name, settings }).await?;
        }
        out.show(&tuned, || {
            let cost = |cost: f64| dollars(1000.0 * cost);
            format!(
                "alpha          {}\naccuracy       {} ({})\ncost of 1,000  {} ({})\n\
                 In brackets are 90% intervals for {} new queries like these, in the mode {}.{applied}",
                tuned.alpha,
                percent(tuned.point.accuracy),
                tuned.accuracy_interval.map(percent).join(" to "),
                cost(tuned.point.cost),
                tuned.cost_interval.map(cost).join(" to "),
                tuned.queries,
                tuned.mode.label(),
            )
        })
    }
}
