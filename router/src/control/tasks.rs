//! Tasks going to the database, and coming out of it as an export or a comparison.

use super::{
    Control, in_time,
    traffic::{Export, Lines, read_record, send},
};
use crate::{
    refusal::{Result, require},
    store::AgentsTask,
    tenant::Task,
};
use atlas_router_offline::compare::Trial;
use atlas_router_profiler::log::{Outcome, Record, Score, WholeTask};
use jiff::Timestamp;
use std::{collections::VecDeque, ops::Range};

/// One transaction's worth. Other statements may have to wait for it.
const BATCH_TASKS: usize = 2048;
/// A task that has no final answer is taken to be given up after this many of its usual pauses between steps, within
/// these bounds. If it does go on, the next export says so.
const PAUSES_UNTIL_GIVEN_UP: i64 = 30;
const LEAST_PATIENCE_MS: i64 = 1000;
const MOST_PATIENCE_MS: i64 = 3_600_000;

/// Steps that have left their outboxes. They stay here until they are written, so a failed write loses none.
#[derive(Default)]
pub(super) struct Batches {
    /// Each with its tenant.
    waiting: VecDeque<(String, Vec<Task>)>,
    written: i64,
}

impl Control {
    pub(super) async fn write_tasks(&self) -> Result<()> {
        let mut batches = self.task_batches.lock().await;
        // Only then are more taken, so that what waits for a database that is down stays within the outboxes' limits.
        self.write_batches(&mut batches).await?;
        let tenants = self.service.tenants.load_full();
        for (name, account) in &tenants.accounts {
            let tasks = account.tasks.take();
            if tenants.by_name.contains_key(name) {
                batches.waiting.extend(tasks.chunks(BATCH_TASKS).map(|batch| (name.clone(), batch.to_vec())));
            }
        }
        self.write_batches(&mut batches).await
    }

    async fn write_batches(&self, batches: &mut Batches) -> Result<()> {
        while let Some((tenant, tasks)) = batches.waiting.front() {
            in_time(self.store.add_steps(&self.replica, batches.written + 1, tenant, tasks)).await?;
            batches.waiting.pop_front();
            batches.written += 1;
        }
        Ok(())
    }

    /// Brings the database up to date with this replica's tasks, and with the grades that wait for any.
    pub(super) async fn settle_tasks(&self) -> Result<()> {
        self.write_tasks().await?;
        in_time(self.store.apply_waiting_grades()).await
    }

    /// Of the tasks that began in a period, in milliseconds since 1970. An empty `tenant` stands for all.
    pub async fn trial(&self, tenant: &str, period: Range<i64>) -> Result<Trial> {
        require(!period.is_empty(), "`since` is after `until`")?;
        if !tenant.is_empty() {
            self.refreshed().await?.get(tenant)?;
        }
        self.settle_tasks().await?;
        in_time(self.store.trial(tenant, period)).await
    }

    pub(super) async fn send_tasks(&self, export: &Export, mut room: usize, lines: &Lines) -> Result<()> {
        let mut after = (export.since.saturating_mul(1000), 0);
        while room > 0 {
            let page = in_time(self.store.agents_tasks(&export.tenant, after, export.tasks)).await?;
            if page.is_empty() {
                break;
            }
            for stored in page {
                after = (stored.task.began, stored.task.id);
                let is_open = stored.grade.is_none() && !stored.task.is_stuck && may_go_on(&stored.task);
                if is_open || room == 0 {
                    continue;
                }
                let last_step = &stored.task.last_step;
                let is_for_judge = export.queries && stored.grade.is_none() && !last_step.is_empty();
                let kept = if is_for_judge { in_time(self.store.kept_record(last_step)).await? } else { None };
                send(lines, line(stored, kept.map(read_record).transpose()?.unwrap_or_default())).await?;
                room -= 1;
            }
        }
        Ok(())
    }
}

fn may_go_on(task: &Task) -> bool {
    let usual_pause_ms = (task.last_began - task.began) / (task.steps - 1).max(1);
    let patience_ms = (PAUSES_UNTIL_GIVEN_UP * usual_pause_ms).clamp(LEAST_PATIENCE_MS, MOST_PATIENCE_MS);
    !task.is_finished && Timestamp::now().as_millisecond() - task.last_began < patience_ms
}

fn line(AgentsTask { tenant, task, grade }: AgentsTask, last_step: Record) -> Record {
    let Task { id, conversation, began, steps, usd, is_stuck, is_finished, choice, .. } = task;
    let outcome = Outcome {
        model: choice.model,
        correct: grade.and_then(|(_, score)| Score::new(score)),
        probability: Some(choice.probability).filter(|chance| *chance > 0.0),
        selected: choice.probability == 0.0,
        reply: last_step.outcomes.into_iter().next().and_then(|outcome| outcome.reply),
        ..Outcome::default()
    };
    let whole_task = WholeTask {
        steps: steps as u64,
        cost_usd: usd,
        named: choice.named,
        stuck: is_stuck,
        unfinished: !is_finished,
        toolset: format!("{:x}", choice.toolset),
        by_text: choice.is_by_text,
        grading: grade.map(|(time, _)| format!("{conversation:x}-{time:x}")),
    };
    Record {
        id: Some(format!("{id:016x}")),
        tenant: Some(tenant),
        time: Timestamp::from_millisecond(began).ok().map(|time| format!("{time:.3}").into()),
        whole_task: Some(whole_task),
        whole_request: last_step.whole_request,
        outcomes: vec![outcome],
        ..Record::default()
    }
}
