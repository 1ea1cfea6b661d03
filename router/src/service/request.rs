//! A request, apart from any protocol.

use super::{
    admission::Admission,
    deadline::Deadline,
    deployment::{Deployment, Meaning},
    task::Belonging,
    trace::Trace,
};
use crate::{
    refusal::{Cause, Result, require},
    tenant::{Prefixes, Tenant},
};
use atlas_router_core::{Alpha, Dialect, Json, Needs, Prompt, Role, ToolDefinition};
use atlas_router_dialect::{CachedPart, MAX_STOPS, WholeRequest};
use atlas_router_policy::Mode;
use atlas_router_pool::AUTO;
use atlas_router_profiler::{View, tasks::toolset};
use bytes::Bytes;
use std::time::{Duration, Instant};

pub struct Request {
    pub prompt: Prompt,
    pub(super) needs: Needs,
    pub view: View,
    pub(super) prefixes: Prefixes,
    pub(super) belonging: Belonging,
    pub options: RequestOptions,
    /// As it came, if that was in a dialect. The prompt shares its bytes.
    pub body: Option<(Dialect, Bytes)>,
    /// `None` unless it is traced.
    pub(super) trace: Option<Trace>,
}

/// What a caller may say besides the prompt.
#[derive(Default)]
pub struct RequestOptions {
    /// Empty if the caller gave none.
    pub model: String,
    pub alpha: Option<f64>,
    pub mode: Option<Mode>,
    pub max_cost_usd: Option<f64>,
    pub max_latency_ms: Option<f64>,
    /// A stream sends reasoning as it is written.
    pub stream_reasoning: bool,
    pub timeout: Option<Duration>,
    /// Pairs whose tools may write are left out.
    pub bars_writes: bool,
}

impl Request {
    /// Takes time in proportion to the prompt.
    pub fn new(
        mut prompt: Prompt,
        mut options: RequestOptions,
        tenant: &Tenant,
        deployment: &Deployment,
    ) -> Result<Self> {
        check_prompt(&prompt)?;
        if let Some(alpha) = options.alpha.filter(|alpha| Alpha::try_from(*alpha).is_err()) {
            return Err(Cause::Invalid.because(format!("`alpha` must be from 0 to 1, not {alpha}")));
        }
        require(options.max_cost_usd.is_none_or(|most| most >= 0.0), "`max_cost_usd` must be 0 or more")?;
        require(options.max_latency_ms.is_none_or(|most| most > 0.0), "`max_latency_ms` must be above 0")?;
        let Meaning { model, is_fixed } = deployment.meaning_of(&options.model, tenant);
        options.model = model;
        prompt.parameters.is_model_named = is_fixed;
        let prefixes = Prefixes::of(&prompt, prompt.parameters.session.as_deref());
        let has_callers_tools =
            prompt.parameters.tools.iter().any(|tool| !matches!(tool, ToolDefinition::Hosted { .. }));
        let plain_toolsets = deployment.tasks.as_ref().map(|tasks| &tasks.plain_toolsets).filter(|it| !it.is_empty());
        let is_agent =
            has_callers_tools && !plain_toolsets.is_some_and(|plain| plain.contains(&toolset(&prompt, &tenant.name)));
        let has_kinds = deployment.engine().is_ok_and(|engine| engine.profile.clusters.kind_count() > 0);
        Ok(Self {
            belonging: Belonging::of(&prompt, &tenant.name, is_agent),
            needs: prompt.needs(),
            view: if has_kinds { View::of(&prompt) } else { View::without_instructions(&prompt) },
            prefixes,
            prompt,
            options,
            body: None,
            trace: None,
        })
    }

    /// The id that it has in `Route`, which a stream may need before anything is chosen.
    pub fn step_id(&self, tenant: &Tenant) -> String {
        self.belonging.request_id(&tenant.name, true)
    }

    /// The model that must answer, unless the router is to choose.
    pub fn named_model(&self) -> Option<&str> {
        self.prompt.parameters.is_model_named.then_some(&self.options.model)
    }

    /// As it is kept.
    pub(super) fn whole(&self) -> Option<WholeRequest> {
        let Some((dialect, body)) = &self.body else {
            return WholeRequest::of_prompt(&self.prompt, self.named_model().unwrap_or(AUTO));
        };
        Some(WholeRequest::of_served(*dialect, &Json::parse(body.clone()).ok()?, self.prompt.parameters.betas.clone()))
    }

    /// The caller's deadline, unless the server's own comes first.
    pub(super) fn deadline(&self, admission: &Admission) -> Deadline {
        Deadline::new(admission.arrived, admission.memory.deadline, self.options.timeout)
    }

    /// Remembers that a pair has read this, if that can change a price or keep a tool loop.
    pub(super) fn was_read_by(&self, deployment: &Deployment, pair: usize, tenant: &Tenant) {
        let offer = &deployment.offers[pair];
        if offer.prices.depend_on_cache() || self.needs.own_tools {
            let cached_tokens = self.tokens_cached_by(deployment, &offer.pair.model);
            tenant.account.sessions.record(&self.prefixes, cached_tokens, &offer.pair, Instant::now());
        }
    }

    /// How much of it a model has in its cache, once it has read it.
    pub(super) fn tokens_cached_by(&self, deployment: &Deployment, model: &str) -> u64 {
        let model = deployment.pool.spec().models.get(model);
        match model.map_or(CachedPart::Whole, |model| model.rules.cached_part(&self.prompt)) {
            CachedPart::Nothing => 0,
            CachedPart::Instructions => self.prompt.instruction_tokens(),
            CachedPart::Whole => self.needs.tokens,
        }
    }
}

fn check_prompt(prompt: &Prompt) -> Result<()> {
    let parameters = &prompt.parameters;
    require(!prompt.is_blank(), "`query` or `messages` must hold some text or an image")?;
    let roles_are_known = prompt.messages.iter().all(|message| message.role != Role::Other);
    require(roles_are_known, "`role` must be system, developer, user, assistant or tool")?;
    require(parameters.max_output_tokens != Some(0), "`max_output_tokens` (`max_tokens` over HTTP) must be 1 or more")?;
    require((0.0..=2.0).contains(&parameters.temperature.unwrap_or(0.0)), "`temperature` must be from 0 to 2")?;
    require(parameters.stop.len() <= MAX_STOPS, "`stop` is over the limit of 16")?;
    require(!parameters.stop.iter().any(String::is_empty), "`stop` must not hold an empty text")
}
