//! A profile and the pool that runs its pairs. It is built whole before it replaces another.

use super::limits::Slots;
use crate::refusal::{Cause, Result};
use anyhow::Context;
use atlas_router_core::{FailureKind, Pair};
use atlas_router_offline::ToolEmbedder;
use atlas_router_policy::{Engine, Estimate};
use atlas_router_pool::{Endpoint, Pool, PoolSpec, hub};
use atlas_router_profiler::Profile;
use std::{collections::BTreeMap, sync::Arc};

pub struct Deployment {
    pub engine: Engine,
    pub pool: Pool,
    pub version: String,
    /// For each pair of the profile.
    pub(super) runners: Vec<Runner>,
}

pub(super) struct Runner {
    endpoint: Option<Arc<Endpoint>>,
    /// Shared by the pairs of one model.
    pub slots: Arc<Slots>,
    /// Why it cannot be run.
    off: Option<String>,
}

impl Deployment {
    /// Without a pool, it can only decide. What `previous` has loaded is shared.
    pub async fn new(
        mut profile: Profile,
        spec: Option<PoolSpec>,
        version: String,
        previous: Option<Arc<Self>>,
    ) -> anyhow::Result<Self> {
        spec.iter().try_for_each(|spec| profile.reprice(&spec.offers()))?;
        let spec = spec.unwrap_or_default();
        let pool = match &previous {
            Some(previous) => previous.pool.reloaded(spec),
            None => Pool::new(spec, Some(Arc::new(ToolEmbedder::default()))),
        };
        let load = move || Engine::load(profile, previous.as_ref().map(|previous| &previous.engine), hub::fetch);
        let engine = tokio::task::spawn_blocking(load).await??;
        let mut slots = BTreeMap::new();
        let runners = engine.profile.pairs.iter().map(|offer| {
            let name = &offer.pair.model;
            let model = pool.spec().models.get(name).filter(|model| model.backend.is_some());
            let capacity = model.map_or(0, |model| model.max_concurrency);
            Runner {
                endpoint: pool.endpoint(name).ok().cloned(),
                slots: slots.entry(name).or_insert_with(|| Arc::new(Slots::new(capacity))).clone(),
                off: model
                    .is_none()
                    .then(|| format!("{name} has no back end: give --pool a `base_url` or `local` for it")),
            }
        });
        let runners = runners.collect();
        Ok(Self { engine, pool, version, runners })
    }

    /// Loads models and starts tools ahead of the first request. A tool that cannot work here is turned off.
    pub async fn warm(mut self) -> anyhow::Result<Self> {
        let mut tools = BTreeMap::new();
        for (offer, runner) in self.engine.profile.pairs.iter().zip(&mut self.runners) {
            let Pair { model, tool } = &offer.pair;
            if offer.withdrawn || runner.off.is_some() {
                continue;
            }
            self.pool.prepare_model(model).await.with_context(|| format!("the model {model} cannot be used"))?;
            let Some(tool) = tool else { continue };
            if !tools.contains_key(tool) {
                let failure = self.pool.prepare_tool(tool).await.err();
                failure.iter().for_each(|failure| tracing::warn!("the tool {tool} is off: {failure}"));
                tools.insert(tool, failure.filter(|failure| failure.kind == FailureKind::NotReady));
            }
            runner.off = tools[tool].as_ref().map(ToString::to_string);
        }
        Ok(self)
    }

    pub fn pair(&self, position: usize) -> &Pair {
        &self.engine.profile.pairs[position].pair
    }

    /// Removes pairs that are cooling down, and those that cannot run if `runs`. It is an error if none is left.
    pub(super) fn keep_available(&self, ranked: &mut Vec<Estimate>, runs: bool) -> Result<()> {
        let runner = |estimate: &Estimate| &self.runners[estimate.pair];
        if runs {
            let first = runner(&ranked[0]);
            ranked.retain(|estimate| runner(estimate).off.is_none());
            if let Some(cause) = first.off.as_ref().filter(|_| ranked.is_empty()) {
                return Err(Cause::NotReady.because(format!("no pair can be run: {cause}")));
            }
        }
        let mut waits = Vec::new();
        ranked.retain(|estimate| self.cooling(estimate.pair).map(|wait| waits.push(wait)).is_none());
        match waits.into_iter().min().filter(|_| ranked.is_empty()) {
            None => Ok(()),
            Some(wait) => Err(Cause::Unavailable
                .because(format!("every model is cooling down after failures: try again in {wait:.1?}"))
                .retry_after(Some(wait))),
        }
    }

    pub(super) fn cooling(&self, pair: usize) -> Option<std::time::Duration> {
        self.runners[pair].endpoint.as_ref()?.cooling()
    }
}
