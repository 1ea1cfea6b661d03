//! What `learn` takes from a server: its tenants, its live profile and its traffic.

use crate::{
    cli::{client::Connection, publish::published_profile},
    grpc::settings_from_wire,
    tenant::{DEFAULT, TenantSettings},
};
use anyhow::anyhow;
use atlas_router_offline::learn::{Live, TenantRules, Traffic};
use atlas_router_pool::{AUTO, PoolSpec};
use atlas_router_profiler::{ProfileFile, log::Record};
use atlas_router_proto::v1::{self, admin_client::AdminClient};
use jiff::{Timestamp, ToSpan, civil::Date, tz::Offset};
use std::collections::{BTreeMap, BTreeSet};

const DAYS_A_MONTH: i32 = 30;

pub(super) struct Source {
    pub admin: AdminClient<Connection>,
    tenants: BTreeMap<String, TenantSettings>,
    /// Empty for all.
    only_tenant: String,
}

impl Source {
    pub async fn new(mut admin: AdminClient<Connection>, only_tenant: Option<&str>) -> anyhow::Result<Self> {
        let mut tenants = BTreeMap::new();
        for tenant in admin.list_tenants(v1::ListTenantsRequest {}).await?.into_inner().tenants {
            tenants.insert(tenant.name.clone(), settings_from_wire(&tenant)?);
        }
        Ok(Self { admin, tenants, only_tenant: only_tenant.unwrap_or_default().into() })
    }

    pub async fn live(&mut self) -> anyhow::Result<Live> {
        let file = published_profile(&mut self.admin).await?;
        let rules = |settings: &TenantSettings| TenantRules {
            constraints: settings.constraints(),
            keep_queries_days: settings.keep_queries_days,
        };
        Ok(Live {
            profile: file.as_ref().and_then(ProfileFile::questions).cloned(),
            tasks: file.as_ref().and_then(ProfileFile::tasks).cloned(),
            tenants: self.tenants.iter().map(|(name, settings)| (name.clone(), rules(settings))).collect(),
            default_tenant: self.tenants.get(DEFAULT).map(TenantSettings::constraints).unwrap_or_default(),
        })
    }

    /// Why there may be no traffic, and what to do about it.
    pub fn how_to_keep_queries(&self, address: &str) -> String {
        let is_keeping = |(name, settings): (&String, &TenantSettings)| {
            settings.keep_queries_days > 0 && (self.only_tenant.is_empty() || *name == self.only_tenant)
        };
        if self.tenants.iter().any(is_keeping) {
            return "the server has kept no queries yet: let traffic flow, or give request logs as --queries FILE"
                .into();
        }
        let tenant = if self.only_tenant.is_empty() { DEFAULT } else { &self.only_tenant };
        format!(
            "the server keeps no queries. Turn that on, and learn once traffic has flowed:\n  \
             atlas-router tenant set {tenant} --keep-queries 7 --server {address}\n\
             Or learn now from request logs, with --queries FILE. Agents' tasks need no text, and there are none yet"
        )
    }

    /// The text of agents' tasks is asked for only if it `is_for_judge`.
    pub async fn traffic(
        &mut self,
        since: Option<Timestamp>,
        pool: &PoolSpec,
        is_for_judge: bool,
    ) -> anyhow::Result<Traffic> {
        let tasks =
            self.export(since, v1::ExportRequest { tasks: true, queries: is_for_judge, ..Default::default() }).await?;
        let is_asked_for = |name: &&String| self.only_tenant.is_empty() || **name == self.only_tenant;
        let has_tasks_of = self.tenants.keys().filter(is_asked_for).cloned().collect();
        let requests = self.export(since, v1::ExportRequest { queries: true, ..Default::default() }).await?;
        let graded = self.graded_traffic(since, &requests).await?;
        let named = requests.iter().filter(|request| self.keeps_its_model(request, pool)).count();
        let routed_share = 1.0 - named as f64 / requests.len().max(1) as f64;
        let monthly_requests = self.monthly_requests().await?.map(|all| all * routed_share);
        Ok(Traffic { requests, graded, tasks, has_tasks_of, monthly_requests, named, left_out: Vec::new() })
    }

