//! A profile and the pool that runs its pairs. It is built whole before it replaces another.

use crate::{
    refusal::{Cause, Result},
    starter,
    tenant::Tenant,
};
use anyhow::Context;
use atlas_router_core::{FailureKind, Offer, Pair};
use atlas_router_offline::ToolEmbedder;
use atlas_router_policy::{Decision, Engine, Exclusion};
use atlas_router_pool::{AUTO, Pool, PoolSpec, hub};
use atlas_router_profiler::{Profile, ProfileFile, Recommended, tasks::TaskProfile};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub struct Deployment {
    engine: Option<Engine>,
    /// With these, an agent's task is not routed by its text.
    pub tasks: Option<TaskProfile>,
    pub pool: Pool,
    /// Empty without a profile.
    pub version: String,
    /// Why the published profile is not the one in service, if so.
    pub notice: Option<String>,
    /// The profile's pairs at their positions there, and then the pool's others, which only a name can reach.
    pub offers: Vec<Offer>,
    /// For each offer, why it cannot be run.
    obstacles: Vec<Option<String>>,
}

/// What the name in a request comes to.
pub struct Meaning {
    /// The model that would answer if there were no routing. Empty if the name says nothing of that.
    pub model: String,
    /// That model must answer.
    pub is_fixed: bool,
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
        let unprofiled = Self::offering(profile.pairs.clone(), spec.unwrap_or_default(), previous.as_deref());
        let tasks = profile.tasks.take();
        let load = move || Engine::load(profile, previous.as_ref().and_then(|old| old.engine.as_ref()), hub::fetch);
        let engine = tokio::task::spawn_blocking(load).await??;
        Ok(Self { engine: Some(engine), tasks, version, ..unprofiled })
    }

    pub fn with_tasks(self, tasks: TaskProfile, version: String) -> Self {
        Self { tasks: Some(tasks), version, ..self }
    }

    pub fn without_profile(spec: PoolSpec, previous: Option<&Self>) -> Self {
        Self::offering(Vec::new(), spec, previous)
    }

    fn offering(mut offers: Vec<Offer>, spec: PoolSpec, previous: Option<&Self>) -> Self {
        for offer in spec.offers() {
            if offers.iter().all(|known| known.pair != offer.pair) {
                offers.push(offer);
            }
        }
        let obstacles = offers.iter().map(|offer| missing_backend(&spec, &offer.pair.model)).collect();
        let pool = match previous {
            Some(previous) => previous.pool.reloaded(spec),
            None => Pool::new(spec, Some(Arc::new(ToolEmbedder::default()))),
        };
        Self { engine: None, tasks: None, pool, version: String::new(), notice: None, offers, obstacles }
    }

    pub fn engine(&self) -> Result<&Engine> {
        let missing = "there is no profile yet: `publish` one, name a model, or give the pool a `default_model`";
        self.engine.as_ref().ok_or_else(|| Cause::Unavailable.because(self.notice.as_deref().unwrap_or(missing)))
    }

    pub fn recommended(&self) -> Recommended {
        self.engine.as_ref().and_then(|engine| engine.profile.recommended).unwrap_or_default()
    }

    pub fn has_published_profile(&self) -> bool {
        (self.engine.is_some() || self.tasks.is_some()) && self.version != starter::VERSION
    }

    /// With the pool's prices and limits.
    pub fn profile(&self) -> Result<ProfileFile> {
        match self.tasks.clone() {
            Some(tasks) => Ok(ProfileFile::new(self.engine.as_ref().map(|engine| engine.profile.clone()), tasks)),
            None => Ok(self.engine()?.profile.clone().into()),
        }
    }

    /// The model that answers `auto` for want of a profile.
    pub fn default_model(&self) -> Option<&str> {
        self.pool.spec().default_model.as_deref().filter(|_| self.engine.is_none())
    }

    /// Whether `auto` has a pair that can be run, and not every model is ejected. A pool with no back ends is there
    /// only to decide, and always can.
    pub fn is_ready(&self) -> bool {
        let is_for_auto = |position: &usize| match &self.engine {
            Some(engine) => *position < engine.profile.pairs.len() && !self.offers[*position].withdrawn,
            None => self.default_model().is_some_and(|model| *self.pair(*position) == Pair::new(model, None)),
        };
        let mut for_auto = (0..self.offers.len()).filter(is_for_auto);
        let mut runnable = self.pool.spec().models.iter().filter(|(_, model)| !model.backends.is_empty()).peekable();
        if runnable.peek().is_none() {
            return for_auto.next().is_some();
        }
        for_auto.any(|position| self.obstacles[position].is_none())
            && runnable.any(|(name, _)| !self.pool.is_ejected(name))
    }

    /// The models that a tenant may name.
    pub fn models_for<'a>(&'a self, tenant: &'a Tenant) -> impl Iterator<Item = &'a Offer> {
        let runnable = self.offers.iter().zip(&self.obstacles).filter(|(_, obstacle)| obstacle.is_none());
        runnable
            .map(|(offer, _)| offer)
            .filter(|offer| offer.pair.tool.is_none() && tenant.settings.may_use.allows(offer))
    }

    pub fn meaning_of(&self, name: &str, tenant: &Tenant) -> Meaning {
        if name.is_empty() || name == AUTO {
            return Meaning { model: String::new(), is_fixed: false };
        }
        let meant = self.pool.spec().meaning_among(name, |model| tenant.settings.may_use.allows_model(model));
        let model = if meant == AUTO { name } else { meant };
        let is_routed = meant == AUTO || tenant.settings.route_named;
        // Until the router has learned something, or is told to explore, to turn it on must change nobody's model.
        let explores = self.engine.is_none() && tenant.settings.exploration > 0.0;
        let is_kept = || !self.has_published_profile() && !explores && self.has_model_for(tenant, model);
        Meaning { model: model.into(), is_fixed: !is_routed || is_kept() }
    }

    pub fn has_model_for(&self, tenant: &Tenant, model: &str) -> bool {
        self.models_for(tenant).any(|offer| offer.pair.model == model)
    }

    /// The position of the model that would answer with no router: the one that is `named`, or else the default one.
    pub fn unrouted(&self, named: &str) -> Option<usize> {
        let position = |model: &str| {
            self.offers
                .iter()
                .position(|offer| offer.pair.tool.is_none() && !offer.withdrawn && offer.pair.model == model)
        };
        position(named).or_else(|| position(self.pool.spec().default_model.as_deref()?))
    }

    /// Empty unless it is a model of the pool, and not the default one.
    pub fn named_besides_default<'a>(&self, named: &'a str) -> &'a str {
        let spec = self.pool.spec();
        if spec.models.contains_key(named) && spec.default_model.as_deref() != Some(named) { named } else { "" }
    }

    pub(super) fn can_run(&self, pair: usize) -> bool {
        self.obstacles[pair].is_none() && !self.offers[pair].withdrawn
    }

    /// The position of the model that a tenant has named.
    pub fn find_named(&self, model: &str, tenant: &Tenant) -> Result<usize> {
        let pair = Pair::new(model, None);
        let cause = match self.offers.iter().position(|offer| offer.pair == pair && !offer.withdrawn) {
            Some(position) if tenant.settings.may_use.allows_model(model) => return Ok(position),
            Some(_) => Cause::Forbidden,
            None => Cause::NotFound,
        };
        let others: String = self.models_for(tenant).map(|offer| format!(", `{}`", offer.pair.model)).collect();
        let mut message =
            format!("the model `{model:.80}` is not among those that this tenant may ask for: `{AUTO}`{others}");
        if cause == Cause::NotFound {
            message += &format!(
                ". Give that name a meaning under [aliases] in the pool, \
                 or have every name routed with `atlas-router tenant set {} --route-named`",
                tenant.name
            );
        }
        Err(cause.because(message))
    }

    /// Loads the profile's models and starts tools ahead of the first request. A tool that cannot work here is turned off.
    pub async fn warm(mut self) -> anyhow::Result<Self> {
        let mut tool_obstacles = BTreeMap::new();
        for (offer, obstacle) in self.engine.iter().flat_map(|engine| &engine.profile.pairs).zip(&mut self.obstacles) {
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
        self.warm_default_model().await;
        if let Some(model) = &self.pool.spec().planner
            && self.engine.is_some()
            && missing_backend(self.pool.spec(), model).is_none()
        {
            self.pool.prepare_model(model).await.with_context(|| format!("the planner {model} cannot be used"))?;
        }
        Ok(self)
    }

    /// The other models can still be named, so a default model that cannot work does not stop the server.
    async fn warm_default_model(&mut self) {
        let Some(pair) = self.default_model().map(|model| Pair::new(model, None)) else { return };
        let Some(position) = self.offers.iter().position(|offer| offer.pair == pair) else { return };
        if self.obstacles[position].is_none()
            && let Err(failure) = self.pool.prepare_model(&pair.model).await
        {
            tracing::error!("the default model {} cannot be used: {failure}", pair.model);
            self.obstacles[position] = Some(failure.reason);
        }
    }

    pub fn pair(&self, position: usize) -> &Pair {
        &self.offers[position].pair
    }

    /// It is an error if no pair would be left.
    pub(super) fn remove_unrunnable(&self, decision: &mut Decision) -> Result<()> {
        if decision.try_rule_out(Exclusion::CannotRun, |pair| self.obstacles[pair].is_some()) {
            return Ok(());
        }
        let cause = self.obstacles[decision.ranked[0].pair].as_deref().unwrap_or_default();
        Err(Cause::NotReady.because(format!("no pair can be run: {cause}")))
    }

    /// It is an error if no pair would be left.
    pub(super) fn remove_cooling(&self, decision: &mut Decision) -> Result<()> {
        if decision.try_rule_out(Exclusion::Cooling, |pair| self.cooling(pair).is_some()) {
            return Ok(());
        }
        let waits = decision.ranked.iter().map(|estimate| self.cooling(estimate.pair).unwrap_or_default());
        let shortest_wait = waits.min().unwrap_or_default();
        let message = format!("every model is cooling down after failures: try again in {shortest_wait:.1?}");
        Err(Cause::Unavailable.because(message).retry_after(Some(shortest_wait)))
    }

    pub(super) fn cooling(&self, pair: usize) -> Option<Duration> {
        self.pool.cooling(&self.pair(pair).model)
    }
}

fn missing_backend(spec: &PoolSpec, model: &str) -> Option<String> {
    let has_backend = spec.models.get(model).is_some_and(|model| !model.backends.is_empty());
    (!has_backend).then(|| format!("{model} has no back end: give --pool a `base_url` or `local` for it"))
}

/// Why the tool cannot work, if so. A server that is merely down may come back.
async fn prepare_tool(pool: &Pool, tool: &str) -> Option<String> {
    let failure = pool.prepare_tool(tool).await.err()?;
    tracing::warn!("the tool {tool} is off: {failure}");
    (failure.kind == FailureKind::NotReady).then_some(failure.reason)
}
