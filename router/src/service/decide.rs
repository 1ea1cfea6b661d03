//! Deciding for a tenant: all of `Decide`, and the first half of `Route`.

use super::{
    admission::Admission,
    deployment::Deployment,
    kept::Sampled,
    replica::Service,
    report,
    request::Request,
    response::{Decided, Routing},
};
use crate::{
    refusal::{Cause, Result, require},
    tenant::Tenant,
};
use atlas_router_core::{Usage, answer::Answer};
use atlas_router_policy::{Decision, Estimate, Mode, Path, Query, named};
use atlas_router_profiler::Classification;
use rand::Rng;
use std::sync::Arc;
use tokio::time::{Instant, timeout_at};

impl Service {
    pub async fn decide(&self, admission: Admission, request: Request) -> Result<Decided> {
        self.rank(&admission, &request).await.map_err(|refusal| admission.counted(refusal))
    }

    async fn rank(&self, admission: &Admission, request: &Request) -> Result<Decided> {
        let tenant = &admission.tenant;
        let needs_replies = request.options.mode.is_some_and(Mode::needs_replies);
        require(!needs_replies, "`mode` cannot be policy or planner in Decide, which calls nothing")?;
        let deployment = self.current()?;
        let classification = self.classify_if_needed(admission, request, &deployment).await?;
        let mut query =
            classification.as_ref().map(|classification| request.query(tenant, &deployment, classification));
        if let Some(query) = &mut query {
            query.will_run = false;
            if query.mode.needs_replies() {
                query.mode = Mode::Auto;
            }
        }
        let Choice { decision, probability, is_explored } = choose(&deployment, tenant, request, query.as_ref())?;
        request.was_read_by(&deployment.offers[decision.ranked[0].pair], tenant);
        let routing = Routing::new(tenant, deployment.clone(), request, query.as_ref(), &decision);
        if tenant.keeps_queries() {
            let usage = expected_usage(&routing, request, query.as_ref());
            let sampled = Sampled { usage, answer: Answer::Open, latency_ms: None, probability };
            self.kept.add(admission, &routing, &request.prompt, sampled);
        }
        report::decided(tenant, &routing, admission.arrived.elapsed());
        Ok(Decided { routing, ranked: decision.ranked, is_explored, keeps_loop: decision.keeps_loop })
    }

    /// A request that names its model is classified only for the sake of the query that is kept.
    pub(super) async fn classify_if_needed(
        &self,
        admission: &Admission,
        request: &Request,
        deployment: &Arc<Deployment>,
    ) -> Result<Option<Classification>> {
        let is_needed = fixed_model(deployment, request).is_none()
            || (admission.tenant.keeps_queries() && deployment.engine().is_ok());
        if is_needed { self.classify(admission, request, deployment).await.map(Some) } else { Ok(None) }
    }

    pub(super) async fn classify(
        &self,
        admission: &Admission,
        request: &Request,
        deployment: &Arc<Deployment>,
    ) -> Result<Classification> {
        let engine = deployment.engine()?;
        let has_image = request.needs.vision();
        if !engine.encoder.is_slow() {
            return Ok(engine.classify(&request.view, has_image)?);
        }
        let tenant = admission.tenant.as_ref();
        let full = || Cause::Overloaded.because("the encoder's queue is full");
        let _place = self.encoder_places.try_acquire(tenant, 1).ok_or_else(full)?;
        let deployment = deployment.clone();
        let text = request.view.clone();
        let classified =
            self.capacity.blocking.run(tenant, move || Ok(deployment.engine()?.classify(&text, has_image)?));
        match timeout_at(deadline(admission, request), classified).await {
            Ok(Ok(classification)) => classification,
            Ok(Err(error)) => Err(Cause::Internal.because(error)),
            Err(_) => Err(Cause::Expired.because("the deadline passed while waiting for the encoder")),
        }
    }
}

/// The caller's, unless the server's own comes first.
pub(super) fn deadline(admission: &Admission, request: &Request) -> Instant {
    let own = admission.memory.deadline;
    request.options.timeout.map_or(own, |timeout| own.min(admission.arrived + timeout))
}

pub(super) struct Choice {
    pub decision: Decision,
    /// The chance that its first pair came first. `None` if earlier calls or the caller led to it.
    pub probability: Option<f64>,
    pub is_explored: bool,
}

/// The model that answers with no routing, if there is one.
fn fixed_model<'a>(deployment: &'a Deployment, request: &'a Request) -> Option<&'a str> {
    request.named_model().or(deployment.default_model())
}

/// `query` is there unless the model is fixed.
pub(super) fn choose(
    deployment: &Deployment,
    tenant: &Tenant,
    request: &Request,
    query: Option<&Query>,
) -> Result<Choice> {
    let model = fixed_model(deployment, request);
    if let Some(query) = query.filter(|_| model.is_none()) {
        return choose_best(deployment, tenant, query);
    }
    let pair = deployment.find_named(model.unwrap_or_default(), tenant)?;
    let decision = named::decide(&deployment.offers, pair, &request.needs)?;
    Ok(Choice { decision, probability: None, is_explored: false })
}

/// Among the pairs that the tenant may use now.
fn choose_best(deployment: &Deployment, tenant: &Tenant, query: &Query) -> Result<Choice> {
    let mut decision = deployment.engine()?.decide(query, |offer| tenant.settings.may_use.allows(offer))?;
    if query.will_run {
        deployment.remove_unrunnable(&mut decision.ranked)?;
    }
    deployment.remove_cooling(&mut decision.ranked)?;
    if let Some(left_usd) = tenant.left_usd().filter(|_| query.will_run) {
        // A whole reply from a cheaper pair is worth more than the start of one from the best.
        decision.keeps_loop &= decision.ranked[0].cost <= left_usd;
        decision.ranked.sort_by_key(|estimate| estimate.cost > left_usd);
    }
    let exploration = tenant.settings.exploration;
    let is_free_choice = !matches!(decision.path, Path::Policy | Path::Planner) && !decision.keeps_loop;
    if exploration == 0.0 || !is_free_choice {
        return Ok(Choice { decision, probability: is_free_choice.then_some(1.0), is_explored: false });
    }
    let lateness = |estimate: &Estimate| estimate.lateness(query.max_latency_ms);
    let pairs =
        decision.ranked.iter().take_while(|estimate| lateness(estimate) == lateness(&decision.ranked[0])).count();
    let mut rng = rand::thread_rng();
    let drawn = if rng.gen_bool(exploration) { rng.gen_range(0..pairs) } else { 0 };
    decision.ranked[..=drawn].rotate_right(1);
    let by_rank = if drawn == 0 { 1.0 - exploration } else { 0.0 };
    let probability = (exploration / pairs as f64 + by_rank).min(1.0);
    Ok(Choice { decision, probability: Some(probability), is_explored: drawn != 0 })
}

fn expected_usage(routing: &Routing, request: &Request, query: Option<&Query>) -> Usage {
    let profile = routing.deployment.engine().ok().map(|engine| &engine.profile);
    let profiled = profile.filter(|profile| routing.pair < profile.pairs.len()).zip(query);
    let stats = profiled.map(|(profile, query)| profile.statistics.cell(&query.classification.placement, routing.pair));
    let (overhead, output) = stats.map_or((0.0, 0.0), |stats| (stats.overhead, stats.output));
    let input_tokens = (request.needs.tokens as f32 + overhead) as u64;
    Usage { input_tokens, output_tokens: output as u64, tool_uses: 1, estimated: true, ..Usage::default() }
}
