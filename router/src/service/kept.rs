//! Requests of tenants that keep their queries, on their way to the database.

use super::{
    admission::Admission,
    choice::Choice,
    explanation::Explanation,
    response::{Routing, Step},
};
use crate::{metrics, store::KeptQuery};
use atlas_router_core::{Json, Usage, answer::Answer};
use atlas_router_pool::limits::{Limiter, Permit};
use atlas_router_profiler::log::{Outcome, Record};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use std::{collections::VecDeque, sync::Arc};

/// While the database is down or behind, requests past this are not kept.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// One transaction's worth. Other statements may have to wait for it.
const BATCH_QUERIES: usize = 500;
const BATCH_BYTES: usize = 4 << 20;

/// A row of the database. Those who read it as a record pass over the explanation.
#[derive(Serialize)]
struct Stored {
    #[serde(flatten)]
    record: Record,
    explanation: Explanation,
}

/// `None` for a request that an earlier release kept.
pub fn explanation_in(stored: &Json) -> Option<Json> {
    stored.field("explanation")
}

/// What came of the pair that a request went to.
pub(super) struct Sampled<'a> {
    pub steps: &'a [Step],
    pub usage: Usage,
    pub answer: Answer,
    /// The text with which an agent ended its task, for a judge.
    pub final_answer: Option<String>,
    pub latency_ms: Option<f64>,
    /// The chance that this pair was chosen; `None` if other calls' results led to it.
    pub probability: Option<f64>,
}

pub struct Outbox {
    waiting: Mutex<VecDeque<(Arc<KeptQuery>, Permit)>>,
    bytes: Limiter,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { waiting: Mutex::default(), bytes: Limiter::new(MAX_WAITING_BYTES) }
    }
}

impl Outbox {
    /// Counts a query for which the tenant's storage, or its share of the outbox, has no room.
    pub(super) fn add(&self, admission: &Admission, routing: &Routing, choice: &Choice, sampled: Sampled) {
        if self.try_add(admission, routing, choice, sampled).is_none() {
            metrics::query_not_kept();
        }
    }

    fn try_add(&self, admission: &Admission, routing: &Routing, choice: &Choice, sampled: Sampled) -> Option<()> {
        let tenant = admission.tenant.as_ref();
        // The request's size stands in for the record's, so that no record is made in vain.
        let request_bytes = admission.memory.bytes();
        tenant.has_room_for_query(request_bytes).then_some(())?;
        let mut permit = self.bytes.try_acquire(tenant, request_bytes)?;
        let query = kept_query(&tenant.name, routing, choice, sampled)?;
        permit.try_grow_to(query.stored_bytes()).then_some(())?;
        tenant.account.queries_stored.add(query.stored_bytes());
        self.waiting.lock().push_back((Arc::new(query), permit));
        Some(())
    }

    pub fn find(&self, id: &str) -> Option<Arc<KeptQuery>> {
        self.waiting.lock().iter().rev().map(|(query, _)| query).find(|query| query.id == id).cloned()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.lock().len()
    }

    /// They stay until `remove_oldest`, so a failed write loses none.
    pub fn oldest(&self) -> Vec<Arc<KeptQuery>> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        for (query, _) in self.waiting.lock().iter().take(BATCH_QUERIES) {
            if bytes >= BATCH_BYTES {
                break;
            }
            bytes += query.stored_bytes();
            batch.push(query.clone());
        }
        batch
    }

    pub fn remove_oldest(&self, count: usize) {
        self.waiting.lock().drain(..count);
    }
}

fn kept_query(tenant: &str, routing: &Routing, choice: &Choice, sampled: Sampled) -> Option<KeptQuery> {
    let Sampled { steps, usage, answer, final_answer, latency_ms, probability } = sampled;
    let outcome = Outcome::new(routing.pair(), 0.0, usage).with_answer(answer).with_latency(latency_ms);
    let now = Timestamp::now();
    let record = Record {
        id: Some(routing.id.clone()),
        tenant: Some(tenant.into()),
        time: Some(format!("{now:.0}").into()),
        whole_request: Some(choice.request.whole()?),
        outcomes: vec![Outcome {
            correct: None,
            reply: final_answer,
            probability,
            selected: probability.is_none(),
            ..outcome
        }],
        ..Record::default()
    };
    Some(KeptQuery {
        id: routing.id.clone(),
        tenant: tenant.into(),
        time: now.as_second(),
        novelty: routing.novelty.quantile,
        record: Json::of(&Stored { record, explanation: Explanation::of(choice, routing, steps) }),
    })
}
