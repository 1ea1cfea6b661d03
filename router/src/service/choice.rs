//! The one way from an admitted request to the decision on how it is served, whichever call brought it.

use super::{
    admission::Admission,
    deployment::Deployment,
    episodes::{self, TraineeRole},
    planner,
    replica::Service,
    request::Request,
    whole_task::{Contest, move_stuck_loop},
};
use crate::{
    refusal::{Cause, Result},
    tenant::Tenant,
};
use atlas_router_core::Alpha;
use atlas_router_policy::{
    Decision, Estimate, Mode, Path, Query, can_vote,
    episode::{Chosen, Environment, Transcript},
    named,
    tasks::TaskEstimate,
};
use atlas_router_pool::Checker;
use atlas_router_profiler::{Classification, Wishes, statistics::PairStats};
use rand::Rng;
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Instant};
use tokio::time::timeout_at;

/// What the caller will do with the decision.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    /// The caller runs the pair itself.
    Decide,
    /// The caller runs the policy's calls itself.
    Think,
    Route {
        is_streamed: bool,
    },
    Train(TraineeRole),
}

/// A request with all that it takes to decide it.
pub(super) struct Prepared<'a> {
    pub tenant: Arc<Tenant>,
    pub request: &'a Request,
    pub deployment: Arc<Deployment>,
    intent: Intent,
    /// The chance that it had of being in the control group.
    control_share: f64,
    way: Way,
    /// `None` if nothing needs it.
    classification: Option<Classification>,
}

enum Way {
    /// By the model that it names, by its text, or by the default model for want of a profile.
    Usual,
    /// By this pair, as if there were no router.
    Control(usize),
    WholeTask(Contest),
}

/// How a request will be served, and why. Making one changes nothing.
pub(super) struct Choice<'a> {
    pub request: &'a Request,
    pub deployment: &'a Arc<Deployment>,
    /// A request that names its model has one only if its query is kept.
    pub classification: Option<&'a Classification>,
    pub alpha: Alpha,
    /// Before pacing and the tenant's bounds.
    pub wanted_alpha: Alpha,
    pub alpha_source: AlphaSource,
    pub basis: Basis<'a>,
    pub decision: Decision,
    pub draw: Draw,
    /// It is a step of a task. A request whose calls the caller makes, or that only trains, is none.
    pub is_step: bool,
    pub control_share: f64,
    /// Its loop was stuck, and goes to another model.
    pub is_moved: bool,
}

pub(super) enum Basis<'a> {
    /// The text had no say.
    Fixed,
    /// The profile ranked the pairs for this query.
    Ranked(Query<'a>),
    /// What graded tasks lead to expect of the models that have had any.
    Tasks(Vec<(usize, TaskEstimate)>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlphaSource {
    Request,
    Tenant,
    Profile,
    Default,
}

/// How the first pair came to be first.
#[derive(Clone, Copy)]
pub(super) enum Draw {
    /// The caller, a tool loop or a strategy leads to it, so its outcome is no fair sample.
    Forced,
    Best {
        probability: f64,
    },
    Explored {
        probability: f64,
    },
}

impl Service {
    pub(super) async fn prepare<'a>(
        &self,
        admission: &Admission,
        request: &'a Request,
        deployment: Arc<Deployment>,
        intent: Intent,
    ) -> Result<Prepared<'a>> {
        let mut prepared = Prepared {
            tenant: admission.tenant.clone(),
            request,
            deployment,
            intent,
            control_share: 0.0,
            way: Way::Usual,
            classification: None,
        };
        if prepared.is_step() {
            prepared.find_way();
        }
        if prepared.is_routed() || prepared.is_kept_with_novelty() {
            prepared.classification = Some(self.classify(admission, request, &prepared.deployment).await?);
        }
        Ok(prepared)
    }

    async fn classify(
        &self,
        admission: &Admission,
        request: &Request,
        deployment: &Arc<Deployment>,
    ) -> Result<Classification> {
        let engine = deployment.engine()?;
        if !engine.encoder.is_slow() {
            return Ok(engine.classify(&request.view)?);
        }
        let tenant = admission.tenant.as_ref();
        let full = || Cause::Overloaded.because("the encoder's queue is full");
        let _place = self.encoder_places.try_acquire(tenant, 1).ok_or_else(full)?;
        let deployment = deployment.clone();
        let view = request.view.clone();
        let classify = move || Ok(deployment.engine()?.classify(&view)?);
        match timeout_at(request.deadline(admission).get(), self.capacity.blocking.run(tenant, classify)).await {
            Ok(Ok(classification)) => classification,
            Ok(Err(error)) => Err(Cause::Internal.because(error)),
            Err(_) => Err(Cause::Expired.because("the deadline passed while waiting for the encoder")),
        }
    }
}

