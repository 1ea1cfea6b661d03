//! One request's bill. It is settled when it is dropped, so a cancelled request pays too.

use super::{
    admission::Admission,
    report,
    response::{Routing, Step},
};
use crate::{
    refusal::{Cause, Result},
    tenant::{Spend, Tenant, Totals},
};
use atlas_router_policy::{Decision, Path, Query};
use parking_lot::Mutex;
use std::sync::Arc;

pub(super) struct Ledger<'a> {
    admission: &'a Admission,
    pub routing: Routing,
    pub decision: &'a Decision,
    /// A named model saves nothing, and nor does an episode that is played for training.
    pub counts_saving: bool,
    /// Set aside from the tenant's budget until the bill is known.
    reserved_usd: f64,
    steps: Mutex<Vec<Step>>,
    /// The pair that answered, or what stood in the way.
    outcome: Mutex<std::result::Result<usize, Cause>>,
}

impl<'a> Ledger<'a> {
    pub fn open(
        admission: &'a Admission,
        routing: Routing,
        decision: &'a Decision,
        query: Option<&Query>,
    ) -> Result<Self> {
        let reserved_usd = admission.tenant.reserve(decision.expected_usd(query))?;
        admission.tenant.account.retries.count_request();
        let outcome = Mutex::new(Err(Cause::Cancelled));
        Ok(Self {
            admission,
            routing,
            decision,
            counts_saving: decision.path != Path::Named,
            reserved_usd,
            steps: Mutex::default(),
            outcome,
        })
    }

    pub fn tenant(&self) -> &Arc<Tenant> {
        &self.admission.tenant
    }

    pub fn add(&self, step: Step) {
        self.steps.lock().push(step);
    }

    pub fn close(&self, outcome: std::result::Result<usize, Cause>) {
        *self.outcome.lock() = outcome;
    }

    pub fn steps(&self) -> Vec<Step> {
        self.steps.lock().clone()
    }

    pub fn spent_usd(&self) -> f64 {
        self.steps.lock().iter().fold(0.0, |sum, step| sum + step.cost_usd)
    }
}

impl Drop for Ledger<'_> {
    fn drop(&mut self) {
        let usd = self.spent_usd();
        let steps = self.steps.get_mut();
        let estimated_usd = steps.iter().filter(|step| step.usage.estimated).map(|step| step.cost_usd).sum();
        let floor_usd = self.decision.ranked.iter().map(|estimate| estimate.cost).fold(f64::MAX, f64::min);
        let outcome = *self.outcome.get_mut();
        if let Ok(pair) = outcome {
            self.routing.pair = pair;
        }
        let most_accurate = self.decision.ranked.iter().max_by(|a, b| a.accuracy.total_cmp(&b.accuracy));
        let saved_usd = if self.counts_saving { most_accurate.map_or(0.0, |best| best.cost) - usd } else { 0.0 };

        let calls = steps.iter().filter_map(|step| {
            let pair = step.pair.as_ref().filter(|_| step.thought.is_none())?;
            Some((pair.model.as_str(), Totals::of_call(step.usage, step.cost_usd)))
        });
        let answer = outcome.is_ok().then(|| (self.routing.pair().model.as_str(), Totals::of_answer(saved_usd)));
        let tenant = &self.admission.tenant;
        tenant.account.charge(Spend { usd, estimated_usd, floor_usd }, calls.chain(answer), self.reserved_usd);
        report::routed(tenant, &self.routing, steps, outcome.map(|_| saved_usd), self.admission.arrived.elapsed());
    }
}
