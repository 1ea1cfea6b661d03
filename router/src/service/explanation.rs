//! What was decided for a request, and what its calls cost. It is kept with the request, and so stays as it was then.

use super::{
    choice::{AlphaSource, Basis, Choice},
    response::{Routing, Step},
};
use atlas_router_core::{Alpha, Usage};
use atlas_router_policy::Estimate;
use serde::{Deserialize, Serialize};

/// The database holds it as JSON, so a new field needs a default. It has no text of the request or of a reply.
#[derive(Serialize, Deserialize)]
pub struct Explanation {
    pub id: String,
    /// The one that answered, or was decided on.
    pub pair: String,
    pub path: String,
    pub reason: String,
    pub profile_version: String,
    /// `None` unless the text had a say.
    pub cluster: Option<usize>,
    pub novelty: Option<f64>,
    pub alpha: Alpha,
    /// Before pacing and the tenant's bounds.
    pub wanted_alpha: Alpha,
    pub alpha_source: AlphaSource,
    pub max_cost_usd: Option<f64>,
    /// In the order in which they were to be tried.
    pub candidates: Vec<Candidate>,
    pub ruled_out: Vec<RuledOut>,
    pub calls: Vec<BilledCall>,
    pub cost_usd: f64,
}

/// Where a model was chosen for a whole task, the figures are a whole task's. `None` means that nothing was expected.
#[derive(Serialize, Deserialize)]
pub struct Candidate {
    pub pair: String,
    pub expected_accuracy: Option<f64>,
    pub expected_cost_usd: Option<f64>,
    pub utility: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct RuledOut {
    pub pair: String,
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
pub struct BilledCall {
    pub pair: String,
    pub usage: Usage,
    pub cost_usd: f64,
    pub latency_ms: f64,
    pub failure: Option<String>,
    pub failed_checks: Vec<String>,
}

impl Explanation {
    pub(super) fn of(choice: &Choice, routing: &Routing, steps: &[Step]) -> Self {
        let Choice { deployment, decision, .. } = choice;
        let mut ruled_out = Vec::new();
        for (pair, exclusion) in &decision.ruled_out {
            ruled_out.push(RuledOut { pair: deployment.pair(*pair).to_string(), reason: exclusion.in_words().into() });
        }
        if let Some(engine) = deployment.engine().ok().filter(|_| choice.is_by_text()) {
            for offer in &deployment.offers[engine.profile.pairs.len()..] {
                ruled_out
                    .push(RuledOut { pair: offer.pair.to_string(), reason: "the profile does not have it".into() });
            }
        }
        Self {
            id: routing.id.clone(),
            pair: routing.pair().to_string(),
            path: routing.path.label().into(),
            reason: routing.reason().into(),
            profile_version: deployment.version.clone(),
            cluster: choice.is_by_text().then_some(routing.cluster),
            novelty: choice.is_by_text().then_some(routing.novelty.quantile),
            alpha: choice.alpha,
            wanted_alpha: choice.wanted_alpha,
            alpha_source: choice.alpha_source,
            max_cost_usd: choice.request.options.max_cost_usd,
            candidates: decision.ranked.iter().map(|estimate| Candidate::of(estimate, choice)).collect(),
            ruled_out,
            calls: steps.iter().filter_map(BilledCall::of).collect(),
            cost_usd: steps.iter().fold(0.0, |sum, step| sum + step.cost_usd),
        }
    }
}

impl Candidate {
    fn of(estimate: &Estimate, choice: &Choice) -> Self {
        let [expected_accuracy, expected_cost_usd, utility] = match &choice.basis {
            Basis::Ranked(_) => [estimate.accuracy, estimate.cost, estimate.utility].map(Some),
            Basis::Tasks(expected) => match expected.iter().find(|(pair, _)| *pair == estimate.pair) {
                Some((_, task)) => [task.score, task.cost_usd, task.utility].map(Some),
                None => [None; 3],
            },
            Basis::Fixed => [None; 3],
        };
        Self { pair: choice.deployment.pair(estimate.pair).to_string(), expected_accuracy, expected_cost_usd, utility }
    }
}

impl BilledCall {
    /// `None` for a thought.
    fn of(step: &Step) -> Option<Self> {
        Some(Self {
            pair: step.pair.as_ref().filter(|_| step.thought.is_none())?.to_string(),
            usage: step.usage,
            cost_usd: step.cost_usd,
            latency_ms: step.latency.as_secs_f64() * 1e3,
            // The upstream's own message may quote the query.
            failure: step.failure.as_ref().map(|failure| failure.summary()),
            failed_checks: step.checks.failed_labels(),
        })
    }
}
