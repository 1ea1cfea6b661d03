//! Episodes in which a trainer takes the place of one model, and their rewards.

mod trainee;

pub use trainee::Trainer;

use super::{
    admission::{Admission, Rpc},
    calls::LiveCalls,
    choice::{Choice, Intent},
    deployment::Deployment,
    ledger::{Answered, Ledger},
    planner,
    replica::Service,
    request::{Request, RequestOptions},
    response::Step,
    verdict::why_no_answer,
};
use crate::{
    metrics::Series,
    refusal::{Cause, Refusal, Result, require},
    tenant::Tenant,
};
use atlas_router_core::{Alpha, Pair, Prompt};
use atlas_router_offline::collect::{Task, TaskAttempt};
use atlas_router_policy::{
    Decision, Mode, named,
    planner::{Reward, can_plan},
};
use futures::future::try_join_all;
use std::sync::Arc;
use trainee::Trainee;

/// GRPO's groups are usually of 4 to 16.
pub const MAX_EPISODES: usize = 64;

/// Episodes of one task.
pub struct EpisodeGroup {
    pub task: Task,
    pub episodes: usize,
    /// `None` for planning.
    pub pair: Option<Pair>,
    pub tenant: Arc<Tenant>,
    pub alpha: Option<f64>,
    pub judge: Option<String>,
    pub allows_writes: bool,
    pub max_cost_usd: Option<f64>,
    pub max_output_tokens: Option<u32>,
}

pub struct Rewarded {
    pub reward: Reward,
    pub cost_usd: f64,
    pub answer: String,
}

/// An episode before it is graded.
struct Played {
    attempt: TaskAttempt,
    is_well_formed: bool,
    cost_usd: f64,
    alpha: Alpha,
}

impl Service {
    /// Also gives the dollars billed in all.
    pub async fn play_group(&self, group: EpisodeGroup, trainer: &dyn Trainer) -> Result<(Vec<Rewarded>, f64)> {
        let deployment = self.current()?;
        let request = request_of(&group, &deployment)?;
        let role = role_of(&group, &request, &deployment)?;
        if group.episodes == 0 {
            return Ok((Vec::new(), 0.0));
        }
        let admissions: Vec<_> =
            (0..group.episodes).map(|_| self.admit(&group.tenant, Rpc::Route)).collect::<Result<_>>()?;
        let prepared = self.prepare(&admissions[0], &request, deployment.clone(), Intent::Train(role)).await?;
        let choice = &prepared.choose()?;
        let each = admissions.into_iter().enumerate().map(|(episode, admission)| async move {
            let trainee = Trainee::new(trainer, role, episode);
            let played = self.play(&admission, choice, role, &trainee).await?;
            trainer.end(episode).await;
            Result::Ok(played)
        });
        let mut played = try_join_all(each).await?;

        let answers: Vec<String> = played
            .iter()
            .map(|one| one.attempt.reply.as_ref().map(|reply| reply.text.clone()).unwrap_or_default())
            .collect();
        let attempts = played.iter_mut().map(|one| std::mem::take(&mut one.attempt)).collect();
        let (grades, judge_usd) = grade(group, attempts, deployment.clone()).await?;
        let context_tokens = request.needs.context_tokens() as f64;
        let scale =
            deployment.engine().map_or(f64::INFINITY, |engine| engine.profile.scale().with_context(context_tokens));
        let mut rewarded = Vec::new();
        for ((one, grade), answer) in played.iter().zip(grades).zip(answers) {
            let reward = Reward::new(one.is_well_formed, grade, one.alpha, one.cost_usd / scale);
            rewarded.push(Rewarded { reward, cost_usd: one.cost_usd, answer });
        }
        Ok((rewarded, played.iter().fold(judge_usd, |sum, one| sum + one.cost_usd)))
    }

    async fn play(
        &self,
        admission: &Admission,
        choice: &Choice<'_>,
        role: TraineeRole,
        trainee: &Trainee<'_>,
    ) -> Result<Played> {
        let is_planner = role == TraineeRole::Planner;
        let ledger = Ledger::open(admission, choice);
        let deadline = choice.request.deadline(admission);
        let mut calls = LiveCalls::new(&ledger, choice.request, None, deadline, &self.halted);
        calls.substitute = Some(trainee);
        let (mut transcript, chosen) = choice.run(&calls).await?;

        // What is no doing of the model's must not be learned from.
        let steps = ledger.steps();
        let halt = calls.halt_reason().map(naming_the_timeout);
        let has_outage = halt.is_some() || steps.iter().any(|step| step.outage().is_some());
        if has_outage || !trainee.has_played() {
            let refusal = why_no_answer(&transcript, halt, &ledger);
            ledger.close(Err(refusal.cause));
            return Err(refusal);
        }
        let pair = match role {
            TraineeRole::Planner => planner::for_tenant(choice.deployment, &admission.tenant)?.position,
            TraineeRole::ModelOf(pair) => pair,
        };
        ledger.close(Ok(Answered { pair, unrouted_usd: None }));
        let reply = chosen.and_then(|chosen| transcript.exchanges.swap_remove(chosen.exchange).result.reply.ok());
        let has_answered = reply.as_ref().is_some_and(|reply| !reply.text.trim().is_empty());
        Ok(Played {
            is_well_formed: !steps.iter().any(Step::is_broken_turn) && (is_planner || has_answered),
            attempt: TaskAttempt { reply, trace: trainee.trace() },
            cost_usd: ledger.spent_usd(),
            alpha: ledger.routing.alpha,
        })
    }
}

