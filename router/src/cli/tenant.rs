//! `tenant`: shows and changes a server's tenants, their spend and their keys.

use super::{
    Output,
    client::Server,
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

/// Leaves a gap after the longest name of a field.
const FIELD_WIDTH: usize = 20;

#[derive(clap::Args)]
pub struct TenantArgs {
    #[command(subcommand)]
    action: TenantAction,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum TenantAction {
    /// Create a tenant, or change the settings that are given
    Set {
        name: String,
        #[command(flatten)]
        changes: Box<SettingChanges>,
    },
    /// Show every tenant
    List,
    /// Show one tenant's settings, spend and keys
    Get { name: String },
    /// Remove a tenant with its keys, tasks and kept queries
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
        /// Make it although that closes Admin, on a server without ATLAS_ADMIN_KEY
        #[arg(long, conflicts_with = "revoke")]
        force: bool,
    },
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
struct SettingChanges {
    /// From 0 (the best answer at any price) to 1 (the cheapest) [default: the profile's]
    #[arg(long, value_parser = share)]
    alpha: Option<f64>,
    /// A lower alpha is raised to this
    #[arg(long, value_name = "ALPHA", value_parser = share)]
    min_alpha: Option<f64>,
    /// A higher alpha is lowered to this
    #[arg(long, value_name = "ALPHA", value_parser = share)]
    max_alpha: Option<f64>,
    /// For requests that give none [default: the profile's]
    #[arg(long, value_parser = mode())]
    mode: Option<Mode>,
    /// Use the alpha and the mode that the profile recommends again
    #[arg(long)]
    follow_profile: bool,
    /// The models that it may use, with commas between them, or '*'
    #[arg(long, value_name = "NAMES")]
    models: Option<String>,
    /// The tools that it may use, with commas between them, '*' for all, or '' for none. A new tenant has @public:
    /// all but documents and MCP tools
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
    /// For requests that give no limit on their wait, or none
    #[arg(long, value_name = "MS", value_parser = limit)]
    max_latency_ms: Option<f64>,
    /// Treat whatever model a request names as auto, so that apps can move over unchanged
    #[arg(long)]
    route_named: bool,
    /// Call named models as asked again
    #[arg(long, conflicts_with = "route_named")]
    no_route_named: bool,
    /// Send novel queries to the pool's planner
    #[arg(long)]
    plan_novel: bool,
    /// Send them to the small policy again
    #[arg(long, conflicts_with = "plan_novel")]
    no_plan_novel: bool,
    /// The share of tasks that go to a pair drawn at random, so that `learn` can tell what it is worth
    #[arg(long, value_name = "SHARE", value_parser = share)]
    exploration: Option<f64>,
    /// The share of conversations that are served as if there were no router, for `compare`
    #[arg(long, value_name = "SHARE", value_parser = share)]
    control: Option<f64>,
}

fn limit(text: &str) -> Result<f64, &'static str> {
    if text == "none" { Ok(f64::INFINITY) } else { amount(text) }
}

impl From<SettingChanges> for v1::TenantSettings {
    fn from(changes: SettingChanges) -> Self {
        let sets_pacing = changes.pacing || changes.no_pacing;
        let sets_route_named = changes.route_named || changes.no_route_named;
        let sets_plan_novel = changes.plan_novel || changes.no_plan_novel;
        Self {
            alpha: changes.alpha,
            min_alpha: changes.min_alpha,
            max_alpha: changes.max_alpha,
            mode: mode_to_wire(changes.mode),
            models: changes.models.as_deref().map(split_names),
            tools: changes.tools.as_deref().map(split_names),
            rate_limit: changes.rate_limit,
            monthly_budget_usd: changes.budget,
            pacing: sets_pacing.then_some(changes.pacing),
            keep_queries_days: changes.keep_queries,
            exploration: changes.exploration,
            control: changes.control,
            keep_max_mib: changes.keep_max_mib,
            max_latency_ms: changes.max_latency_ms,
            route_named: sets_route_named.then_some(changes.route_named),
            follow_profile: changes.follow_profile,
            plan_novel: sets_plan_novel.then_some(changes.plan_novel),
        }
    }
}

fn split_names(list: &str) -> v1::Names {
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    v1::Names { names: names.map(String::from).collect() }
}

impl TenantArgs {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let mut admin = self.server.admin().await?;
        match self.action {
            TenantAction::Set { name, changes } => {
                let settings = v1::TenantSettings::from(*changes);
                let response = admin.set_tenant(v1::SetTenantRequest { name, settings: Some(settings) }).await?;
                show_tenant(response.into_inner(), out)
            }
            TenantAction::Get { name } => {
                let response = admin.get_tenant(v1::GetTenantRequest { name }).await?;
                show_tenant(response.into_inner(), out)
            }
            TenantAction::List => {
                let response = admin.list_tenants(v1::ListTenantsRequest {}).await?;
                show_tenants(response.into_inner().tenants, out)
            }
            TenantAction::Correct { name, spent } => {
                let response = admin.correct_spend(v1::CorrectSpendRequest { name, spent_usd: Some(spent) }).await?;
                show_tenant(response.into_inner(), out)
            }
            TenantAction::Remove { name } => {
                admin.remove_tenant(v1::RemoveTenantRequest { name: name.clone() }).await?;
                out.show(&json!({"removed": name}), || format!("Removed {name}."))
            }
            TenantAction::Key { name, revoke: Some(id), .. } => {
                admin.revoke_key(v1::RevokeKeyRequest { tenant: name, id: id.clone() }).await?;
                out.show(&json!({"revoked": id}), || format!("Revoked {id}."))
            }
            TenantAction::Key { name, revoke: None, force } => {
                let server = admin.list_tenants(v1::ListTenantsRequest {}).await?.into_inner();
                anyhow::ensure!(
                    force || !server.key_would_close_admin,
                    "no key was made, since it would lock you out of Admin: restart the server with a secret in \
                     ATLAS_ADMIN_KEY, and give this command the same in ATLAS_API_KEY"
                );
                let response = admin.create_key(v1::CreateKeyRequest { tenant: name }).await?;
                show_new_key(response.into_inner(), out)
            }
        }
    }
}

