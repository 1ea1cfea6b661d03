//! Requests and their results, apart from any protocol.

use super::Deployment;
use crate::{
    refusal::{Cause, Result, require},
    tenant::Tenant,
};
use atlas_router_core::{Alpha, Failure, Pair, Prompt, Usage};
use atlas_router_policy::{Decision, Estimate, Mode, Path, Query};
use atlas_router_pool::Reply;
use atlas_router_profiler::{Classification, Novelty};
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;
use uuid::Uuid;

/// A million tokens are about 4 MB. The rest is room for images.
pub const MAX_REQUEST_BYTES: usize = 32 << 20;
const MAX_MESSAGES: usize = 10_000;
const MAX_STOPS: usize = 16;
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

pub struct Request {
    pub prompt: Prompt,
    pub alpha: Option<Alpha>,
    pub mode: Option<Mode>,
    pub max_cost_usd: Option<f64>,
    pub arrived: Instant,
    pub timeout: Option<Duration>,
}

impl Request {
    pub fn new(prompt: Prompt, alpha: Option<f64>, mode: Option<Mode>) -> Result<Self> {
        let in_range = |alpha| {
            Alpha::try_from(alpha)
                .map_err(|_| Cause::Invalid.because(format!("`alpha` must be from 0 to 1, not {alpha}")))
        };
        let alpha = alpha.map(in_range).transpose()?;
        Ok(Self { prompt, alpha, mode, max_cost_usd: None, arrived: Instant::now(), timeout: None })
    }

    pub(super) fn check(&self) -> Result<()> {
        let Prompt { messages, parameters } = &self.prompt;
        require(messages.len() <= MAX_MESSAGES, "`messages` is over the limit of 10000")?;
        require(!self.prompt.is_blank(), "`query` or `messages` must hold some text or an image")?;
        let roles_known = messages.iter().all(|message| ROLES.contains(&message.role.as_str()));
        require(roles_known, "`role` must be system, developer, user, assistant or tool")?;
        require(
            parameters.max_output_tokens != Some(0),
            "`max_output_tokens` (`max_tokens` over HTTP) must be 1 or more",
        )?;
        let temperature = parameters.temperature.unwrap_or_default();
        require((0.0..=2.0).contains(&temperature), "`temperature` must be from 0 to 2")?;
        require(parameters.stop.len() <= MAX_STOPS, "`stop` is over the limit of 16")?;
        require(!parameters.stop.iter().any(String::is_empty), "`stop` must not hold an empty text")?;
        require(self.max_cost_usd.is_none_or(|most| most >= 0.0), "`max_cost_usd` must be 0 or more")
    }

    pub(super) fn query<'a>(&self, tenant: &Tenant, classification: &'a Classification, runs: bool) -> Query<'a> {
        let (alpha, mode) = (tenant.alpha(self.alpha), self.mode.unwrap_or(tenant.settings.mode));
        Query { classification, needs: self.prompt.needs(), alpha, mode, runs }
    }
}

/// What every response says.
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
        }
    }

    pub fn pair(&self) -> &Pair {
        self.deployment.pair(self.pair)
    }
}

pub fn tenant_of_id(id: &str) -> Result<&str> {
    let parts = id.split_once('.').filter(|(uuid, tenant)| Uuid::try_parse(uuid).is_ok() && !tenant.is_empty());
    parts.map(|(_, tenant)| tenant).ok_or_else(|| Cause::Invalid.because("`id` is not that of a Route or a Decide"))
}

pub struct Decided {
    pub routing: Routing,
    pub ranked: Vec<Estimate>,
}

pub struct Routed {
    pub routing: Routing,
    pub reply: Reply,
    pub confidence: f64,
    pub cost_usd: f64,
    pub steps: Vec<Step>,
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
