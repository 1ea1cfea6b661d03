//! What tenants have spent: by month for their budgets, and by day and model for reports.

use super::{Result, Store};
use crate::tenant::{Day, Month, Spend, Totals, Unstored};
use sqlx::{query, query_as};

/// The second part is what a month's total has beyond its days: corrections, and what earlier releases recorded. It is
/// dated the first of the month, and has no model. Sums of the same amounts differ a little by their order.
const BY_DAY: &str = "SELECT day, tenant, model, CAST(SUM(requests) AS BIGINT), CAST(SUM(input_tokens) AS BIGINT), \
        CAST(SUM(output_tokens) AS BIGINT), SUM(usd), SUM(saved_usd), CAST(SUM(tasks) AS BIGINT) \
    FROM daily_spend WHERE $1 IN ('', tenant) AND day BETWEEN $2 AND $3 GROUP BY day, tenant, model \
    UNION ALL SELECT month * 100 + 1, tenant, '', 0, 0, 0, SUM(usd), 0.0, 0 \
    FROM (SELECT month, tenant, usd FROM spend UNION ALL SELECT day / 100, tenant, -usd FROM daily_spend) AS signed \
    WHERE $1 IN ('', tenant) AND month * 100 + 1 BETWEEN $2 AND $3 \
    GROUP BY month, tenant HAVING ABS(SUM(usd)) > 1e-9 * SUM(ABS(usd))";

pub struct SpendRow {
    pub day: Day,
    pub tenant: String,
    pub model: String,
    pub totals: Totals,
}

impl Store {
    /// Stores a replica's totals, by tenant. Those that were delayed on their way cannot undo later ones.
    pub async fn set_spend(&self, replica: &str, tenants: &[(&str, Unstored)]) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        for (tenant, Unstored { months, days }) in tenants {
            for (month, spend) in months {
                let write = query(
                    "INSERT INTO spend VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (month, tenant, replica) \
                     DO UPDATE SET usd = $4, estimated_usd = $5, floor_usd = $6 WHERE spend.usd <= $4",
                );
                let write = write.bind(month.0).bind(*tenant).bind(replica);
                write
                    .bind(spend.usd)
                    .bind(spend.estimated_usd)
                    .bind(spend.floor_usd)
                    .execute(&mut *transaction)
                    .await?;
            }
            for (day, model, totals) in days {
                let write = query(
                    "INSERT INTO daily_spend VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) \
                     ON CONFLICT (day, tenant, model, replica) \
                     DO UPDATE SET requests = $5, input_tokens = $6, output_tokens = $7, usd = $8, saved_usd = $9, \
                     tasks = $10 \
                     WHERE daily_spend.requests <= $5 AND daily_spend.usd <= $8",
                );
                let write = write.bind(day.0).bind(*tenant).bind(model).bind(replica);
                let write = write.bind(totals.requests).bind(totals.input_tokens).bind(totals.output_tokens);
                write.bind(totals.usd).bind(totals.saved_usd).bind(totals.tasks).execute(&mut *transaction).await?;
            }
        }
        transaction.commit().await
    }

    /// Both days are included. An empty `tenant` stands for all.
    pub async fn spend_by_day(&self, tenant: &str, first: Day, last: Day) -> Result<Vec<SpendRow>> {
        let read = query_as(BY_DAY).bind(tenant).bind(first.0).bind(last.0);
        let mut rows = Vec::new();
        for (day, tenant, model, requests, input_tokens, output_tokens, usd, saved_usd, tasks) in
            read.fetch_all(&self.0).await?
        {
            let totals = Totals { requests, tasks, input_tokens, output_tokens, usd, saved_usd };
            rows.push(SpendRow { day: Day(day), tenant, model, totals });
        }
        Ok(rows)
    }

    /// By tenant.
    pub async fn spend_of_others(&self, replica: &str, month: Month) -> Result<Vec<(String, Spend)>> {
        let read = query_as(
            "SELECT tenant, SUM(usd), SUM(estimated_usd), SUM(floor_usd) FROM spend \
             WHERE month = $1 AND replica <> $2 GROUP BY tenant",
        );
        let rows: Vec<(String, f64, f64, f64)> = read.bind(month.0).bind(replica).fetch_all(&self.0).await?;
        let spend = |(tenant, usd, estimated_usd, floor_usd)| (tenant, Spend { usd, estimated_usd, floor_usd });
        Ok(rows.into_iter().map(spend).collect())
    }
}
