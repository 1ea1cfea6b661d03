//! `spend`: a server's dollars, tokens, requests and savings, as a table, JSON or CSV.

use super::{
    Output,
    client::Server,
    inputs::Period,
    output::{printable, table, write},
};
use atlas_router_offline::figures::dollars;
use atlas_router_proto::v1;
use serde_json::{Value, json};

/// A spreadsheet takes a cell that starts with one of these for a formula.
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];
/// Programs read these by position, from either end, so none can be added.
const CSV_COLUMNS: [&str; 5] = ["requests", "input_tokens", "output_tokens", "cost_usd", "saved_usd"];
const TABLE_COLUMNS: [&str; 6] = ["tasks", "requests", "tokens in", "tokens out", "cost", "saved (estimate)"];

#[derive(clap::Args)]
pub struct SpendArgs {
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    period: Period,
    /// What to split it by
    #[arg(long, value_delimiter = ',', default_value = "day,tenant,model")]
    by: Vec<Split>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Split {
    Day,
    Tenant,
    Model,
}

impl Split {
    fn label(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Tenant => "tenant",
            Self::Model => "model",
        }
    }

    fn of(self, row: &v1::SpendRow) -> &str {
        match self {
            Self::Day => &row.day,
            Self::Tenant => &row.tenant,
            Self::Model => &row.model,
        }
    }
}

impl SpendArgs {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let [since, until] = self.period.days();
        let request = v1::GetSpendRequest {
            tenant: self.tenant.clone().unwrap_or_default(),
            since,
            until,
            by_day: self.by.contains(&Split::Day),
            by_tenant: self.by.contains(&Split::Tenant),
            by_model: self.by.contains(&Split::Model),
        };
        let rows = self.server.admin().await?.get_spend(request).await?.into_inner().rows;
        if self.csv || out.json {
            tracing::info!("saved_usd is an estimate, against the model that each request named or the default one");
        }
        if self.csv {
            return write(&self.as_csv(&rows)?);
        }
        let as_json: Vec<_> = rows.iter().map(|row| self.as_json(row)).collect();
        out.show(&as_json, || self.as_table(&rows))
    }

    fn header(&self, figures: &'static [&'static str]) -> impl Iterator<Item = &'static str> {
        self.by.iter().map(|split| split.label()).chain(figures.iter().copied())
    }

    fn as_json(&self, row: &v1::SpendRow) -> Value {
        let mut json = json!({});
        for split in &self.by {
            json[split.label()] = json!(Some(split.of(row)).filter(|name| !name.is_empty()));
        }
        json["requests"] = row.requests.into();
        json["tasks"] = row.tasks.into();
        json["input_tokens"] = row.input_tokens.into();
        json["output_tokens"] = row.output_tokens.into();
        json["cost_usd"] = row.cost_usd.into();
        json["saved_usd"] = row.saved_usd.into();
        json
    }

    fn as_csv(&self, rows: &[v1::SpendRow]) -> anyhow::Result<String> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(self.header(&CSV_COLUMNS))?;
        for row in rows {
            let names = self.by.iter().map(|split| as_text_cell(split.of(row)));
            csv.write_record(names.chain(figures(row, |usd| format!("{usd:.9}"))))?;
        }
        Ok(String::from_utf8(csv.into_inner()?)?)
    }

    fn as_table(&self, rows: &[v1::SpendRow]) -> String {
        let mut lines: Vec<Vec<String>> = Vec::new();
        for row in rows {
            let names = self.by.iter().map(|split| split.of(row));
            let names = names.map(|name| if name.is_empty() { "(month's total or correction)" } else { name });
            lines.push(names.map(String::from).chain([row.tasks.to_string()]).chain(figures(row, dollars)).collect());
        }
        let requests: u64 = rows.iter().map(|row| row.requests).sum();
        let tasks: u64 = rows.iter().map(|row| row.tasks).sum();
        let cost = dollars(rows.iter().map(|row| row.cost_usd).sum());
        let saved = dollars(rows.iter().map(|row| row.saved_usd).sum());
        let table = table(self.header(&TABLE_COLUMNS), lines);
        format!(
            "{table}\nIn all: {requests} requests, {tasks} tasks, {cost} spent, and an estimated {saved} saved by routing."
        )
    }
}

fn figures(row: &v1::SpendRow, money: fn(f64) -> String) -> impl Iterator<Item = String> {
    let counts = [row.requests, row.input_tokens, row.output_tokens].map(|count| count.to_string());
    counts.into_iter().chain([row.cost_usd, row.saved_usd].map(money))
}

/// A spreadsheet shows what follows an apostrophe as it is.
fn as_text_cell(name: &str) -> String {
    let name = printable(name);
    if name.trim_start().starts_with(FORMULA_STARTS) { format!("'{name}") } else { name }
}