impl Prepared<'_> {
    fn is_step(&self) -> bool {
        matches!(self.intent, Intent::Route { .. })
    }

    fn find_way(&mut self) {
        let control_model = self.control_model();
        self.control_share = control_model.map_or(0.0, |_| self.tenant.settings.control);
        self.way = match control_model.filter(|_| self.request.belonging.is_among(self.control_share)) {
            Some(pair) => Way::Control(pair),
            None => self.contest().map_or(Way::Usual, Way::WholeTask),
        };
    }

    pub fn choose(&self) -> Result<Choice<'_>> {
        let Self { tenant, request, deployment, control_share, .. } = self;
        let wishes = self.wishes();
        let (alpha, mode) = deployment.recommended().apply(wishes);
        // What a profile recommends was found on questions, and says nothing of agents.
        let is_whole_task = matches!(self.way, Way::WholeTask(_));
        let wanted_alpha = if is_whole_task { wishes.alpha.unwrap_or(Alpha::DEFAULT) } else { alpha };
        let alpha = tenant.alpha(wanted_alpha);
        let planner = planner::for_request(deployment, tenant, request, self.intent)?;
        let classification = self.classification.as_ref();
        let (decision, draw, is_moved, basis) = match (&self.way, classification.filter(|_| self.is_routed())) {
            (Way::Control(pair), _) => {
                let decision = named::decide(&deployment.offers, *pair, &request.needs)?;
                let draw = if request.named_model().is_some() { Draw::Forced } else { Draw::Best { probability: 1.0 } };
                (Decision { path: Path::Control, ..decision }, draw, false, Basis::Fixed)
            }
            (Way::WholeTask(contest), _) => self.settle(contest, alpha),
            (Way::Usual, Some(classification)) => {
                let query =
                    Query { planner, max_latency_ms: wishes.max_latency_ms, ..self.query(classification, alpha, mode) };
                let (mut decision, draw) = self.rank(&query)?;
                let is_moved = request.belonging.is_stuck && move_stuck_loop(deployment, &mut decision);
                (decision, draw, is_moved, Basis::Ranked(query))
            }
            (Way::Usual, None) => (self.fixed_decision()?, Draw::Forced, false, Basis::Fixed),
        };
        let (is_step, control_share) = (self.is_step(), *control_share);
        Ok(Choice {
            request,
            deployment,
            classification,
            alpha,
            wanted_alpha,
            alpha_source: self.alpha_source(),
            basis,
            decision,
            draw,
            is_step,
            control_share,
            is_moved,
        })
    }

    fn alpha_source(&self) -> AlphaSource {
        let has_recommendation = self.deployment.engine().is_ok_and(|engine| engine.profile.recommended.is_some());
        if self.request.options.alpha.is_some() {
            AlphaSource::Request
        } else if self.tenant.settings.wishes().alpha.is_some() {
            AlphaSource::Tenant
        } else if has_recommendation && !matches!(self.way, Way::WholeTask(_)) {
            AlphaSource::Profile
        } else {
            AlphaSource::Default
        }
    }

    /// The request's own come before its tenant's.
    fn wishes(&self) -> Wishes {
        let Request { options, prompt, needs, .. } = self.request;
        let usual = self.tenant.settings.wishes();
        Wishes {
            alpha: options.alpha.map(Alpha::nearest).or(usual.alpha),
            mode: if self.intent == Intent::Think { Some(Mode::Policy) } else { options.mode.or(usual.mode) },
            max_latency_ms: options.max_latency_ms.or(usual.max_latency_ms),
            needs_one_call: self.intent == Intent::Decide || !can_vote(prompt, needs),
        }
    }

    /// The model that answers with no routing, if there is one.
    fn fixed_model(&self) -> Option<&str> {
        let Self { tenant, request, deployment, .. } = self;
        let asked = &*request.options.model;
        let is_kept = || deployment.engine().is_err() && deployment.has_model_for(tenant, asked);
        request.named_model().or_else(|| is_kept().then_some(asked)).or(deployment.default_model())
    }

    fn is_routed(&self) -> bool {
        matches!(self.way, Way::Usual)
            && self.fixed_model().is_none()
            && !matches!(self.intent, Intent::Train(TraineeRole::ModelOf(_)))
    }

    /// A kept query is stored with how novel it was, even if it named its model.
    fn is_kept_with_novelty(&self) -> bool {
        let may_be_kept = matches!(self.intent, Intent::Decide | Intent::Route { .. });
        may_be_kept && self.tenant.keeps_queries() && self.deployment.engine().is_ok()
    }

    fn fixed_decision(&self) -> Result<Decision> {
        if let Intent::Train(TraineeRole::ModelOf(pair)) = self.intent {
            return episodes::for_tool_alone(&self.deployment, pair, self.request);
        }
        let pair = self.deployment.find_named(self.fixed_model().unwrap_or_default(), &self.tenant)?;
        Ok(named::decide(&self.deployment.offers, pair, &self.request.needs)?)
    }

    fn query<'a>(&'a self, classification: &'a Classification, alpha: Alpha, mode: Mode) -> Query<'a> {
        let Self { tenant, request, deployment, .. } = self;
        let options = &request.options;
        let mut query = Query::new(&request.prompt, classification, request.needs, alpha, mode);
        query.max_cost_usd = options.max_cost_usd;
        query.plans_novel = tenant.settings.plan_novel;
        query.may_write = !options.bars_writes;
        query.accustomed_models = [Some(&options.model), deployment.pool.spec().default_model.as_deref()];
        if request.prompt.messages.len() > 1 {
            query.seen = tenant.account.sessions.seen(&request.prefixes, Instant::now());
        }
        match self.intent {
            Intent::Decide => {
                query.will_run = false;
                if mode.needs_replies() {
                    query.mode = Mode::Auto;
                }
            }
            Intent::Route { is_streamed } => {
                query.is_streamed = is_streamed;
                query.needs.has_examples = deployment.pool.example_checker().is_some()
                    && Checker::has_examples(&request.prompt.last_user_text());
            }
            Intent::Think | Intent::Train(_) => {}
        }
        query
    }

    /// Ranks the pairs that the tenant may use now.
    fn rank(&self, query: &Query) -> Result<(Decision, Draw)> {
        let Self { tenant, deployment, .. } = self;
        let mut decision = deployment.engine()?.decide(query, |offer| tenant.settings.may_use.allows(offer))?;
        // Each call of `Think` replays the episode, so its ranking must not follow what changes between them.
        if self.intent == Intent::Think {
            return Ok((decision, Draw::Forced));
        }
        let is_in_loop = decision.keeps_loop;
        if query.will_run {
            deployment.remove_unrunnable(&mut decision)?;
        }
        deployment.remove_cooling(&mut decision)?;
        if let Some(left_usd) = tenant.left_usd().filter(|_| query.will_run) {
            // A whole reply from a cheaper pair is worth more than the start of one from the best.
            decision.keeps_loop &= decision.ranked[0].cost <= left_usd;
            decision.ranked.sort_by_key(|estimate| estimate.cost > left_usd);
        }
        if matches!(decision.path, Path::Policy | Path::Planner) || is_in_loop {
            return Ok((decision, Draw::Forced));
        }
        let draw = explore(&mut decision.ranked, tenant.settings.exploration, query.max_latency_ms);
        Ok((decision, draw))
    }
}

