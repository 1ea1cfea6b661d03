//! What comes of a request, apart from any protocol.

use super::{choice::Choice, deployment::Deployment, task::task_in};
use crate::{
    refusal::{Cause, Result},
    tenant::{Tenant, Unsent},
};
use atlas_router_core::{Alpha, Checks, Delta, Failure, FailureKind, Pair, Prompt, Reply, Usage};
use atlas_router_policy::{Estimate, Path};
use atlas_router_profiler::Novelty;
use std::{sync::Arc, time::Duration};
use tokio::sync::mpsc;
use uuid::Uuid;

/// Where a request went, and why. Every response says this.
#[derive(Clone)]
pub struct Routing {
    pub id: String,
    pub deployment: Arc<Deployment>,
    pub pair: usize,
    /// The one that was to be tried first, and why.
    pub(super) first_pair: usize,
    pub(super) first_reason: &'static str,
    pub path: Path,
    pub alpha: Alpha,
    pub cluster: usize,
    pub novelty: Novelty,
    /// The caller's parameters that the pair's model was not sent.
    pub withheld: Vec<String>,
    /// The pairs that were tried and gave no answer.
    pub failures: Vec<(Pair, Failure)>,
    /// Of the answer, once it is whole.
    pub checks: Checks,
    /// Of the call that answers. Until that has ended, it has only the input, which may be a guess.
    pub usage: Usage,
}

impl Routing {
    pub(super) fn new(tenant: &Tenant, choice: &Choice) -> Self {
        Self {
            id: choice.request.belonging.request_id(&tenant.name, choice.is_step),
            deployment: choice.deployment.clone(),
            pair: choice.first_pair(),
            first_pair: choice.first_pair(),
            first_reason: choice.reason(),
            path: choice.decision.path,
            alpha: choice.alpha,
            cluster: choice.classification.map_or(0, |classification| classification.placement.cluster()),
            novelty: choice.classification.map(|classification| classification.novelty).unwrap_or_default(),
            withheld: Vec::new(),
            failures: Vec::new(),
            checks: Checks::default(),
            usage: Usage { input_tokens: choice.request.needs.tokens, estimated: true, ..Usage::default() },
        }
    }

    /// After the calls that are `steps`.
    pub(super) fn answered_by(&self, pair: usize, prompt: &Prompt, steps: &[Step]) -> Self {
        let model = self.deployment.pool.spec().models.get(&self.deployment.pair(pair).model);
        let withheld = model.map(|model| model.rules.withheld(prompt)).unwrap_or_default();
        let answering = Some(self.deployment.pair(pair));
        let others = steps.iter().filter(|step| step.failure.is_some() || step.pair.as_ref() != answering);
        let failures = others.filter_map(|step| Some((step.pair.clone()?, step.why_in_vain()?))).collect();
        Self { pair, withheld, failures, ..self.clone() }
    }

    pub fn pair(&self) -> &Pair {
        self.deployment.pair(self.pair)
    }
}

/// What the id of a request tells.
pub struct RequestId<'a> {
    pub text: &'a str,
    pub tenant: &'a str,
    /// Seconds since 1970.
    pub time: i64,
    /// The key or the alias of its task.
    pub task: Option<i64>,
}

impl<'a> RequestId<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let invalid = || Cause::Invalid.because("`id` is not that of a Route or a Decide");
        let (uuid, tenant) = text.split_once('.').filter(|(_, tenant)| !tenant.is_empty()).ok_or_else(invalid)?;
        let uuid = Uuid::try_parse(uuid).map_err(|_| invalid())?;
        let time = uuid.get_timestamp().map_or(0, |made| made.to_unix().0 as i64);
        Ok(Self { text, tenant, time, task: task_in(uuid) })
    }
}

pub struct Decided {
    pub routing: Routing,
    pub ranked: Vec<Estimate>,
}

pub struct Routed {
    pub routing: Routing,
    pub reply: Reply,
    pub confidence: Option<f64>,
    /// The planner wrote the answer.
    pub is_composed: bool,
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
    pub checks: Checks,
    pub belief: f64,
    pub tool_calls: u32,
    /// A thought of the planner's was held back by the request's limits.
    pub is_constrained: bool,
}

impl Step {
    /// Why its call failed, unless that may lie with what was asked.
    pub fn outage(&self) -> Option<&Failure> {
        use FailureKind::{NoAnswer, Rejected, TooLong, Unfit};
        self.failure.as_ref().filter(|failure| !matches!(failure.kind, NoAnswer | Rejected | TooLong | Unfit))
    }

    pub fn is_broken_turn(&self) -> bool {
        self.thought.is_some() && self.failure.is_some()
    }

    /// Its call's failure, or what is wrong with the form of its reply.
    fn why_in_vain(&self) -> Option<Failure> {
        let failed = || self.checks.failed_labels().join(", ");
        let malformed = || FailureKind::NoAnswer.because(format!("its reply failed these checks: {}", failed()));
        self.failure.clone().or_else(|| self.checks.is_malformed().then(malformed))
    }
}

pub enum Event {
    Step(Step),
    /// Comes before the first delta.
    Answering(Routing),
    Delta(Delta),
    Done(Box<Routed>),
}

pub(super) type Events = mpsc::Sender<Result<Event>>;
