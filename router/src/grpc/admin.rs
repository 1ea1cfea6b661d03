//! The `Admin` service. Its key is checked before any of this runs.

use super::{
    compare,
    requests::{self, mode_to_wire},
    spend,
};
use crate::{
    control::{Control, Export},
    refusal::Result as Refusable,
    starter,
    tenant::{Month, TenantSettings, Tenants},
};
use atlas_router_proto::v1::{self, admin_server::Admin};
use futures::{StreamExt, stream::BoxStream};
use std::sync::Arc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

pub(super) struct AdminService(pub Arc<Control>);

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Admin for AdminService {
    async fn set_tenant(&self, request: Request<v1::SetTenantRequest>) -> Reply<v1::Tenant> {
        let v1::SetTenantRequest { name, settings } = request.into_inner();
        let changes = settings.unwrap_or_default();
        let tenants = self.0.set_tenant(&name, |settings| apply(changes.clone(), settings)).await?;
        Ok(self.tenant(&tenants, &name)?.into())
    }

    async fn get_tenant(&self, request: Request<v1::GetTenantRequest>) -> Reply<v1::Tenant> {
        Ok(self.tenant(&*self.0.tenants().await, &request.get_ref().name)?.into())
    }

    async fn list_tenants(&self, _: Request<v1::ListTenantsRequest>) -> Reply<v1::ListTenantsResponse> {
        let all = self.0.tenants().await;
        let tenants = all.by_name.keys().map(|name| self.tenant(&all, name)).collect::<Refusable<_>>()?;
        let key_would_close_admin = self.0.service.access.key_would_close_admin();
        Ok(v1::ListTenantsResponse { tenants, key_would_close_admin }.into())
    }

    async fn remove_tenant(&self, request: Request<v1::RemoveTenantRequest>) -> Reply<v1::RemoveTenantResponse> {
        self.0.remove_tenant(&request.get_ref().name).await?;
        Ok(v1::RemoveTenantResponse {}.into())
    }

    async fn correct_spend(&self, request: Request<v1::CorrectSpendRequest>) -> Reply<v1::Tenant> {
        let v1::CorrectSpendRequest { name, spent_usd } = request.into_inner();
        let usd = spent_usd.ok_or_else(|| Status::invalid_argument("`spent_usd` is required"))?;
        Ok(self.tenant(&*self.0.correct_spend(&name, usd).await?, &name)?.into())
    }

    async fn get_spend(&self, request: Request<v1::GetSpendRequest>) -> Reply<v1::GetSpendResponse> {
        Ok(spend::report(&self.0, request.get_ref()).await?.into())
    }

    async fn compare(&self, request: Request<v1::CompareRequest>) -> Reply<v1::CompareResponse> {
        Ok(compare::report(&self.0, request.get_ref()).await?.into())
    }

    async fn create_key(&self, request: Request<v1::CreateKeyRequest>) -> Reply<v1::CreateKeyResponse> {
        let (id, key) = self.0.create_key(&request.get_ref().tenant).await?;
        Ok(v1::CreateKeyResponse { id, key }.into())
    }

    async fn revoke_key(&self, request: Request<v1::RevokeKeyRequest>) -> Reply<v1::RevokeKeyResponse> {
        self.0.revoke_key(&request.get_ref().tenant, &request.get_ref().id).await?;
        Ok(v1::RevokeKeyResponse {}.into())
    }

    async fn get_profile(&self, _: Request<v1::GetProfileRequest>) -> Reply<v1::GetProfileResponse> {
        let deployment = self.0.service.current()?;
        let file = deployment.profile().map_err(|refusal| Status::not_found(refusal.message))?;
        let profile = file.to_bytes().map_err(|error| Status::internal(error.to_string()))?;
        let version = deployment.version.clone();
        Ok(v1::GetProfileResponse { profile, starter: version == starter::VERSION, version }.into())
    }

    async fn publish_profile(&self, request: Request<v1::PublishProfileRequest>) -> Reply<v1::ProfileVersion> {
        let version = self.0.publish(&request.get_ref().profile, request.get_ref().force).await?;
        Ok(v1::ProfileVersion { version: version as u64 }.into())
    }

    async fn rollback_profile(&self, request: Request<v1::RollbackProfileRequest>) -> Reply<v1::ProfileVersion> {
        let to = request.get_ref().to.map(|to| to.try_into().unwrap_or(i64::MAX));
        Ok(v1::ProfileVersion { version: self.0.rollback(to).await? as u64 }.into())
    }

    type ExportStream = BoxStream<'static, Result<v1::ExportResponse, Status>>;

    async fn export(&self, request: Request<v1::ExportRequest>) -> Reply<Self::ExportStream> {
        let v1::ExportRequest { tenant, since, queries, tasks, limit } = request.into_inner();
        let limit = if limit == 0 { usize::MAX } else { limit as usize };
        let lines = ReceiverStream::new(self.0.clone().export(Export { tenant, since, queries, tasks, limit }).await?);
        Ok(Response::new(lines.map(|line| Ok(v1::ExportResponse { line: line? })).boxed()))
    }
}

