//! `tenant`.

use super::{
    Output,
    client::{Server, key_in},
    inputs::{amount, mode, share},
    output::table,
};
use crate::{
    grpc::{mode_to_wire, settings_from_wire},
    tenant::TenantSettings,
};
use atlas_router_offline::figures::dollars;
use atlas_router_policy::Mode;
use atlas_router_proto::v1;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Tenant {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a tenant, or change the settings that are given
    Set {
        name: String,
        #[command(flatten)]
        changes: Box<Changes>,
    },
    /// Show every tenant
    List,
    /// Show one tenant's settings, spend and keys
    Get { name: String },
    /// Remove a tenant with its keys and kept queries
    Remove { name: String },
    /// Correct what a tenant has spent this month
    #[command(allow_negative_numbers = true)]
    Correct {
        name: String,
        /// What it has really spent
        #[arg(long, value_name = "DOLLARS", value_parser = amount)]
        spent: f64,
    },
    /// Make a key for a tenant. It is shown once
    Key {
        name: String,
        /// Withdraw the key with this id instead
        #[arg(long, value_name = "ID")]
        revoke: Option<String>,
    },
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
struct Changes {
    /// From 0 (the best answer at any price) to 1 (the cheapest)
    #[arg(long, value_parser = share)]
    alpha: Option<f64>,
    /// A lower alpha is raised to this
    #[arg(long, value_name = "ALPHA", value_parser = share)]
    min_alpha: Option<f64>,
    /// A higher alpha is lowered to this
    #[arg(long, value_name = "ALPHA", value_parser = share)]
    max_alpha: Option<f64>,
    /// For requests that give none
    #[arg(long, value_parser = mode())]
    mode: Option<Mode>,
    /// The models that it may use, with commas between them, or '*'
    #[arg(long, value_name = "NAMES")]
    models: Option<String>,
    /// The tools that it may use, with commas between them, '*', or '' for none
    #[arg(long, value_name = "NAMES")]
    tools: Option<String>,
    /// Requests a second on each replica, or none
    #[arg(long, value_name = "N", value_parser = limit)]
    rate_limit: Option<f64>,
    /// Dollars a calendar month, or none
    #[arg(long, value_name = "DOLLARS", value_parser = limit)]
    budget: Option<f64>,
    /// Move alpha so that the month's spend lands on the budget, and refuse nothing
    #[arg(long)]
    pacing: bool,
    /// Make the budget a hard one again
    #[arg(long, conflicts_with = "pacing")]
    no_pacing: bool,
    /// Keep query text for `export` this long; 0 keeps none
    #[arg(long, value_name = "DAYS")]
    keep_queries: Option<u32>,
    /// The most that its kept queries may take in the database [default: 256]
    #[arg(long, value_name = "MIB")]
    keep_max_mib: Option<u32>,
    /// The share of decisions that go to a pair drawn at random
    #[arg(long, value_name = "SHARE", value_parser = share)]
    exploration: Option<f64>,
}

fn limit(text: &str) -> Result<f64, &'static str> {
    if text == "none" { Ok(f64::INFINITY) } else { amount(text) }
}

impl From<Changes> for v1::TenantSettings {
    fn from(changes: Changes) -> Self {
        let Changes { alpha, min_alpha, max_alpha, rate_limit, pacing, no_pacing, exploration, .. } = changes;
        let names = |list: String| v1::Names {
            names: list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect(),
        };
        Self {
            alpha,
            min_alpha,
            max_alpha,
            mode: mode_to_wire(changes.mode),
            models: changes.models.map(names),
            tools: changes.tools.map(names),
            rate_limit,
            monthly_budget_usd: changes.budget,
            pacing: (pacing || no_pacing).then_some(pacing),
            keep_queries_days: changes.keep_queries,
            exploration,
            keep_max_mib: changes.keep_max_mib,
        }
    }
}

#[derive(Serialize)]
struct Shown {
    name: String,
    #[serde(flatten)]
    settings: TenantSettings,
    spent_usd: f64,
    estimated_usd: f64,
    key_ids: Vec<String>,
}

impl Shown {
    fn new(tenant: v1::Tenant) -> anyhow::Result<Self> {
        let settings = settings_from_wire(&tenant)?;
        let v1::Tenant { name, spent_usd, estimated_usd, key_ids, .. } = tenant;
        Ok(Self { name, settings, spent_usd, estimated_usd, key_ids })
    }

    fn show(&self, out: Output) -> anyhow::Result<()> {
        out.show(self, || {
            let fields = json!(self).as_object().cloned().unwrap_or_default();
            let lines: Vec<_> = fields.iter().map(|(field, value)| format!("{field:<20}{}", plain(value))).collect();
            lines.join("\n")
        })
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).reduce(|a, b| format!("{a}, {b}")).unwrap_or("none".into()),
        Value::Null => "none".into(),
        other => other.to_string(),
    }
}

impl Tenant {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let mut admin = self.server.admin().await?;
        match self.action {
            Action::Set { name, changes } => {
                let request = v1::SetTenantRequest { name, settings: Some((*changes).into()) };
                Shown::new(admin.set_tenant(request).await?.into_inner())?.show(out)
            }
            Action::Get { name } => {
                Shown::new(admin.get_tenant(v1::GetTenantRequest { name }).await?.into_inner())?.show(out)
            }
            Action::List => {
                let tenants = admin.list_tenants(v1::ListTenantsRequest {}).await?.into_inner().tenants;
                let tenants: Vec<_> = tenants.into_iter().map(Shown::new).collect::<Result<_, _>>()?;
                let rows = tenants.iter().map(|Shown { name, settings, spent_usd, key_ids, .. }| {
                    let budget = settings.monthly_budget_usd.map_or("none".into(), dollars);
                    [
                        name.clone(),
                        settings.alpha.to_string(),
                        settings.mode.label().into(),
                        dollars(*spent_usd),
                        budget,
                        key_ids.len().to_string(),
                    ]
                });
                out.show(&tenants, || table(["tenant", "alpha", "mode", "spent this month", "budget", "keys"], rows))
            }
            Action::Correct { name, spent } => {
                let request = v1::CorrectSpendRequest { name, spent_usd: Some(spent) };
                Shown::new(admin.correct_spend(request).await?.into_inner())?.show(out)
            }
            Action::Remove { name } => {
                admin.remove_tenant(v1::RemoveTenantRequest { name: name.clone() }).await?;
                out.show(&json!({"removed": name}), || format!("Removed {name}."))
            }
            Action::Key { name, revoke: Some(id) } => {
                admin.revoke_key(v1::RevokeKeyRequest { tenant: name, id: id.clone() }).await?;
                out.show(&json!({"revoked": id}), || format!("Revoked {id}."))
            }
            Action::Key { name, revoke: None } => {
                let v1::CreateKeyResponse { id, key } =
                    admin.create_key(v1::CreateKeyRequest { tenant: name }).await?.into_inner();
                tracing::info!("this key, with the id {id}, cannot be shown again");
                if key_in("ATLAS_API_KEY").is_none() {
                    tracing::warn!(
                        "callers now need keys, and Admin needs the server to be started with ATLAS_ADMIN_KEY"
                    );
                }
                out.show(&json!({"id": id, "key": key}), || key.clone())
            }
        }
    }
}
