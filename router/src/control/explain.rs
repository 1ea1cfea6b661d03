//! Finding the explanation of a kept request.

use super::{Control, in_time};
use crate::{
    refusal::{Cause, Refusal, Result},
    service::{RequestId, explanation_in},
    tenant::Tenant,
};
use atlas_router_core::Json;

impl Control {
    /// `tenant` is the one that the id names.
    pub async fn explain(&self, tenant: &Tenant, id: &RequestId<'_>) -> Result<Json> {
        // A request may be large, so a tenant reads them in turn, as it writes grades.
        let _turn = self.grade_writers.wait(tenant).await;
        let stored = match self.service.kept.find(id.text) {
            Some(waiting) => waiting.record.clone(),
            None => {
                let record = in_time(self.store.kept_record(id.text)).await?.ok_or_else(|| not_kept(tenant))?;
                Json::parse(record).map_err(|error| Cause::Internal.because(error))?
            }
        };
        explanation_in(&stored)
            .ok_or_else(|| Cause::NotFound.because("an earlier release kept this request, with no explanation"))
    }
}

fn not_kept(tenant: &Tenant) -> Refusal {
    Cause::NotFound.because(if tenant.keeps_queries() {
        "no request of that id is kept. It may have failed or expired, or be on its way from another replica".into()
    } else {
        format!("the tenant keeps no requests: `tenant set {} --keep-queries DAYS` keeps those to come", tenant.name)
    })
}