/// A tenant as it is printed.
#[derive(Serialize)]
struct TenantView {
    name: String,
    #[serde(flatten)]
    settings: TenantSettings,
    spent_usd: f64,
    estimated_usd: f64,
    key_ids: Vec<String>,
}

impl TenantView {
    fn new(tenant: v1::Tenant) -> anyhow::Result<Self> {
        let settings = settings_from_wire(&tenant)?;
        let v1::Tenant { name, spent_usd, estimated_usd, key_ids, .. } = tenant;
        Ok(Self { name, settings, spent_usd, estimated_usd, key_ids })
    }

    /// A line for each field of its JSON.
    fn in_words(&self) -> String {
        let mut lines = Vec::new();
        if let Value::Object(fields) = json!(self) {
            for (field, value) in &fields {
                lines.push(format!("{field:<FIELD_WIDTH$}{}", value_in_words(value)));
            }
        }
        lines.join("\n")
    }
}

fn value_in_words(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => {
            let items: Vec<String> = items.iter().map(value_in_words).collect();
            items.join(", ")
        }
        other => other.to_string(),
    }
}

fn show_tenant(tenant: v1::Tenant, out: Output) -> anyhow::Result<()> {
    let view = TenantView::new(tenant)?;
    out.show(&view, || view.in_words())
}

fn show_tenants(tenants: Vec<v1::Tenant>, out: Output) -> anyhow::Result<()> {
    let mut views = Vec::new();
    for tenant in tenants {
        views.push(TenantView::new(tenant)?);
    }
    out.show(&views, || tenant_table(&views))
}

fn tenant_table(tenants: &[TenantView]) -> String {
    let mut rows = Vec::new();
    for tenant in tenants {
        rows.push([
            tenant.name.clone(),
            tenant.settings.alpha.to_string(),
            tenant.settings.mode.label().into(),
            dollars(tenant.spent_usd),
            tenant.settings.monthly_budget_usd.map_or("none".into(), dollars),
            tenant.key_ids.len().to_string(),
        ]);
    }
    table(["tenant", "alpha", "mode", "spent this month", "budget", "keys"], rows)
}

fn show_new_key(created: v1::CreateKeyResponse, out: Output) -> anyhow::Result<()> {
    let v1::CreateKeyResponse { id, key } = created;
    tracing::info!("this key, with the id {id}, cannot be shown again");
    out.show(&json!({"id": id, "key": key}), || key.clone())
}
