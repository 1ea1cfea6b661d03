//! Whether a request may have the pool's planner.

use super::{choice::Intent, deployment::Deployment, episodes::TraineeRole, request::Request};
use crate::{
    refusal::{Cause, Result},
    tenant::Tenant,
};
use atlas_router_core::Pair;
use atlas_router_policy::{Mode, planner::PlannerModel};

/// A request that asks for the planner is told why it cannot have it. A tenant's setting falls back on the other paths.
pub(super) fn for_request<'a>(
    deployment: &'a Deployment,
    tenant: &Tenant,
    request: &Request,
    intent: Intent,
) -> Result<Option<PlannerModel<'a>>> {
    let is_asked_for = request.options.mode == Some(Mode::Planner) && request.named_model().is_none();
    let is_set_for_tenant = tenant.settings.plan_novel || tenant.settings.mode == Mode::Planner;
    match intent {
        Intent::Train(TraineeRole::Planner) => {
            Ok(Some(PlannerModel { is_trainee: true, ..for_tenant(deployment, tenant)? }))
        }
        Intent::Route { .. } if is_asked_for => for_tenant(deployment, tenant).map(Some),
        Intent::Route { .. } if is_set_for_tenant => Ok(for_tenant(deployment, tenant).ok()),
        _ => Ok(None),
    }
}

/// The pool's planner, if there is a profile to brief it with and the tenant may use it.
pub(super) fn for_tenant<'a>(deployment: &'a Deployment, tenant: &Tenant) -> Result<PlannerModel<'a>> {
    deployment.engine()?;
    let missing = || Cause::NotReady.because("the pool has no `planner`");
    let pair = Pair::new(deployment.pool.spec().planner.as_deref().ok_or_else(missing)?, None);
    if !tenant.settings.may_use.allows_model(&pair.model) {
        return Err(Cause::Forbidden.because("this tenant may not use the planner's model"));
    }
    let position = deployment.offers.iter().position(|offer| offer.pair == pair).ok_or_else(missing)?;
    Ok(PlannerModel { offers: &deployment.offers, position, is_trainee: false })
}
