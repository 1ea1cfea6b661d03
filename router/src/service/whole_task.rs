//! Choosing a model without a look at the text: for the control group, for agents' tasks, and to explore before there is
//! a profile.

use super::{
    choice::{Basis, Draw, Prepared},
    deployment::Deployment,
};
use atlas_router_core::{Alpha, ModelMark};
use atlas_router_policy::{Decision, Estimate, Exclusion, Path, Shortlist, named, tasks::Beliefs};
use std::time::Instant;

/// The models that could take a task now. Each number is a position in `models`.
pub(super) struct Contest {
    models: Vec<Estimate>,
    ruled_out: Vec<(usize, Exclusion)>,
    /// It gets the task unless there is evidence for another.
    usual: usize,
    /// A tool loop is under way on it.
    looping: Option<usize>,
}

/// With whether a stuck loop was moved.
pub(super) type Chosen = (Decision, Draw, bool, Basis<'static>);

impl Prepared<'_> {
    /// The model that would answer with no router. Without one, the request can be in neither group of the trial.
    pub(super) fn control_model(&self) -> Option<usize> {
        let Self { tenant, request, deployment, .. } = self;
        let pair = deployment.unrouted(&request.options.model).filter(|_| tenant.settings.control > 0.0)?;
        let offer = &deployment.offers[pair];
        let is_other_named = request.named_model().is_some_and(|model| model != offer.pair.model);
        // The share may have been raised in the middle of a task.
        let has_other_loop = request.named_model().is_none()
            && self.author().is_some_and(|mark| mark != ModelMark::of(&offer.pair.model));
        let is_usable =
            tenant.settings.may_use.allows(offer) && offer.lacks(&request.needs).is_none() && deployment.can_run(pair);
        (is_usable && !is_other_named && !(has_other_loop && request.belonging.is_among(tenant.settings.control)))
            .then_some(pair)
    }

    fn author(&self) -> Option<ModelMark> {
        ModelMark::on(&self.request.prompt.open_tool_calls().first()?.id.to_str())
    }

    /// `None` if the request is served by its name, by its text, or by the default model for want of any other.
    pub(super) fn contest(&self) -> Option<Contest> {
        let Self { tenant, request, deployment, .. } = self;
        let is_for_contest = match (deployment.engine().is_ok(), request.belonging.is_agent) {
            (true, is_agent) => is_agent && deployment.tasks.as_ref().is_some_and(|tasks| tasks.covers(&tenant.name)),
            (false, is_agent) => is_agent || tenant.settings.exploration > 0.0,
        };
        if !is_for_contest || request.named_model().is_some() {
            return None;
        }
        let unrouted = deployment.unrouted(&request.options.model);
        let mut able = Shortlist::of_first(deployment.offers.len());
        able.rule_out(Exclusion::NotAllowed, |pair| !tenant.settings.may_use.allows(&deployment.offers[pair]));
        able.rule_out(Exclusion::CannotRun, |pair| !deployment.can_run(pair));
        able.rule_out(Exclusion::Cooling, |pair| deployment.cooling(pair).is_some());
        let models = named::able_models(&deployment.offers, &mut able, unrouted, &request.needs);
        let looping = self
            .loop_model()
            .and_then(|mark| models.iter().position(|model| ModelMark::of(&deployment.pair(model.pair).model) == mark));
        let usual = models.iter().position(|model| Some(model.pair) == unrouted);
        let usual = usual.or_else(|| by_profiled_accuracy(deployment, &models).first().copied()).or(looping);
        // A tenant that explores needs no default model. For all that is known, its dearest is its best.
        let dearest = || (0..models.len()).max_by(|a, b| models[*a].cost.total_cmp(&models[*b].cost));
        let has_no_default = unrouted.is_none_or(|pair| !tenant.settings.may_use.allows(&deployment.offers[pair]));
        let may_do_without = deployment.engine().is_err() && has_no_default && tenant.settings.exploration > 0.0;
        let usual = usual.or_else(|| dearest().filter(|_| may_do_without))?;
        Some(Contest { models, ruled_out: able.ruled_out, usual, looping })
    }

    fn loop_model(&self) -> Option<ModelMark> {
        if self.request.belonging.opens_task() {
            return None;
        }
        // A client may make ids of its own. This replica may then remember the last step.
        self.author().or_else(|| {
            let seen = self.tenant.account.sessions.seen(&self.request.prefixes, Instant::now());
            seen.first().filter(|latest| latest.includes_question).map(|latest| ModelMark::of(&latest.pair.model))
        })
    }

    pub(super) fn settle(&self, contest: &Contest, alpha: Alpha) -> Chosen {
        let Self { tenant, request, deployment, .. } = self;
        let Contest { models, ruled_out, usual, looping } = contest;
        let tasks = deployment.tasks.as_ref().filter(|_| request.belonging.is_agent);
        let named = deployment.named_besides_default(&request.options.model);
        let evidence = tasks.and_then(|tasks| tasks.evidence_for(&tenant.name, named));
        let beliefs = Beliefs::new(models.iter().map(|model| &*deployment.pair(model.pair).model), evidence, alpha);
        let best = beliefs.best(*usual);
        let held = looping.unwrap_or(best);
        let (first, draw) = if request.belonging.is_stuck {
            (beliefs.most_accurate(*usual), Draw::Forced)
        } else if !request.belonging.opens_task() {
            (held, Draw::Forced)
        } else if tenant.settings.exploration > 0.0 {
            let drawn = beliefs.draw(best, tenant.settings.exploration, &mut rand::thread_rng());
            let probability = drawn.probability;
            (drawn.model, if drawn.model == best { Draw::Best { probability } } else { Draw::Explored { probability } })
        } else {
            (best, Draw::Best { probability: 1.0 })
        };

        // A model of which nothing is known gets a task only by a draw, and never by a failover.
        let mut ranked: Vec<Estimate> = Vec::new();
        for at in
            [first, best, *usual].into_iter().chain(beliefs.proven()).chain(by_profiled_accuracy(deployment, models))
        {
            if ranked.iter().all(|earlier| earlier.pair != models[at].pair) {
                ranked.push(models[at]);
            }
        }
        let path = if tasks.is_none() && first == *usual { Path::Named } else { Path::Task };
        let unranked = models.iter().filter(|model| ranked.iter().all(|other| other.pair != model.pair));
        let ruled_out =
            ruled_out.iter().copied().chain(unranked.map(|model| (model.pair, Exclusion::Unproven))).collect();
        let expected = models.iter().enumerate().filter_map(|(at, model)| Some((model.pair, beliefs.of_task(at)?)));
        let decision = Decision { path, ranked, ruled_out, keeps_loop: Some(first) == *looping };
        (decision, draw, request.belonging.is_stuck && first != held, Basis::Tasks(expected.collect()))
    }
}

