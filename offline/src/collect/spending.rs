//! What a run of paid calls has spent. The pool reserves and settles each call, as it does for a request.

use atlas_router_core::Usage;
use atlas_router_pool::{Budget, Caller, Charge};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};

pub(super) struct Spending {
    payer: Arc<dyn Caller>,
    paid: Mutex<Paid>,
}

#[derive(Default)]
struct Paid {
    usd: f64,
    usage: Usage,
    /// By model.
    highest_usd: HashMap<String, f64>,
}

impl Spending {
    pub fn new(payer: Arc<dyn Caller>) -> Self {
        Self { payer, paid: Mutex::default() }
    }

    pub fn usd(&self) -> f64 {
        self.paid.lock().usd
    }

    pub fn usage(&self) -> Usage {
        self.paid.lock().usage
    }
}

impl Caller for Spending {
    fn name(&self) -> &Arc<str> {
        self.payer.name()
    }

    fn is_sharing(&self) -> bool {
        self.payer.is_sharing()
    }

    fn budgets(&self) -> Vec<&dyn Budget> {
        self.payer.budgets()
    }

    /// These calls measure models, and the cut would be blamed on the model.
    fn takes_cut_replies(&self) -> bool {
        false
    }

    /// With less than the model has needed before, the reply is likely to be cut, and the money wasted.
    fn least_usd(&self, model: &str) -> f64 {
        self.paid.lock().highest_usd.get(model).copied().unwrap_or_default()
    }

    fn pay(&self, charge: Charge<'_>) {
        self.payer.pay(charge);
        let mut paid = self.paid.lock();
        paid.usd += charge.usd;
        paid.usage = paid.usage + charge.usage;
        let highest_usd = paid.highest_usd.entry(charge.model.into()).or_default();
        *highest_usd = highest_usd.max(charge.usd);
    }
}
