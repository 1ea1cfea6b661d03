//! Grades of tasks. A grade may reach the database before its task does, and so waits there for a while.

use super::{Result, Store, now_ms};
use sqlx::{AssertSqlSafe, query, query_as, query_scalar};

/// A task is written within seconds of its step's end. This also covers a short outage, and a grade of a step whose
/// answer is still being streamed.
const WAIT_MS: i64 = 600_000;
/// For each tenant, past which its oldest are dropped. Each is looked at every second.
const MOST_WAITING: i64 = 10_000;

/// Of a grade `g` and a task `t`. Each has an index of its own.
const BY_ID: &str = "t.id = g.target AND g.is_session = 0";
const BY_ALIAS: &str = "t.alias = g.target AND t.alias <> 0 AND g.is_session = 0";
const BY_SESSION: &str = "t.conversation = g.target AND t.has_session = 1 AND g.is_session = 1 AND t.began <= g.graded";

#[derive(Clone, Copy)]
pub enum Target {
    /// Its key or its alias.
    Task(i64),
    Session {
        key: i64,
        only_ungraded: bool,
    },
}

impl Store {
    /// Says whether it has met a task by now.
    pub async fn grade_tasks(&self, tenant: &str, target: Target, score: f64) -> Result<bool> {
        let (key, is_session, tasks) = match target {
            Target::Task(key) => (key, 0i64, "(id = $2 OR (alias = $2 AND alias <> 0))"),
            Target::Session { key, .. } => (key, 1, "conversation = $2 AND has_session = 1"),
        };
        let time = now_ms();
        let replaces_until = if matches!(target, Target::Session { only_ungraded: true, .. }) { 0 } else { time };
        // An expression of `tenant` keeps SQLite from reading all of the tenant's tasks by that index.
        let apply =
            format!("UPDATE tasks SET graded = $3, score = $4 WHERE tenant || '' = $1 AND {tasks} AND graded <= $5");
        let apply = query(AssertSqlSafe(apply)).bind(tenant).bind(key).bind(time).bind(score).bind(replaces_until);
        let has_met = apply.execute(&self.0).await?.rows_affected() > 0;
        if !has_met || is_session == 1 {
            let wait = query(
                "INSERT INTO task_grades VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (tenant, target) \
                 DO UPDATE SET replaces_until = $4, graded = $5, score = $6",
            );
            wait.bind(tenant)
                .bind(key)
                .bind(is_session)
                .bind(replaces_until)
                .bind(time)
                .bind(score)
                .execute(&self.0)
                .await?;
        }
        Ok(has_met)
    }

    /// Gives the waiting grades to the tasks that have come since.
    pub async fn apply_waiting_grades(&self) -> Result<()> {
        let waiting = query_as("SELECT tenant, COUNT(*) FROM task_grades GROUP BY tenant");
        let waiting: Vec<(String, i64)> = waiting.fetch_all(&self.0).await?;
        if waiting.is_empty() {
            return Ok(());
        }
        for condition in [BY_ID, BY_ALIAS, BY_SESSION] {
            // The cross join has SQLite start from the grades, which are few.
            let met = format!(
                "SELECT t.id, g.graded, g.score FROM task_grades g CROSS JOIN tasks t \
                 WHERE {condition} AND t.tenant || '' = g.tenant AND t.graded < g.graded AND t.graded <= g.replaces_until"
            );
            let apply = format!(
                "WITH met AS MATERIALIZED ({met}) UPDATE tasks SET graded = met.graded, score = met.score FROM met \
                 WHERE tasks.id IN (SELECT id FROM met) AND tasks.id = met.id AND tasks.graded < met.graded"
            );
            query(AssertSqlSafe(apply)).execute(&self.0).await?;
        }
        let is_applied =
            |condition| format!("EXISTS (SELECT 1 FROM tasks t WHERE {condition} AND t.graded >= g.graded)");
        let delete = format!(
            "DELETE FROM task_grades AS g WHERE graded < $1 OR {} OR {}",
            is_applied(BY_ID),
            is_applied(BY_ALIAS)
        );
        query(AssertSqlSafe(delete)).bind(now_ms() - WAIT_MS).execute(&self.0).await?;
        for (tenant, _) in waiting.iter().filter(|(_, count)| *count > MOST_WAITING) {
            let beyond =
                query_scalar("SELECT graded FROM task_grades WHERE tenant = $1 ORDER BY graded DESC LIMIT 1 OFFSET $2");
            let first_beyond: Option<i64> = beyond.bind(tenant).bind(MOST_WAITING).fetch_optional(&self.0).await?;
            let delete = query("DELETE FROM task_grades WHERE tenant = $1 AND graded <= $2");
            delete.bind(tenant).bind(first_beyond.unwrap_or(0)).execute(&self.0).await?;
        }
        Ok(())
    }
}