/// Gives a stuck loop to the model that the profile has as the most accurate, and says whether that is another.
pub(super) fn move_stuck_loop(deployment: &Deployment, decision: &mut Decision) -> bool {
    let Some(at) = by_profiled_accuracy(deployment, &decision.ranked).first().copied().filter(|at| *at > 0) else {
        return false;
    };
    decision.ranked[..=at].rotate_right(1);
    decision.keeps_loop = false;
    decision.path = Path::Task;
    true
}

/// The positions in `pairs` of the profile's models, most accurate first, and of equals the dearest.
fn by_profiled_accuracy(deployment: &Deployment, pairs: &[Estimate]) -> Vec<usize> {
    let cells = deployment.engine().map_or(&[][..], |engine| &engine.profile.statistics.overall.cells);
    let is_profiled_model =
        |at: &usize| pairs[*at].pair < cells.len() && deployment.pair(pairs[*at].pair).tool.is_none();
    let mut order: Vec<usize> = (0..pairs.len()).filter(is_profiled_model).collect();
    let accuracy = |at: &usize| cells[pairs[*at].pair].accuracy;
    order.sort_by(|a, b| accuracy(b).total_cmp(&accuracy(a)).then(pairs[*b].cost.total_cmp(&pairs[*a].cost)));
    order
}