impl AdminService {
    fn tenant(&self, tenants: &Tenants, name: &str) -> Refusable<v1::Tenant> {
        let tenant = tenants.get(name)?;
        let own = tenant.settings.clone();
        let recommended = self.0.service.current().map(|deployment| deployment.recommended()).unwrap_or_default();
        let (alpha, mode) = recommended.apply(own.wishes());
        let spend = tenant.account.spend(Month::now().0);
        let keys = tenants.keys.values().filter(|key| *key.tenant == *name && !key.revoked);
        let mut key_ids: Vec<_> = keys.map(|key| key.id.clone()).collect();
        key_ids.sort();
        let settings = v1::TenantSettings {
            alpha: Some(alpha.get()),
            min_alpha: Some(own.min_alpha),
            max_alpha: Some(own.max_alpha),
            mode: mode_to_wire(Some(mode)),
            models: Some(v1::Names { names: own.may_use.models }),
            tools: Some(v1::Names { names: own.may_use.tools }),
            rate_limit: own.rate_limit,
            monthly_budget_usd: own.monthly_budget_usd,
            pacing: Some(own.pacing),
            keep_queries_days: Some(own.keep_queries_days),
            exploration: Some(own.exploration),
            control: Some(own.control),
            keep_max_mib: Some(own.keep_max_mib),
            max_latency_ms: own.max_latency_ms,
            route_named: Some(own.route_named),
            plan_novel: Some(own.plan_novel),
            follow_profile: false,
        };
        Ok(v1::Tenant {
            name: name.into(),
            settings: Some(settings),
            spent_usd: spend.usd,
            estimated_usd: spend.estimated_usd,
            key_ids,
            has_own_alpha: own.has_own_alpha,
            has_own_mode: own.has_own_mode,
        })
    }
}

pub fn settings_from_wire(tenant: &v1::Tenant) -> Refusable<TenantSettings> {
    let mut settings = TenantSettings::default();
    apply(tenant.settings.clone().unwrap_or_default(), &mut settings)?;
    Ok(TenantSettings { has_own_alpha: tenant.has_own_alpha, has_own_mode: tenant.has_own_mode, ..settings })
}

fn apply(wire: v1::TenantSettings, settings: &mut TenantSettings) -> Refusable<()> {
    fn set<T>(field: &mut T, value: Option<T>) {
        if let Some(value) = value {
            *field = value;
        }
    }
    let limit = |value: f64| Some(value).filter(|value| *value != f64::INFINITY);
    let mode = requests::mode(wire.mode)?;
    if wire.follow_profile {
        settings.follow_profile();
    }
    settings.has_own_alpha |= wire.alpha.is_some();
    settings.has_own_mode |= mode.is_some();
    set(&mut settings.alpha, wire.alpha);
    set(&mut settings.min_alpha, wire.min_alpha);
    set(&mut settings.max_alpha, wire.max_alpha);
    set(&mut settings.mode, mode);
    set(&mut settings.may_use.models, wire.models.map(|models| models.names));
    set(&mut settings.may_use.tools, wire.tools.map(|tools| tools.names));
    set(&mut settings.rate_limit, wire.rate_limit.map(limit));
    set(&mut settings.monthly_budget_usd, wire.monthly_budget_usd.map(limit));
    set(&mut settings.pacing, wire.pacing);
    set(&mut settings.keep_queries_days, wire.keep_queries_days);
    set(&mut settings.exploration, wire.exploration);
    set(&mut settings.control, wire.control);
    set(&mut settings.keep_max_mib, wire.keep_max_mib);
    set(&mut settings.route_named, wire.route_named);
    set(&mut settings.plan_novel, wire.plan_novel);
    set(&mut settings.max_latency_ms, wire.max_latency_ms.map(limit));
    Ok(())
}