/// Whose place the trainer takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TraineeRole {
    Planner,
    /// The model of the pair at this position.
    ModelOf(usize),
}

/// A trainer sets no deadline of its own, and a slow one meets the server's.
fn naming_the_timeout(halt: Refusal) -> Refusal {
    match halt.cause {
        Cause::Expired => Cause::Expired.because("the group took longer than the server's --timeout"),
        _ => halt,
    }
}

fn request_of(group: &EpisodeGroup, deployment: &Deployment) -> Result<Request> {
    require(group.episodes <= MAX_EPISODES, "`episodes` is over the limit of 64")?;
    let mut prompt: Prompt = group.task.prompt().clone();
    prompt.parameters.max_output_tokens = group.max_output_tokens.or(prompt.parameters.max_output_tokens);
    let options = RequestOptions {
        alpha: group.alpha,
        mode: Some(Mode::Planner),
        max_cost_usd: group.max_cost_usd,
        bars_writes: !group.allows_writes,
        ..RequestOptions::default()
    };
    Request::new(prompt, options, &group.tenant, deployment)
}

/// Refuses, before anything is paid for, what could not be played or graded.
fn role_of(group: &EpisodeGroup, request: &Request, deployment: &Deployment) -> Result<TraineeRole> {
    if let Some(judge) = &group.judge {
        deployment.find_named(judge, &group.tenant)?;
    }
    let Some(pair) = &group.pair else {
        deployment.engine()?;
        let is_plannable = can_plan(&request.prompt, &request.needs);
        require(is_plannable, "the planner takes no task with tools or a `response_format` of its own")?;
        planner::for_tenant(deployment, &group.tenant)?;
        return Ok(TraineeRole::Planner);
    };
    require(pair.tool.is_some(), "`pair` needs a tool. Leave it unset for planning")?;
    let position = deployment.offers.iter().position(|offer| offer.pair == *pair && !offer.withdrawn);
    let position = position.ok_or_else(|| Cause::NotFound.because(format!("the pool has no pair {pair}")))?;
    let offer = &deployment.offers[position];
    if !group.tenant.settings.may_use.allows(offer) {
        return Err(Cause::Forbidden.because(format!("this tenant may not use {pair}")));
    }
    require(!offer.abilities.native_tools, "a trainer writes text, so its model needs `native_tools = false`")?;
    require(group.allows_writes || !offer.may_write, "the tool may write: set `allow_writes` to accept that")?;
    for_tool_alone(deployment, position, request)?;
    Ok(TraineeRole::ModelOf(position))
}

/// The trainer's model costs nothing, so only the pair's tool is expected to.
pub(super) fn for_tool_alone(deployment: &Deployment, pair: usize, request: &Request) -> Result<Decision> {
    let mut decision = named::decide(&deployment.offers, pair, &request.needs)?;
    decision.ranked[0].cost = deployment.offers[pair].prices.tool_use;
    Ok(decision)
}

/// On a thread of its own, which bills the judge even if the trainer leaves.
async fn grade(
    group: EpisodeGroup,
    attempts: Vec<TaskAttempt>,
    deployment: Arc<Deployment>,
) -> Result<(Vec<f64>, f64)> {
    let runtime = tokio::runtime::Handle::current();
    let work = move || {
        let grades = runtime.block_on(group.task.grade(&deployment.pool, attempts, group.tenant.clone()));
        if let Some(judge) = group.judge.filter(|_| grades.usage.input_tokens > 0) {
            Series { tenant: &group.tenant.name, path: "judge", pair: judge.as_str().into() }
                .billed(grades.usage, grades.cost_usd);
        }
        Ok((grades.scores.map_err(|error| Cause::Unavailable.because(error))?, grades.cost_usd))
    };
    tokio::task::spawn_blocking(work).await.map_err(|error| Cause::Internal.because(error))?
}