    /// Whether it named a model, and would get that model whatever is published.
    fn keeps_its_model(&self, request: &Record, pool: &PoolSpec) -> bool {
        let model = request.whole_request.as_ref().and_then(|whole| whole.body.field("model")?.text());
        let tenant = request.tenant.as_ref().and_then(|name| self.tenants.get(name));
        model.is_some_and(|model| pool.meaning_of(&model.to_str()) != AUTO)
            && tenant.is_some_and(|tenant| !tenant.route_named)
    }

    /// A profile serves every tenant, so there is none if one tenant's callers could steer another's traffic without the
    /// operator's word.
    async fn graded_traffic(&mut self, since: Option<Timestamp>, kept: &[Record]) -> anyhow::Result<Vec<Record>> {
        let mut graded = self.export(since, v1::ExportRequest::default()).await?;
        graded.retain(|record| record.whole_task.is_none());
        if graded.is_empty() || !self.only_tenant.is_empty() {
            return Ok(graded);
        }
        let mut active = self.tenants_in_use().await?;
        active.extend(kept.iter().chain(&graded).filter_map(|record| record.tenant.clone()));
        if active.len() > 1 {
            tracing::warn!(
                "{} grades by callers are left out, since they could change what other tenants pay. To trust one \
                 tenant's, give --tenant NAME, or give `export --tenant NAME`'s file as --outcomes",
                graded.len()
            );
            graded.clear();
        }
        Ok(graded)
    }

    /// A tenant that only asks for decisions has no spend, so each one that the operator made counts. The default one
    /// always exists, and counts only if it was answered in the last month.
    async fn tenants_in_use(&mut self) -> anyhow::Result<BTreeSet<String>> {
        let request =
            v1::GetSpendRequest { tenant: DEFAULT.into(), since: start_of_last_month()?, ..Default::default() };
        let is_default_used = self.admin.get_spend(request).await?.into_inner().rows.iter().any(|row| row.requests > 0);
        Ok(self.tenants.keys().filter(|name| *name != DEFAULT || is_default_used).cloned().collect())
    }

    async fn export(&mut self, since: Option<Timestamp>, kind: v1::ExportRequest) -> anyhow::Result<Vec<Record>> {
        let since = since.map_or(0, Timestamp::as_second);
        let request = v1::ExportRequest { tenant: self.only_tenant.clone(), since, ..kind };
        let mut lines = self.admin.export(request).await?.into_inner();
        let mut records = Vec::new();
        while let Some(v1::ExportResponse { line }) = lines.message().await? {
            // The parser's own message may quote the query.
            records.push(serde_json::from_str(&line).map_err(|_| anyhow!("a kept request cannot be read"))?);
        }
        Ok(records)
    }

    /// At the rate of the last month, or of the days that have passed since the first request.
    async fn monthly_requests(&mut self) -> anyhow::Result<Option<f64>> {
        let since = start_of_last_month()?;
        let request =
            v1::GetSpendRequest { tenant: self.only_tenant.clone(), since, by_day: true, ..Default::default() };
        let days = self.admin.get_spend(request).await?.into_inner().rows;
        let Some(first) = days.iter().find(|day| day.requests > 0) else { return Ok(None) };
        let days_passed = (today() - first.day.parse::<Date>()?).get_days() + 1;
        // An agent's later steps are no questions. Earlier releases counted no tasks.
        let requests: u64 = days.iter().map(|day| if day.tasks > 0 { day.tasks } else { day.requests }).sum();
        Ok(Some(requests as f64 * f64::from(DAYS_A_MONTH) / f64::from(days_passed)))
    }
}

fn today() -> Date {
    Offset::UTC.to_datetime(Timestamp::now()).date()
}

/// The first day of the month's worth of days that ends today.
fn start_of_last_month() -> anyhow::Result<String> {
    Ok(today().checked_sub((DAYS_A_MONTH - 1).days())?.to_string())
}