/// For the share `exploration` of requests, puts first a random one of the pairs that are no later than the best.
fn explore(ranked: &mut [Estimate], exploration: f64, max_latency_ms: Option<f64>) -> Draw {
    if exploration == 0.0 {
        return Draw::Best { probability: 1.0 };
    }
    let lateness = |estimate: &Estimate| estimate.lateness(max_latency_ms);
    let pairs = ranked.iter().take_while(|estimate| lateness(estimate) == lateness(&ranked[0])).count();
    let mut rng = rand::thread_rng();
    let drawn = if rng.gen_bool(exploration) { rng.gen_range(0..pairs) } else { 0 };
    ranked[..=drawn].rotate_right(1);
    let by_chance = exploration / pairs as f64;
    match drawn {
        0 => Draw::Best { probability: (by_chance + (1.0 - exploration)).min(1.0) },
        _ => Draw::Explored { probability: by_chance },
    }
}

impl Choice<'_> {
    /// The position of the pair that is tried first.
    pub fn first_pair(&self) -> usize {
        self.decision.ranked[0].pair
    }

    /// The chance that the pair which answered would do so, unless something else than a draw led to it.
    pub fn probability_of(&self, answering: usize) -> Option<f64> {
        self.draw.probability().filter(|_| answering == self.first_pair())
    }

    pub fn is_by_text(&self) -> bool {
        matches!(self.basis, Basis::Ranked(_))
    }

    /// What the profile knows of a pair on queries like this one.
    pub fn profiled(&self, pair: usize) -> Option<PairStats> {
        let profile = &self.deployment.engine().ok()?.profile;
        let placement = &self.classification?.placement;
        (pair < profile.pairs.len()).then(|| profile.statistics.cell(placement, pair))
    }

    /// Runs the episode. Gives all that was said, and which of it is the answer if any pair replied.
    pub async fn run(&self, calls: &dyn Environment) -> Result<(Transcript<'_>, Option<Chosen>)> {
        let Self { request, deployment, decision, .. } = self;
        Ok(match &self.basis {
            Basis::Ranked(query) => deployment.engine()?.answer(query, decision, calls).await?,
            Basis::Fixed | Basis::Tasks(_) => {
                let max_cost_usd = request.options.max_cost_usd;
                named::answer(&request.prompt, &deployment.offers, decision, max_cost_usd, calls).await?
            }
        })
    }
}

impl Draw {
    /// The chance that the first pair came first.
    pub fn probability(self) -> Option<f64> {
        match self {
            Self::Forced => None,
            Self::Best { probability } | Self::Explored { probability } => Some(probability),
        }
    }
}
