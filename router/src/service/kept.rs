//! Requests of tenants that keep their queries, on their way to the database.

use super::Routing;
use crate::tenant::Tenant;
use atlas_router_core::{Content, Message, Prompt, Usage, answer::Answer};
use atlas_router_profiler::log::{Outcome, Record};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::collections::VecDeque;

/// While the database is down, requests past this are not kept.
const MAX_WAITING_BYTES: usize = 64 << 20;
const BATCH: usize = 500;

#[derive(Clone)]
pub struct KeptQuery {
    pub id: String,
    pub tenant: String,
    /// Seconds since 1970.
    pub time: i64,
    pub novelty: f64,
    /// A line of an outcome log, whose one outcome has no grade yet.
    pub record: String,
}

impl KeptQuery {
    /// `probability` is `None` if other calls' results led to this pair.
    pub(super) fn new(
        tenant: &Tenant,
        routing: &Routing,
        prompt: &Prompt,
        usage: Usage,
        probability: Option<f64>,
        answer: Answer,
    ) -> Self {
        let outcome = Outcome::new(routing.pair(), 0.0, usage).with_answer(answer);
        let outcome = Outcome { correct: None, probability, selected: probability.is_none(), ..outcome };
        let query = match prompt.messages.as_slice() {
            [Message { role, content: Some(Content::Text(text)), .. }] if role == "user" => Some(text.clone()),
            _ => None,
        };
        let now = Timestamp::now();
        let record = Record {
            id: Some(routing.id.clone()),
            tenant: Some(tenant.name.to_string()),
            time: Some(format!("{now:.0}").into()),
            messages: query.is_none().then(|| prompt.messages.clone()),
            query,
            outcomes: vec![outcome],
            ..Record::default()
        };
        Self {
            id: routing.id.clone(),
            tenant: tenant.name.to_string(),
            time: now.as_second(),
            novelty: routing.novelty.quantile,
            record: serde_json::json!(record).to_string(),
        }
    }
}

/// The waiting requests and their size.
#[derive(Default)]
pub struct Outbox(Mutex<(VecDeque<KeptQuery>, usize)>);

impl Outbox {
    pub(super) fn push(&self, kept: KeptQuery) {
        let (waiting, bytes) = &mut *self.0.lock();
        if *bytes >= MAX_WAITING_BYTES {
            return super::metrics::query_not_kept();
        }
        *bytes += kept.record.len();
        waiting.push_back(kept);
    }

    pub fn waiting(&self) -> usize {
        self.0.lock().0.len()
    }

    /// They stay until `remove_oldest`, so a failed write loses none.
    pub fn oldest(&self) -> Vec<KeptQuery> {
        self.0.lock().0.iter().take(BATCH).cloned().collect()
    }

    pub fn remove_oldest(&self, count: usize) {
        let (waiting, bytes) = &mut *self.0.lock();
        *bytes -= waiting.drain(..count).map(|kept| kept.record.len()).sum::<usize>();
    }
}
