//! A profile and the pool that runs its pairs. It is built whole before it replaces another.

use crate::refusal::{Cause, Result};
use anyhow::Context;
use atlas_router_core::{FailureKind, Pair};
use atlas_router_offline::ToolEmbedder;
use atlas_router_policy::{Engine, Estimate};
use atlas_router_pool::{Pool, PoolSpec, hub};
use atlas_router_profiler::Profile;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub struct Deployment {
    pub engine: Engine,
    pub pool: Pool,
    pub version: String,
    /// For each pair of the profile, why it cannot be run.
    obstacles: Vec<Option<String>>,
}

impl Deployment {
    /// Without a pool, it can only decide. What `previous` has loaded is shared, and so are its limits.
    pub async fn new(
        mut profile: Profile,
        spec: Option<PoolSpec>,
        version: String,
        previous: Option<Arc<Self>>,
    ) -> anyhow::Result<Self> {
        if let Some(spec) = &spec {
            profile.reprice(&spec.offers())?;
        }
        let spec = spec.unwrap_or_default();
        let obstacles = profile.pairs.iter().map(|offer| missing_backend(&spec, &offer.pair.model)).collect();
        let pool = match &previous {
            Some(previous) => previous.pool.reloaded(spec),
            None => Pool::new(spec, Some(Arc::new(ToolEmbedder::default()))),
        };
        let load = move || Engine::load(profile, previous.as_ref().map(|previous| &previous.engine), hub::fetch);
        let engine = tokio::task::spawn_blocking(load).await??;
        Ok(Self { engine, pool, version, obstacles })
    }

    /// Loads models and starts tools ahead of the first request. A tool that cannot work here is turned off.
    pub async fn warm(mut self) -> anyhow::Result<Self> {
        let mut tool_obstacles = BTreeMap::new();
        for (offer, obstacle) in self.engine.profile.pairs.iter().zip(&mut self.obstacles) {
            let Pair { model, tool } = &offer.pair;
            if offer.withdrawn || obstacle.is_some() {
                continue;
            }
            self.pool.prepare_model(model).await.with_context(|| format!("the model {model} cannot be used"))?;
            let Some(tool) = tool else { continue };
            if !tool_obstacles.contains_key(tool) {
                tool_obstacles.insert(tool, prepare_tool(&self.pool, tool).await);
            }
            obstacle.clone_from(&tool_obstacles[tool]);
        }
        Ok(self)
    }

    pub fn pair(&self, position: usize) -> &Pair {
        &self.engine.profile.pairs[position].pair
    }

    /// It is an error if no pair would be left.
    pub(super) fn remove_unrunnable(&self, ranked: &mut Vec<Estimate>) -> Result<()> {
        let obstacle_of_best = self.obstacles[ranked[0].pair].as_ref();
        ranked.retain(|estimate| self.obstacles[estimate.pair].is_none());
        match obstacle_of_best {
            Some(cause) if ranked.is_empty() => Err(Cause::NotReady.because(format!("no pair can be run: {cause}"))),
            _ => Ok(()),
        }
    }

    /// It is an error if no pair would be left.
    pub(super) fn remove_cooling(&self, ranked: &mut Vec<Estimate>) -> Result<()> {
        let mut shortest_wait = Duration::MAX;
        for at in (0..ranked.len()).rev() {
            if let Some(wait) = self.cooling(ranked[at].pair) {
                shortest_wait = shortest_wait.min(wait);
                ranked.remove(at);
            }
        }
        if !ranked.is_empty() {
            return Ok(());
        }
        let message = format!("every model is cooling down after failures: try again in {shortest_wait:.1?}");
        Err(Cause::Unavailable.because(message).retry_after(Some(shortest_wait)))
    }

    pub(super) fn cooling(&self, pair: usize) -> Option<Duration> {
        self.pool.cooling(&self.pair(pair).model)
    }
}

fn missing_backend(spec: &PoolSpec, model: &str) -> Option<String> {
    let has_backend = spec.models.get(model).is_some_and(|model| model.backend.is_some());
    (!has_backend).then(|| format!("{model} has no back end: give --pool a `base_url` or `local` for it"))
}

/// Why the tool cannot work, if so. A server that is merely down may come back.
async fn prepare_tool(pool: &Pool, tool: &str) -> Option<String> {
    let failure = pool.prepare_tool(tool).await.err()?;
    tracing::warn!("the tool {tool} is off: {failure}");
    (failure.kind == FailureKind::NotReady).then_some(failure.reason)
}
