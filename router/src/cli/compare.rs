//! `compare`: what routing did, as measured against the control group.

use super::{Output, client::Server, inputs::Period, output::table};
use atlas_router_offline::figures::{dollars, percent};
use atlas_router_proto::v1;
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Compare {
    /// Only this tenant's tasks
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    server: Server,
}

impl Compare {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let [since, until] = self.period.days();
        let request = v1::CompareRequest { tenant: self.tenant.unwrap_or_default(), since, until };
        let comparison = self.server.admin().await?.compare(request).await?.into_inner();
        out.show(&as_json(&comparison), || in_words(&comparison))
    }
}

fn groups(comparison: &v1::CompareResponse) -> [(&'static str, v1::TaskGroup); 2] {
    [("control", comparison.control.unwrap_or_default()), ("routed", comparison.routed.unwrap_or_default())]
}

fn as_json(comparison: &v1::CompareResponse) -> Value {
    let mut json = json!({});
    for (name, v1::TaskGroup { tasks, graded, cost_usd, score }) in groups(comparison) {
        json[name] = json!({"tasks": tasks, "graded": graded, "cost_usd": cost_usd, "score": score});
    }
    for (name, interval) in [("saving", comparison.saving), ("score_change", comparison.score_change)] {
        json[name] =
            json!(interval.map(|v1::Interval { mean, low, high }| json!({"mean": mean, "low": low, "high": high})));
    }
    json["warnings"] = json!(comparison.warnings);
    json
}

fn in_words(comparison: &v1::CompareResponse) -> String {
    let groups = groups(comparison);
    let hundredths = |interval: v1::Interval| [interval.mean, interval.low, interval.high].map(|share| 100.0 * share);
    let mut findings = Vec::new();
    if let Some([mean, low, high]) = comparison.saving.map(hundredths) {
        findings.push(format!("Routing saved {mean:.0}% ({low:.0} to {high:.0})."));
    }
    if let Some([mean, low, high]) = comparison.score_change.map(hundredths) {
        let graded: u64 = groups.iter().map(|(_, group)| group.graded).sum();
        findings
            .push(format!("Success changed by {mean:+.1} points ({low:+.1} to {high:+.1}), on {graded} graded tasks."));
    }
    let row = |(name, group): (&str, v1::TaskGroup)| {
        let [cost, success] = [group.cost_usd.map(dollars), group.score.map(percent)].map(Option::unwrap_or_default);
        [name.into(), group.tasks.to_string(), group.graded.to_string(), cost, success]
    };
    let mut lines = vec![table(["group", "tasks", "graded", "cost of a task", "success"], groups.map(row).to_vec())];
    lines.extend((!findings.is_empty()).then(|| findings.join(" ")));
    lines.extend(comparison.warnings.iter().cloned());
    lines.join("\n")
}
