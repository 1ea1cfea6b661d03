//! `explain`.

use super::{Output, client::Server, output::table};
use crate::service::{AlphaSource, Explanation};
use atlas_router_offline::figures::{dollars, percent};
use atlas_router_proto::v1;

#[derive(clap::Args)]
pub struct Explain {
    /// The `id` of an answer or a decision, of a tenant with --keep-queries
    id: String,
    #[command(flatten)]
    server: Server,
}

impl Explain {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let request = v1::ExplainRequest { id: self.id.trim().into() };
        let response = self.server.router().await?.explain(request).await?.into_inner();
        let explanation: Explanation = serde_json::from_str(&response.json)?;
        out.show(&explanation, || in_words(&explanation))
    }
}

fn in_words(explanation: &Explanation) -> String {
    let mut parts = vec![summary(explanation)];
    if explanation.candidates.iter().any(|candidate| candidate.utility.is_some()) {
        parts.push(candidates(explanation));
    }
    if !explanation.ruled_out.is_empty() {
        parts.push(table(["ruled out", "because"], explanation.ruled_out.iter().map(|out| [&out.pair, &out.reason])));
    }
    if !explanation.calls.is_empty() {
        parts.push(calls(explanation));
    }
    parts.join("\n\n")
}

fn summary(explanation: &Explanation) -> String {
    let Explanation { pair, path, reason, alpha, wanted_alpha, profile_version, .. } = explanation;
    let source = match explanation.alpha_source {
        AlphaSource::Request => "the request's",
        AlphaSource::Tenant => "the tenant's",
        AlphaSource::Profile => "recommended by the profile",
        AlphaSource::Default => "the default",
    };
    let mut lines = vec![format!("pair     {pair}"), format!("path     {path}: {reason}")];
    if alpha == wanted_alpha {
        lines.push(format!("alpha    {alpha}, {source}"));
    } else {
        lines.push(format!("alpha    {alpha}, to which the tenant's bounds or pacing moved {wanted_alpha}, {source}"));
    }
    if !profile_version.is_empty() {
        lines.push(format!("profile  {profile_version}"));
    }
    if let Some((cluster, novelty)) = explanation.cluster.zip(explanation.novelty) {
        lines.push(format!(
            "query    in cluster {cluster}, and less familiar than {} of those profiled",
            percent(novelty)
        ));
    }
    let limit = explanation.max_cost_usd.map(|most| format!(", within the request's limit of {}", dollars(most)));
    lines.push(format!("cost     {}{}", dollars(explanation.cost_usd), limit.unwrap_or_default()));
    lines.join("\n")
}

fn candidates(explanation: &Explanation) -> String {
    let known = |figure: Option<f64>, show: fn(f64) -> String| figure.map_or("unknown".into(), show);
    let rows = explanation.candidates.iter().map(|candidate| {
        [
            candidate.pair.clone(),
            known(candidate.expected_accuracy, percent),
            known(candidate.expected_cost_usd, dollars),
            known(candidate.utility, |utility| format!("{utility:.3}")),
        ]
    });
    table(["candidate", "expected accuracy", "expected cost", "utility"], rows)
}

fn calls(explanation: &Explanation) -> String {
    let rows = explanation.calls.iter().map(|call| {
        let about = if call.usage.estimated { "about " } else { "" };
        let failures: Vec<&str> = call.failure.iter().chain(&call.failed_checks).map(String::as_str).collect();
        [
            call.pair.clone(),
            format!("{about}{} in, {} out", call.usage.input_tokens, call.usage.output_tokens),
            dollars(call.cost_usd),
            format!("{:.0} ms", call.latency_ms),
            failures.join(", "),
        ]
    });
    table(["call", "tokens", "cost", "time", "failed"], rows)
}
