//! Serving requests, whichever protocol brought them: tenants, limits, live calls and the bill.

mod deployment;
mod failover;
mod kept;
mod limits;
mod live;
pub mod metrics;
mod request;
mod route;

pub use deployment::Deployment;
pub use kept::KeptQuery;
pub use request::{Decided, Event, MAX_REQUEST_BYTES, Request, Routed, Routing, Step, tenant_of_id};

use crate::{
    refusal::{Cause, Result, require},
    tenant::{Access, Tenant, Tenants},
};
use arc_swap::{ArcSwap, ArcSwapOption};
use atlas_router_core::{Offer, Usage, answer::Answer};
use atlas_router_policy::{Decision, Mode, Path, Query};
use atlas_router_profiler::{Classification, view};
use limits::{EncoderQueue, RetryBudget, Slots};
use rand::Rng;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub struct Service {
    deployment: ArcSwapOption<Deployment>,
    pub tenants: ArcSwap<Tenants>,
    pub access: Access,
    pub kept: kept::Outbox,
    /// The longest that a request may take.
    timeout: Duration,
    slots: Slots,
    retries: RetryBudget,
    encoder_queue: EncoderQueue,
    ready: watch::Sender<bool>,
    draining: AtomicBool,
    halted: CancellationToken,
}

impl Service {
    pub fn new(access: Access, max_in_flight: usize, timeout: Duration) -> Self {
        Self {
            deployment: ArcSwapOption::empty(),
            tenants: ArcSwap::from_pointee(Tenants::new(Default::default(), Default::default(), None)),
            access,
            kept: Default::default(),
            timeout,
            slots: Slots::new(max_in_flight),
            retries: RetryBudget::new(),
            encoder_queue: EncoderQueue::new(),
            ready: watch::Sender::new(false),
            draining: AtomicBool::new(false),
            halted: CancellationToken::new(),
        }
    }

    /// The tenant that a caller with this `authorization` header acts as.
    pub fn tenant(&self, authorization: Option<&str>, named: &str) -> Result<Arc<Tenant>> {
        let tenants = self.tenants.load();
        let tenant = self.access.caller(authorization, &tenants).and_then(|caller| caller.acting_as(named, &tenants));
        tenant.inspect_err(metrics::counter_of_refusals(None))
    }

    pub async fn decide(&self, tenant: &Tenant, request: Request) -> Result<Decided> {
        let started = Instant::now();
        let decided = async {
            require(request.mode != Some(Mode::Policy), "`mode` cannot be policy in Decide, which calls nothing")?;
            let deployment = self.admit(tenant, &request)?;
            let classification = self.classify(&deployment, &request).await?;
            let mut query = request.query(tenant, &classification, false);
            if query.mode == Mode::Policy {
                query.mode = Mode::Auto;
            }
            let (decision, probability) = choose(&deployment, tenant, &query)?;
            let routing = Routing::new(tenant, deployment, &query, &decision);
            if tenant.settings.keep_queries_days > 0 {
                let cell = routing.deployment.engine.profile.statistics.cell(&classification.placement, routing.pair);
                let input_tokens = (query.needs.tokens as f32 + cell.overhead) as u64;
                let usage =
                    Usage { input_tokens, output_tokens: cell.output as u64, cached_tokens: 0, estimated: true };
                self.kept.push(KeptQuery::new(
                    tenant,
                    &routing,
                    &request.prompt,
                    usage,
                    Some(probability),
                    Answer::Open,
                ));
            }
            metrics::decided(tenant, &routing, started.elapsed());
            Ok(Decided { routing, ranked: decision.ranked })
        };
        decided.await.inspect_err(metrics::counter_of_refusals(Some(tenant)))
    }

    /// Refuses new requests, gives those in flight `grace` to finish, and then ends them.
    pub async fn drain(&self, grace: Duration) {
        self.draining.store(true, Ordering::Relaxed);
        self.ready.send_replace(false);
        let idle = || async {
            while !self.slots.is_idle() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        if tokio::time::timeout(grace, idle()).await.is_err() {
            tracing::warn!("the grace period is over: ending the requests in flight");
            self.halted.cancel();
            idle().await;
        }
    }

    pub fn current(&self) -> Result<Arc<Deployment>> {
        self.deployment.load_full().ok_or_else(|| Cause::Unavailable.because("there is no profile yet: `publish` one"))
    }

    /// Requests in flight finish on the deployment that they began with.
    pub fn deploy(&self, deployment: Deployment) {
        if self.deployment.load().is_some() {
            tracing::info!("now serving the profile {}", deployment.version);
        }
        self.deployment.store(Some(Arc::new(deployment)));
        self.ready.send_modify(|ready| *ready = !self.draining.load(Ordering::Relaxed));
    }

    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.ready.subscribe()
    }

    fn admit(&self, tenant: &Tenant, request: &Request) -> Result<Arc<Deployment>> {
        if self.draining.load(Ordering::Relaxed) {
            return Err(Cause::Unavailable.because("this replica is shutting down"));
        }
        request.check()?;
        tenant.check_rate()?;
        self.current()
    }

    async fn classify(&self, deployment: &Arc<Deployment>, request: &Request) -> Result<Classification> {
        let text = view(&request.prompt.messages);
        if !deployment.engine.encoder.is_slow() {
            return Ok(deployment.engine.classify(&text)?);
        }
        let (deployment, text) = (deployment.clone(), text.into_owned());
        let classification = self.encoder_queue.run(move || Ok(deployment.engine.classify(&text)?));
        let classification = tokio::time::timeout_at(self.deadline(request), classification).await;
        classification.map_err(|_| Cause::Expired.because("the deadline passed while waiting for the encoder"))?
    }

    fn deadline(&self, request: &Request) -> tokio::time::Instant {
        request.arrived + request.timeout.map_or(self.timeout, |timeout| timeout.min(self.timeout))
    }
}

/// The decision among the pairs that the tenant may use now, and the chance that its first pair came first.
fn choose(deployment: &Deployment, tenant: &Tenant, query: &Query) -> Result<(Decision, f64)> {
    let mut decision = deployment.engine.decide(query, |offer: &Offer| tenant.settings.allows(&offer.pair))?;
    deployment.keep_available(&mut decision.ranked, query.runs)?;
    let (rate, pairs) = (tenant.settings.exploration, decision.ranked.len());
    if rate == 0.0 || decision.path == Path::Policy {
        return Ok((decision, 1.0));
    }
    let mut rng = rand::thread_rng();
    let drawn = if rng.gen_bool(rate) { rng.gen_range(0..pairs) } else { 0 };
    decision.ranked[..=drawn].rotate_right(1);
    Ok((decision, (rate / pairs as f64 + if drawn == 0 { 1.0 - rate } else { 0.0 }).min(1.0)))
}
