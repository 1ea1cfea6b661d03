//! What one replica holds between requests: its deployment, its tenants and its limits.

use super::{
    admission::{Admission, Capacity, Limits, Memory, Rpc},
    deployment::Deployment,
    kept::Outbox,
};
use crate::{
    metrics,
    refusal::{Cause, Result},
    tenant::{Access, Principal, Tenant, Tenants},
};
use arc_swap::{ArcSwap, ArcSwapOption};
use atlas_router_pool::limits::{Limiter, cores};
use axum::http::HeaderMap;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// About half a second of a transformer's work.
const ENCODER_PLACES_PER_CORE: usize = 64;
/// Between two looks at whether the last request has ended.
const DRAIN_PAUSE: Duration = Duration::from_millis(20);
/// Between two looks at whether any model can answer. Probes come far less often.
const READINESS_PAUSE: Duration = Duration::from_millis(250);
/// For halted requests to settle their bills, which takes them no time to speak of.
const HALT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Service {
    deployment: ArcSwapOption<Deployment>,
    pub tenants: ArcSwap<Tenants>,
    pub access: Access,
    pub kept: Outbox,
    pub(super) capacity: Capacity,
    /// For queries that wait for a slow encoder.
    pub(super) encoder_places: Limiter,
    ready: watch::Sender<bool>,
    is_draining: AtomicBool,
    /// Ends the requests in flight.
    pub(super) halted: CancellationToken,
}

impl Service {
    pub fn new(access: Access, limits: Limits) -> Self {
        Self {
            deployment: ArcSwapOption::empty(),
            tenants: ArcSwap::from_pointee(Tenants::new(Default::default(), Default::default(), None)),
            access,
            kept: Outbox::default(),
            capacity: Capacity::new(limits),
            encoder_places: Limiter::new(cores() * ENCODER_PLACES_PER_CORE),
            ready: watch::Sender::new(false),
            is_draining: AtomicBool::new(false),
            halted: CancellationToken::new(),
        }
    }

    /// Who a caller with these headers is.
    pub fn identify(&self, headers: &HeaderMap) -> Result<Principal> {
        let principal = self.access.principal(headers, &self.tenants.load());
        principal.inspect_err(|refusal| metrics::refused(None, refusal.cause))
    }

    /// The tenant that a caller acts as. `named` is empty if the request names none.
    pub fn tenant(&self, principal: &Principal, named: &str) -> Result<Arc<Tenant>> {
        let tenant = principal.acting_as(named, &self.tenants.load());
        tenant.inspect_err(|refusal| metrics::refused(None, refusal.cause))
    }

    pub fn admit(&self, tenant: &Arc<Tenant>, rpc: Rpc) -> Result<Admission> {
        let admission = if self.is_draining.load(Relaxed) && rpc != Rpc::Feedback {
            Err(Cause::Unavailable.because("this replica is shutting down"))
        } else {
            self.capacity.admit(tenant, rpc)
        };
        admission.inspect_err(|refusal| metrics::refused(Some(&tenant.name), refusal.cause))
    }

    /// The longest that a request may take.
    pub fn timeout(&self) -> Duration {
        self.capacity.timeout
    }

    pub fn memory_for_unnamed(&self, bytes: usize) -> Result<Memory> {
        self.capacity.memory_for_unnamed(bytes)
    }

    /// Does work whose time grows with the request's size, off the async threads if the request is large.
    pub async fn in_proportion<T: Send + 'static>(
        &self,
        admission: &Admission,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !admission.memory.is_large() {
            return work();
        }
        self.capacity
            .blocking
            .run(admission.tenant.as_ref(), work)
            .await
            .map_err(|error| Cause::Internal.because(error))?
    }

    /// Refuses new requests, gives those in flight and abandoned calls `grace` to finish, and then ends them.
    pub async fn drain(&self, grace: Duration) {
        self.is_draining.store(true, Relaxed);
        self.ready.send_replace(false);
        let finished = async || {
            while !self.capacity.is_idle() {
                tokio::time::sleep(DRAIN_PAUSE).await;
            }
        };
        let billed = async {
            finished().await;
            while self.current().is_ok_and(|current| current.pool.has_abandoned_calls()) {
                tokio::time::sleep(DRAIN_PAUSE).await;
            }
        };
        if tokio::time::timeout(grace, billed).await.is_err() {
            tracing::warn!("the grace period is over: ending the requests in flight");
            self.halted.cancel();
            // A request that is still uploading has spent nothing, and goes with its connection.
            tokio::time::timeout(HALT_PATIENCE, finished()).await.ok();
        }
    }

    pub fn current(&self) -> Result<Arc<Deployment>> {
        self.deployment.load_full().ok_or_else(|| Cause::Unavailable.because("this replica is starting"))
    }

    /// Requests in flight finish on the deployment that they began with.
    pub fn deploy(&self, deployment: Deployment) {
        if deployment.engine().is_ok() && self.current().is_ok_and(|previous| previous.is_ready()) {
            tracing::info!("now serving the profile {}", deployment.version);
        }
        self.deployment.store(Some(Arc::new(deployment)));
        self.update_readiness();
    }

    /// Keeps readiness in step with the models' health. Runs forever.
    pub async fn watch_models(&self) {
        loop {
            tokio::time::sleep(READINESS_PAUSE).await;
            self.update_readiness();
        }
    }

    fn update_readiness(&self) {
        self.ready.send_if_modified(|ready| {
            let is_ready = !self.is_draining.load(Relaxed) && self.current().is_ok_and(|current| current.is_ready());
            std::mem::replace(ready, is_ready) != is_ready
        });
    }

    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.ready.subscribe()
    }
}
