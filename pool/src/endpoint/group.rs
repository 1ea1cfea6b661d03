//! All the endpoints of one model, which share its limit on calls.

use super::{affinity, place::Endpoint, slot::Slot};
use crate::{
    Caller,
    limits::{Limiter, Permit},
    model::ModelSpec,
    resources::Resources,
};
use atlas_router_core::{Failure, FailureKind, Prompt};
use std::{sync::Arc, time::Duration};

pub(crate) struct Group {
    pub name: String,
    pub spec: Arc<ModelSpec>,
    pub endpoints: Vec<Arc<Endpoint>>,
    calls: Limiter,
}

impl Group {
    pub fn new(name: &str, spec: &ModelSpec, resources: &Arc<Resources>, previous: Option<&Self>) -> Self {
        let spec = Arc::new(spec.clone());
        let previous = previous.map(|previous| previous.endpoints.as_slice()).unwrap_or_default();
        let endpoints = spec.backends.iter().map(|backend| Endpoint::new(name, &spec, backend, resources, previous));
        Self {
            name: name.into(),
            endpoints: endpoints.map(Arc::new).collect(),
            calls: resources.calls_to(name, spec.max_concurrency),
            spec,
        }
    }

    /// How long until some endpoint takes a call, unless one does now.
    pub fn cooling(&self) -> Option<Duration> {
        self.endpoints.iter().map(|endpoint| endpoint.health.wait()).min().flatten()
    }

    pub fn is_ejected(&self) -> bool {
        !self.endpoints.is_empty() && self.endpoints.iter().all(|endpoint| endpoint.health.is_ejected())
    }

    pub async fn load(&self) -> Result<(), Failure> {
        if self.endpoints.is_empty() {
            return Err(no_back_end());
        }
        for endpoint in &self.endpoints {
            endpoint.load().await?;
        }
        Ok(())
    }

    pub(super) fn permit(&self, caller: &dyn Caller) -> Option<Permit> {
        self.calls.try_acquire(caller, 1)
    }

    /// A slot for one run of a pair. It is held across the pair's turns, so that a run is not refused halfway.
    pub fn reserve<'a>(&'a self, caller: &'a Arc<dyn Caller>, prompt: &Prompt) -> Result<Slot<'a>, Failure> {
        let busy = || FailureKind::Busy.because("not called, since it is at its concurrency limit");
        let permit = self.permit(caller.as_ref()).ok_or_else(busy)?;
        let mut endpoints: Vec<_> = self.endpoints.iter().collect();
        if endpoints.len() > 1 {
            let conversation = affinity::conversation_key(caller.name(), prompt);
            let distance = |endpoint: &Endpoint| affinity::distance(conversation, &endpoint.backend);
            endpoints.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        }
        Ok(Slot::new(self, endpoints, caller, permit))
    }
}

pub(super) fn no_back_end() -> Failure {
    FailureKind::NotReady.because("the pool gives it no base_url, endpoints or local to run it with")
}
