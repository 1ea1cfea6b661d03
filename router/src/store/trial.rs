//! The sums by which the control group and the routed one are compared. The database adds up each conversation.

use super::{Result, Store};
use atlas_router_offline::compare::{Group, Sums, Trial};
use sqlx::{AssertSqlSafe, Row, any::AnyRow, query};
use std::ops::Range;

/// A task weighs as much as the inverse of its chance of being in its group, so that a period or a tenant counts the
/// same in both groups, whatever its share was.
const WEIGHT_IN_TRIAL: &str = "1 / CASE WHEN is_control = 1 THEN control_share ELSE 1 - control_share END";
const IN_TRIAL: &str = "AND control_share > 0 AND control_share < 1";

impl Store {
    /// Of the tasks that began in a period, in milliseconds since 1970. An empty `tenant` stands for all.
    ///
    /// It is of those that could have been in either group, if there are any.
    pub async fn trial(&self, tenant: &str, period: Range<i64>) -> Result<Trial> {
        match self.groups(tenant, &period, WEIGHT_IN_TRIAL, IN_TRIAL).await? {
            Some(trial) => Ok(Trial { is_randomised: true, ..trial }),
            None => Ok(self.groups(tenant, &period, "1", "").await?.unwrap_or_default()),
        }
    }

    async fn groups(&self, tenant: &str, period: &Range<i64>, weight: &str, condition: &str) -> Result<Option<Trial>> {
        let graded = "CASE WHEN graded > 0 AND steps > 0 THEN 1 ELSE 0 END";
        let conversations = format!(
            "SELECT is_control, SUM(openings) AS tasks, SUM(openings * {weight}) AS x, SUM(usd * {weight}) AS y, \
                SUM({graded}) AS graded_tasks, SUM({graded} * {weight}) AS graded_x, SUM(score * {graded} * {weight}) AS graded_y \
             FROM tasks WHERE $1 IN ('', tenant) AND began >= $2 AND began < $3 {condition} GROUP BY conversation, is_control"
        );
        let sums = |of: &str| {
            let [x, y] = ["x", "y"].map(|name| format!("{of}{name}"));
            let is_counted = format!("CASE WHEN {x} > 0 THEN 1 ELSE 0 END");
            let terms = [
                is_counted,
                format!("{of}tasks"),
                format!("{x} * {x}"),
                format!("{x} * {y}"),
                format!("{y} * {y}"),
                x,
                y,
            ];
            terms.map(|term| format!("CAST(SUM({term}) AS DOUBLE PRECISION)")).join(", ")
        };
        let read = format!(
            "SELECT is_control, {}, {} FROM ({conversations}) AS c GROUP BY is_control",
            sums(""),
            sums("graded_")
        );
        let rows =
            query(AssertSqlSafe(read)).bind(tenant).bind(period.start).bind(period.end).fetch_all(&self.0).await?;
        let mut trial = Trial::default();
        for row in &rows {
            let group = if row.try_get::<i64, _>(0)? == 1 { &mut trial.control } else { &mut trial.routed };
            let mut columns = 1..;
            *group = Group { cost: read_sums(row, &mut columns)?, score: read_sums(row, &mut columns)? };
        }
        Ok((!rows.is_empty()).then_some(trial))
    }
}

fn read_sums(row: &AnyRow, columns: &mut impl Iterator<Item = usize>) -> Result<Sums> {
    let mut next = || row.try_get(columns.next().unwrap_or_default());
    Ok(Sums { conversations: next()?, tasks: next()?, xx: next()?, xy: next()?, yy: next()?, x: next()?, y: next()? })
}
