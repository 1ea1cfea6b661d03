//! One request's steps, each of which has been paid for as it ended. The request is counted when this is dropped, so a
//! cancelled one is counted too.

use super::{
    admission::Admission,
    choice::Choice,
    payer::Payer,
    report,
    response::{Routing, Step},
    trace::Trace,
};
use crate::{
    refusal::Cause,
    tenant::{Spend, Tenant, Totals},
};
use atlas_router_policy::Decision;
use parking_lot::Mutex;
use std::sync::Arc;

pub(super) struct Ledger<'a> {
    admission: &'a Admission,
    pub payer: Arc<Payer>,
    pub routing: Routing,
    opens_task: bool,
    pub decision: &'a Decision,
    pub trace: Option<&'a Trace>,
    steps: Mutex<Vec<Step>>,
    /// Otherwise, what stood in the way.
    outcome: Mutex<Result<Answered, Cause>>,
}

#[derive(Clone, Copy)]
pub(super) struct Answered {
    pub pair: usize,
    /// An estimate of what the answer would have cost with no router. `None` if routing changed nothing.
    pub unrouted_usd: Option<f64>,
}

impl<'a> Ledger<'a> {
    pub fn open(admission: &'a Admission, choice: &'a Choice) -> Self {
        admission.tenant.account.retries.count_request();
        let step = choice.unanswered_step();
        let payer = Arc::new(Payer::new(admission.tenant.clone(), choice.request.options.max_cost_usd, step));
        let routing = Routing::new(&admission.tenant, choice);
        let trace = choice.request.trace.as_ref().inspect(|trace| trace.note_choice(choice, &routing.id));
        Self {
            admission,
            payer,
            routing,
            trace,
            opens_task: choice.is_step && choice.request.belonging.opens_task(),
            decision: &choice.decision,
            steps: Mutex::default(),
            outcome: Mutex::new(Err(Cause::Cancelled)),
        }
    }

    pub fn tenant(&self) -> &Arc<Tenant> {
        &self.admission.tenant
    }

    pub fn add(&self, step: Step) {
        self.steps.lock().push(step);
    }

    pub fn close(&self, outcome: Result<Answered, Cause>) {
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
        let outcome = *self.outcome.get_mut();
        if let Ok(answered) = outcome {
            self.routing.pair = answered.pair;
        }
        let saved_usd = outcome.map(|answered| answered.unrouted_usd.map_or(0.0, |usd| usd - self.spent_usd()));
        let answer =
            saved_usd.ok().map(|usd| (self.routing.pair().model.as_str(), Totals::of_answer(usd, self.opens_task)));
        let floor_usd = self.decision.ranked.iter().map(|estimate| estimate.cost).fold(f64::MAX, f64::min);
        let tenant = &self.admission.tenant;
        tenant.account.charge(Spend { floor_usd, ..Spend::default() }, answer);
        if let Some(trace) = self.trace {
            trace.note_end(outcome.map(|_| &self.routing), self.spent_usd());
        }
        report::routed(tenant, &self.routing, self.steps.get_mut(), saved_usd, self.admission.arrived.elapsed());
    }
}
