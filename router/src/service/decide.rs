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
use atlas_router_policy::{Decision, Mode, Path, Query};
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
        require(request.options.mode != Some(Mode::Policy), "`mode` cannot be policy in Decide, which calls nothing")?;
        let deployment = self.current()?;
        let classification = self.classify(admission, request, &deployment).await?;
        let mut query = Query { will_run: false, ..request.query(tenant, &classification) };
        if query.mode == Mode::Policy {
            query.mode = Mode::Auto;
        }
        let (decision, probability) = choose(&deployment, tenant, &query)?;
        let routing = Routing::new(tenant, deployment, &query, &decision);
        if tenant.keeps_queries() {
            let usage = expected_usage(&routing, &query);
            let sampled = Sampled { usage, answer: Answer::Open, probability: Some(probability) };
            self.kept.add(admission, &routing, &request.prompt, sampled);
        }
        report::decided(tenant, &routing, admission.arrived.elapsed());
        Ok(Decided { routing, ranked: decision.ranked })
    }

    pub(super) async fn classify(
        &self,
        admission: &Admission,
        request: &Request,
        deployment: &Arc<Deployment>,
    ) -> Result<Classification> {
        if !deployment.engine.encoder.is_slow() {
            return Ok(deployment.engine.classify(&request.view)?);
        }
        let tenant = admission.tenant.as_ref();
        let full = || Cause::Overloaded.because("the encoder's queue is full");
        let _place = self.encoder_places.try_acquire(tenant, 1).ok_or_else(full)?;
        let deployment = deployment.clone();
        let text = request.view.clone();
        let classified = self.door.blocking.run(tenant, move || deployment.engine.classify(&text));
        match timeout_at(deadline(admission, request), classified).await {
            Ok(Ok(classification)) => Ok(classification?),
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

/// The decision among the pairs that the tenant may use now, and the chance that its first pair came first.
pub(super) fn choose(deployment: &Deployment, tenant: &Tenant, query: &Query) -> Result<(Decision, f64)> {
    let mut decision = deployment.engine.decide(query, |offer| tenant.settings.allows(&offer.pair))?;
    if query.will_run {
        deployment.remove_unrunnable(&mut decision.ranked)?;
    }
    deployment.remove_cooling(&mut decision.ranked)?;
    let exploration = tenant.settings.exploration;
    if exploration == 0.0 || decision.path == Path::Policy {
        return Ok((decision, 1.0));
    }
    let pairs = decision.ranked.len();
    let mut rng = rand::thread_rng();
    let drawn = if rng.gen_bool(exploration) { rng.gen_range(0..pairs) } else { 0 };
    decision.ranked[..=drawn].rotate_right(1);
    let by_rank = if drawn == 0 { 1.0 - exploration } else { 0.0 };
    Ok((decision, (exploration / pairs as f64 + by_rank).min(1.0)))
}

fn expected_usage(routing: &Routing, query: &Query) -> Usage {
    let stats = routing.deployment.engine.profile.statistics.cell(&query.classification.placement, routing.pair);
    let input_tokens = (query.needs.tokens as f32 + stats.overhead) as u64;
    Usage { input_tokens, output_tokens: stats.output as u64, cached_tokens: 0, estimated: true }
}
