//! `check`: whether a pool works, before anything depends on it.

use super::{Output, collect::open_pool};
use atlas_router_offline::figures::dollars;
use atlas_router_pool::{Finding, SoleCaller};
use serde_json::json;
use std::{path::PathBuf, sync::Arc};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The models and tools to try
    #[arg(long, value_name = "FILE")]
    pool: PathBuf,
}

impl CheckArgs {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let caller = Arc::new(SoleCaller::default());
        let findings = open_pool(&self.pool)?.diagnose(&(caller.clone() as _)).await;
        let cost_usd = caller.spent_usd();
        out.show(&json!({"findings": findings, "cost_usd": cost_usd}), || in_words(&findings, cost_usd))?;
        let failed = findings.iter().filter(|finding| !finding.works).count();
        anyhow::ensure!(failed == 0, "{failed} of {} trials failed", findings.len());
        Ok(())
    }
}

fn in_words(findings: &[Finding], cost_usd: f64) -> String {
    let mut lines = Vec::new();
    for subject in findings.chunk_by(|a, b| a.name == b.name && a.endpoint == b.endpoint) {
        lines.push(match &subject[0] {
            Finding { name, endpoint: Some(endpoint), .. } => format!("{name} ({endpoint})"),
            Finding { name, .. } => name.clone(),
        });
        for Finding { trial, works, detail, advice, .. } in subject {
            let verdict = if *works { "ok    " } else { "FAILED" };
            let colon = if detail.is_empty() { "" } else { ": " };
            lines.push(format!("  {verdict} {trial}{colon}{detail}"));
            lines.extend(advice.iter().map(|advice| format!("         To fix it, {advice}.")));
        }
    }
    format!("{}\n\nThe calls cost {}.", lines.join("\n"), dollars(cost_usd))
}
