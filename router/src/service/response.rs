//! What comes of a request, apart from any protocol.

use super::deployment::Deployment;
use crate::{
    refusal::{Cause, Result},
    tenant::{Tenant, Unsent},
};
use atlas_router_core::{Alpha, Failure, Pair, Prompt, Reply, Usage};
use atlas_router_dialect::chat;
use atlas_router_policy::{Decision, Estimate, Path, Query};
use atlas_router_profiler::Novelty;
use std::{sync::Arc, time::Duration};
use tokio::sync::mpsc;
use uuid::Uuid;

/// Where a request went, and why. Every response says this.
#[derive(Clone)]
pub struct Routing {
    /// Ends in the tenant's name, so that any replica can tell who may grade it.
    pub id: String,
    pub deployment: Arc<Deployment>,
    pub pair: usize,
    pub path: Path,
    pub alpha: Alpha,
    pub cluster: usize,
    pub novelty: Novelty,
    /// The caller's parameters that the pair's model was not sent.
    pub withheld: Vec<&'static str>,
}

impl Routing {
    pub(super) fn new(tenant: &Tenant, deployment: Arc<Deployment>, query: &Query, decision: &Decision) -> Self {
        Self {
            id: [&*Uuid::now_v7().hyphenated().encode_lower(&mut Uuid::encode_buffer()), &tenant.name].join("."),
            deployment,
            pair: decision.ranked[0].pair,
            path: decision.path,
            alpha: query.alpha,
            cluster: query.classification.placement.cluster(),
            novelty: query.classification.novelty,
            withheld: Vec::new(),
        }
    }

    pub(super) fn answered_by(&self, pair: usize, prompt: &Prompt) -> Self {
        let model = self.deployment.pool.spec().models.get(&self.deployment.pair(pair).model);
        let allow_params = model.map(|model| model.allow_params.as_slice()).unwrap_or_default();
        Self { pair, withheld: chat::withheld_parameters(&prompt.parameters, allow_params), ..self.clone() }
    }

    pub fn pair(&self) -> &Pair {
        self.deployment.pair(self.pair)
    }
}

pub fn tenant_of_id(id: &str) -> Result<&str> {
    match id.split_once('.') {
        Some((uuid, tenant)) if Uuid::try_parse(uuid).is_ok() && !tenant.is_empty() => Ok(tenant),
        _ => Err(Cause::Invalid.because("`id` is not that of a Route or a Decide")),
    }
}

pub struct Decided {
    pub routing: Routing,
    pub ranked: Vec<Estimate>,
    /// The first pair was drawn at random, in place of the best.
    pub is_explored: bool,
}

pub struct Routed {
    pub routing: Routing,
    pub reply: Reply,
    pub confidence: f64,
    pub cost_usd: f64,
    pub steps: Vec<Step>,
    /// Goes with the response, as an extension, until its last byte has left.
    pub unsent: Arc<Unsent>,
}

#[derive(Clone, Default)]
pub struct Step {
    /// What a thought weighed and chose. `None` for a route.
    pub thought: Option<String>,
    pub pair: Option<Pair>,
    pub usage: Usage,
    pub cost_usd: f64,
    pub latency: Duration,
    pub failure: Option<Failure>,
    pub belief: f64,
    pub tool_calls: u32,
}

pub enum Event {
    Step(Step),
    /// Comes before the first text.
    Answering(Routing),
    Text(String),
    Done(Box<Routed>),
}

pub(super) type Events = mpsc::Sender<Result<Event>>;
