//! A model's grades for finished tasks that have none. Each is paid for once, and stored with no text.

use super::{LearnOptions, Live, tasks::weight};
use crate::collect::{Journal, Judge, PaidCalls, open_locked, operator, recover_lines, transcript};
use anyhow::{Context, ensure};
use atlas_router_core::{Prompt, Role, text::shorten};
use atlas_router_pool::Pool;
use atlas_router_profiler::log::{Record, Score};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    fs::File,
    io::{self, Write},
};

/// Of each result of a tool. Whole files and logs would fill the judge's window, and say little of whether it was done.
const RESULT_BYTES: usize = 2000;

#[derive(Serialize, Deserialize)]
struct Verdict {
    id: String,
    score: Score,
    /// The model that labelled it.
    judge: String,
}

#[derive(Default, Serialize)]
pub struct Judged {
    /// Those whose grade is a model's, from this run or an earlier one.
    pub model_labelled: usize,
    /// Those that could have been judged, and were not.
    pub left: usize,
    pub cost_usd: f64,
}

/// Gives the tasks the verdicts of earlier runs, and asks the judge about others, latest first, for up to `budget`.
pub(super) async fn judge_tasks(
    pool: &Pool,
    tasks: &mut [Record],
    live: &Live,
    options: &LearnOptions,
    budget: f64,
) -> anyhow::Result<Judged> {
    let path = options.log.with_added_extension("verdicts");
    let judge = options.collect.judge.as_deref();
    if tasks.is_empty() || (judge.is_none() && !path.exists()) {
        return Ok(Judged::default());
    }
    let name = || path.display().to_string();
    let mut file = open_locked(&path).with_context(name)?;
    let mut verdicts = read_verdicts(&mut file).with_context(name)?;
    let mut judged = Judged::default();
    if let Some(judge) = judge {
        ensure!(pool.spec().models.contains_key(judge), "the pool has no model {judge}, for --judge");
        let may_be_shown = |task: &Record| {
            let rules = task.tenant.as_ref().and_then(|tenant| live.tenants.get(tenant));
            rules.is_some_and(|rules| rules.constraints.may_use.allows_model(judge))
        };
        let is_new = |task: &Record| task.id.as_ref().is_some_and(|id| !verdicts.contains_key(id));
        let wanted: Vec<&Record> =
            tasks.iter().rev().filter(|it| needs_verdict(it) && is_new(it) && may_be_shown(it)).collect();
        let mut calls = PaidCalls::new(pool, Journal::none(), options.collect.concurrency, operator(Some(budget)));
        calls.hides_reasons = true;
        let asked = stream::iter(&wanted).take(options.max_queries).map(|task| ask(&calls, judge, task));
        let mut answers = asked.buffer_unordered(options.collect.concurrency);
        judged.left = wanted.len();
        while let Some(answer) = answers.try_next().await? {
            let Some(verdict) = answer else { continue };
            file.write_all(format!("{}\n", serde_json::to_string(&verdict)?).as_bytes()).with_context(name)?;
            verdicts.insert(verdict.id.clone(), verdict);
            judged.left -= 1;
        }
        judged.cost_usd = calls.spent();
    }
    for task in tasks {
        let Some(verdict) = task.id.as_ref().and_then(|id| verdicts.get(id)) else { continue };
        for outcome in task.outcomes.iter_mut().filter(|outcome| outcome.correct.is_none()) {
            outcome.set_grade(Some(verdict.score), Some(&verdict.judge));
            judged.model_labelled += 1;
        }
    }
    Ok(judged)
}

/// By the ids of their tasks.
fn read_verdicts(file: &mut File) -> io::Result<HashMap<String, Verdict>> {
    let mut verdicts = HashMap::new();
    recover_lines(file, |verdict: Verdict| {
        verdicts.insert(verdict.id.clone(), verdict);
        Ok(())
    })?;
    Ok(verdicts)
}

fn needs_verdict(task: &Record) -> bool {
    let is_ungraded = task.outcomes.iter().all(|outcome| outcome.correct.is_none());
    let is_stuck = task.whole_task.as_ref().is_some_and(|facts| facts.stuck);
    is_ungraded && !is_stuck && task.whole_request.is_some() && weight(task).is_some()
}

async fn ask(calls: &PaidCalls<'_>, judge: &str, task: &Record) -> anyhow::Result<Option<Verdict>> {
    let (Some(id), Ok(prompt)) = (&task.id, task.prompt()) else { return Ok(None) };
    let answer = task.outcomes.first().and_then(|outcome| outcome.reply.clone()).unwrap_or_default();
    let request = Prompt { messages: prompt.before_task().to_vec(), ..Prompt::default() };
    let score = Judge::new(calls, judge, &request).task(&transcript(answer, &actions(&prompt))).await?;
    Ok(score.and_then(Score::new).map(|score| Verdict { id: id.clone(), score, judge: judge.into() }))
}

fn actions(prompt: &Prompt) -> Vec<String> {
    let mut actions = Vec::new();
    for turn in prompt.task_so_far() {
        actions.extend(turn.tool_calls.iter().map(|call| format!("{}({})", call.name, call.arguments)));
        if turn.role != Role::Assistant {
            actions.push(format!("{}: {}", turn.role.label(), shorten(&turn.text(), RESULT_BYTES)));
        }
    }
    actions
}
