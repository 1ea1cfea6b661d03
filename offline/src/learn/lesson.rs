//! A whole run of `learn`: agents' tasks and plain questions, each learned from apart, and what to publish of them.

use super::{
    LearnOptions, Learned, Live, Traffic,
    gather::TooFewQueries,
    judge_tasks::{Judged, judge_tasks},
    learn_questions,
    tasks::task_profile,
    toolsets::Toolsets,
};
use atlas_router_core::Pair;
use atlas_router_pool::Pool;
use atlas_router_profiler::{
    Profile, ProfileFile,
    log::{LogFile, Record, tasks_in},
    tasks::TaskProfile,
};
use serde::Serialize;
use std::collections::BTreeSet;

/// Of the budget, where there are plain questions to pay for too. What the judge of tasks leaves goes to those.
const SHARE_FOR_TASKS: f64 = 0.5;

pub struct Lesson {
    /// `None` if there were agents, and too few plain questions.
    pub questions: Option<Learned>,
    pub agents: AgentCounts,
    /// All that was learned, whether or not it is better than what is live.
    pub profile: ProfileFile,
    pub publication: Publication,
}

#[derive(Serialize)]
pub struct AgentCounts {
    pub tasks: usize,
    pub graded: usize,
    /// The kept requests that were not replayed, since they are steps.
    pub steps_left_out: usize,
    pub judge: Judged,
}

/// What is worth publishing.
pub enum Publication {
    Nothing,
    /// The lesson's profile.
    Whole,
    /// The live profile, with new evidence on tasks.
    Renewal(ProfileFile),
}

/// `default_tenant` owns what names no tenant.
pub async fn learn(
    pool: &Pool,
    mut traffic: Traffic,
    live: &Live,
    options: &LearnOptions,
    default_tenant: &'static str,
) -> anyhow::Result<Lesson> {
    let (mut tasks, has_graded_queries) = logged_tasks(&options.outcomes, &pool.spec().pairs())?;
    tasks.append(&mut traffic.tasks);
    remove_unknown(&mut tasks, pool);
    let toolsets = Toolsets::of(traffic.requests.iter().chain(&traffic.graded), &tasks, default_tenant);
    toolsets.remove_questions(&mut tasks);
    let steps_left_out = traffic.remove_steps(&toolsets);
    let max_cost = options.collect.max_cost.unwrap_or(f64::INFINITY);
    let has_agents = steps_left_out > 0 || !tasks.is_empty();
    let has_questions = !has_agents || has_graded_queries || options.log.exists() || traffic.has_questions(max_cost);

    let budget_for_tasks = if has_questions { max_cost * SHARE_FOR_TASKS } else { max_cost };
    let judge = judge_tasks(pool, &mut tasks, live, options, budget_for_tasks).await?;
    let graded = tasks.iter().filter(|task| task.outcomes.iter().any(|outcome| outcome.correct.is_some())).count();
    let mut evidence = live.tasks.clone().unwrap_or_default().evidence;
    evidence.retain(|tenant, _| !traffic.has_tasks_of.contains(tenant));
    evidence.extend(task_profile(&tasks, default_tenant).evidence);

    let mut options = options.clone();
    options.collect.max_cost = Some((max_cost - judge.cost_usd).max(0.0));
    let mut questions = None;
    if has_questions {
        match learn_questions(pool, traffic, live, &options).await {
            Err(error) if has_agents && error.is::<TooFewQueries>() => {
                tracing::warn!("plain questions are routed as before: {error}")
            }
            result => questions = Some(result?),
        }
    }

    let with_tasks = |questions: Option<&Profile>, is_new: bool| {
        let was_by_text = live.profile.is_some() && live.tasks.as_ref().is_none_or(|tasks| tasks.others_by_text);
        let tasks = TaskProfile {
            evidence: evidence.clone(),
            plain_toolsets: toolsets.plain(live.tasks.as_ref(), is_new),
            others_by_text: was_by_text && !is_new,
        };
        ProfileFile::new(questions.cloned(), tasks)
    };
    let renewed = with_tasks(live.profile.as_ref(), false);
    let profile =
        questions.as_ref().map_or_else(|| renewed.clone(), |learned| with_tasks(Some(&learned.profile), true));
    let publication = if questions.as_ref().is_some_and(|learned| learned.assessment.verdict.is_worth_publishing()) {
        Publication::Whole
    } else if (graded > 0 || live.tasks.is_some()) && renewed.tasks() != live.tasks.as_ref() {
        Publication::Renewal(renewed)
    } else {
        Publication::Nothing
    };
    Ok(Lesson {
        questions,
        agents: AgentCounts { tasks: tasks.len(), graded, steps_left_out, judge },
        profile,
        publication,
    })
}

/// The cost of a model that is gone, or misspelt, must not set the scale for the others.
fn remove_unknown(tasks: &mut Vec<Record>, pool: &Pool) {
    let is_unknown = |task: &mut Record| task.outcomes.iter().any(|it| !pool.spec().models.contains_key(&it.model));
    let unknown: BTreeSet<String> =
        tasks.extract_if(.., is_unknown).flat_map(|task| task.outcomes).map(|it| it.model).collect();
    if !unknown.is_empty() {
        tracing::warn!("the tasks of these models are left out, since the pool lacks them: {unknown:?}");
    }
}

/// With whether the logs have anything else.
fn logged_tasks(logs: &[LogFile], pairs: &[Pair]) -> anyhow::Result<(Vec<Record>, bool)> {
    let mut tasks = Vec::new();
    // A pipe can be read only once, and that is for its queries.
    let mut has_queries = logs.iter().any(|log| !log.path.is_file());
    for log in logs.iter().filter(|log| log.path.is_file()) {
        let (own, others) = tasks_in(log, pairs)?;
        tasks.extend(own);
        has_queries |= others > 0;
    }
    Ok((tasks, has_queries))
}
