//! Tasks, to which each replica adds the steps that it has served.

use super::{Result, Store, now_ms};
use crate::tenant::{Task, TaskChoice};
use sqlx::{AnyConnection, AssertSqlSafe, Row, any::AnyRow, query, query_scalar};
use std::sync::LazyLock;

/// A quarter, so that `compare` can report on one.
const KEPT_MS: i64 = 90 * 86_400_000;
/// For each tenant. They take about half a gigabyte, and `compare` reads them all within seconds.
const MOST_TASKS: i64 = 2_000_000;
/// Saves most of the round trips.
const ROWS_AT_ONCE: usize = 16;
const PAGE_ROWS: i64 = 1000;

/// In the order in which they are bound. As in `Task::add`, each group has its way of joining.
const FIXED: [&str; 4] = ["id", "tenant", "conversation", "has_session"];
const SUMS: [&str; 3] = ["steps", "usd", "openings"];
const TRUTHS: [&str; 3] = ["is_agent", "is_stuck", "is_finished"];
const OF_OPENING: [&str; 8] =
    ["alias", "model", "named", "toolset", "probability", "is_by_text", "control_share", "is_control"];
const OTHERS: [&str; 3] = ["began", "last_began", "last_step"];

/// To add one row and several. SQLite takes quadratic time to bind values by number, and PostgreSQL has no other way.
static FOR_SQLITE: LazyLock<[String; 2]> = LazyLock::new(|| [1, ROWS_AT_ONCE].map(|rows| upsert(rows, |_| "?".into())));
static FOR_POSTGRES: LazyLock<[String; 2]> =
    LazyLock::new(|| [1, ROWS_AT_ONCE].map(|rows| upsert(rows, |number| format!("${number}"))));

pub struct AgentsTask {
    pub tenant: String,
    pub task: Task,
    /// When it was graded, and how.
    pub grade: Option<(i64, f64)>,
}

fn upsert(rows: usize, place: fn(usize) -> String) -> String {
    let columns = [&FIXED[..], &SUMS, &TRUTHS, &OF_OPENING, &OTHERS].concat();
    let row = |row: usize| {
        let places: Vec<String> = (1..=columns.len()).map(|at| place(row * columns.len() + at)).collect();
        format!("({})", places.join(", "))
    };
    let new_if =
        |test: &str, name: &str| format!("{name} = CASE WHEN {test} THEN excluded.{name} ELSE tasks.{name} END");
    let mut joins =
        vec![new_if("excluded.began < tasks.began", "began"), new_if("excluded.last_step <> ''", "last_step")];
    joins.push(new_if("excluded.last_began > tasks.last_began", "last_began"));
    joins.extend(SUMS.map(|name| format!("{name} = tasks.{name} + excluded.{name}")));
    joins.extend(TRUTHS.map(|name| format!("{name} = tasks.{name} | excluded.{name}")));
    joins.extend(OF_OPENING.map(|name| new_if("excluded.openings > 0", name)));
    let rows: Vec<String> = (0..rows).map(row).collect();
    format!(
        "INSERT INTO tasks ({}) VALUES {} ON CONFLICT (id) DO UPDATE SET {}",
        columns.join(", "),
        rows.join(", "),
        joins.join(", ")
    )
}

async fn add(connection: &mut AnyConnection, statement: &'static str, tenant: &str, tasks: &[Task]) -> Result<()> {
    let mut write = query(statement);
    for task in tasks {
        let choice = &task.choice;
        write = write.bind(task.id).bind(tenant).bind(task.conversation).bind(i64::from(task.has_session));
        write = write.bind(task.steps).bind(task.usd).bind(task.openings);
        write = write.bind(i64::from(task.is_agent)).bind(i64::from(task.is_stuck)).bind(i64::from(task.is_finished));
        write = write
            .bind(choice.alias)
            .bind(&choice.model)
            .bind(&choice.named)
            .bind(choice.toolset as i64)
            .bind(choice.probability);
        write = write.bind(i64::from(choice.is_by_text)).bind(choice.control_share).bind(i64::from(choice.is_control));
        write = write.bind(task.began).bind(task.last_began).bind(&task.last_step);
    }
    write.execute(connection).await.map(drop)
}

impl Store {
    /// Does nothing if the replica's batch of this `number` has been added, as it may be though its commit seemed to fail.
    pub async fn add_steps(&self, replica: &str, number: i64, tenant: &str, tasks: &[Task]) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        let claim = query(
            "INSERT INTO task_batches VALUES ($1, $2, $3) ON CONFLICT (replica) \
             DO UPDATE SET number = $2, time = $3 WHERE task_batches.number < $2",
        );
        if claim.bind(replica).bind(number).bind(now_ms()).execute(&mut *transaction).await?.rows_affected() == 1 {
            let [add_one, add_several] = if self.has_replicas() { &*FOR_POSTGRES } else { &*FOR_SQLITE };
            let mut chunks = tasks.chunks_exact(ROWS_AT_ONCE);
            for several in &mut chunks {
                add(&mut transaction, add_several, tenant, several).await?;
            }
            for one in chunks.remainder().chunks(1) {
                add(&mut transaction, add_one, tenant, one).await?;
            }
        }
        transaction.commit().await
    }

    pub async fn expire_tasks(&self, tenant: &str) -> Result<()> {
        let oldest = now_ms() - KEPT_MS;
        let beyond = query_scalar("SELECT began FROM tasks WHERE tenant = $1 ORDER BY began DESC LIMIT 1 OFFSET $2");
        let first_beyond: Option<i64> = beyond.bind(tenant).bind(MOST_TASKS).fetch_optional(&self.0).await?;
        let delete = query("DELETE FROM tasks WHERE tenant = $1 AND began <= $2");
        delete.bind(tenant).bind(first_beyond.unwrap_or(0).max(oldest)).execute(&self.0).await?;
        query("DELETE FROM task_batches WHERE time <= $1").bind(oldest).execute(&self.0).await.map(drop)
    }

    /// The next page after `(began, id)`. An empty `tenant` stands for all.
    pub async fn agents_tasks(
        &self,
        tenant: &str,
        (began, id): (i64, i64),
        with_ungraded: bool,
    ) -> Result<Vec<AgentsTask>> {
        // A lone first step may be one whose client has changed the ids of the rest.
        let or_ungraded = if with_ungraded { "OR is_finished = 1 OR steps > 1" } else { "" };
        let read = query(AssertSqlSafe(format!(
            "SELECT * FROM tasks WHERE is_agent = 1 AND (began, id) > ($2, $3) AND $1 IN ('', tenant) AND openings = 1 \
             AND (graded > 0 OR is_stuck = 1 {or_ungraded}) ORDER BY began, id LIMIT $4"
        )));
        read.bind(tenant).bind(began).bind(id).bind(PAGE_ROWS).try_map(read_task).fetch_all(&self.0).await
    }
}

fn read_task(row: AnyRow) -> Result<AgentsTask> {
    let truth = |name: &str| row.try_get::<i64, _>(name).map(|value| value == 1);
    let choice = TaskChoice {
        model: row.try_get("model")?,
        named: row.try_get("named")?,
        toolset: row.try_get::<i64, _>("toolset")? as u64,
        probability: row.try_get("probability")?,
        is_by_text: truth("is_by_text")?,
        ..TaskChoice::default()
    };
    let task = Task {
        id: row.try_get("id")?,
        conversation: row.try_get("conversation")?,
        began: row.try_get("began")?,
        last_began: row.try_get("last_began")?,
        steps: row.try_get("steps")?,
        is_finished: truth("is_finished")?,
        usd: row.try_get("usd")?,
        is_stuck: truth("is_stuck")?,
        last_step: row.try_get("last_step")?,
        choice,
        ..Task::default()
    };
    let grade: (i64, f64) = (row.try_get("graded")?, row.try_get("score")?);
    Ok(AgentsTask { tenant: row.try_get("tenant")?, task, grade: Some(grade).filter(|(time, _)| *time > 0) })
}
