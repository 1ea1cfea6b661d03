//! Paid calls: a few at a time, within a budget, patient with limits, and journalled.

use super::{
    estimate,
    journal::{Attempt, Journal},
    spending::Spending,
};
use atlas_router_core::{Failure, FailureKind, Pair, Prompt, Reply, Usage};
use atlas_router_dialect::check_reply;
use atlas_router_pool::{Caller, Meter, Pool};
use atlas_router_profiler::{Error, Result, log::LoggedCall};
use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

/// Before a call is tried again, where nothing says how long to wait.
const PAUSE: Duration = Duration::from_millis(10);
/// A failing model is waited for through its first two ejections.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(8);
/// Rate limits are mostly by the minute, and this is more than two.
const RATE_LIMIT_PATIENCE: Duration = Duration::from_secs(150);

pub(crate) struct PaidCalls<'a> {
    pool: &'a Pool,
    pub journal: Journal,
    /// A failure's reason may quote the query, so it is not shown where that is a tenant's.
    pub hides_reasons: bool,
    spending: Arc<Spending>,
    slots: Semaphore,
    /// The pool has refused a call, since too little of the budget is left.
    is_out_of_money: Cell<bool>,
    /// For each model that is failing, since when.
    failing: RefCell<HashMap<String, Instant>>,
    reported: RefCell<HashSet<(Pair, &'static str)>>,
    has_answer: Cell<bool>,
}

impl<'a> PaidCalls<'a> {
    pub fn new(pool: &'a Pool, journal: Journal, concurrency: usize, payer: Arc<dyn Caller>) -> Self {
        Self {
            pool,
            journal,
            hides_reasons: false,
            spending: Arc::new(Spending::new(payer)),
            slots: Semaphore::new(concurrency),
            is_out_of_money: Cell::default(),
            failing: RefCell::default(),
            reported: RefCell::default(),
            has_answer: Cell::default(),
        }
    }

    pub fn spent(&self) -> f64 {
        self.spending.usd()
    }

    pub fn usage(&self) -> Usage {
        self.spending.usage()
    }

    pub fn is_out_of_money(&self) -> bool {
        self.is_out_of_money.get()
    }

    pub fn has_failures(&self) -> bool {
        !self.reported.borrow().is_empty()
    }

    /// It is an error if calls were made, and not one was answered.
    pub fn ensure_some_answer(&self) -> Result<()> {
        if self.has_failures() && !self.has_answer.get() {
            return Err(Error::Refused("every call was refused or failed, as the warnings above tell".into()));
        }
        Ok(())
    }

    /// What `read` makes of the pair's attempt; `None` after an outage, past the budget, or if it makes nothing of it.
    pub async fn call<T>(
        &self,
        pair: &Pair,
        prompt: &Prompt,
        read: impl Fn(&Attempt) -> Option<T>,
    ) -> Result<Option<T>> {
        if let Some(attempt) = self.journal.reuse(pair, prompt) {
            return Ok(read(&attempt));
        }
        if prompt.has_image()
            && pair.tool.is_none()
            && self.pool.spec().models.get(&pair.model).is_some_and(|model| !model.abilities.vision)
        {
            self.report(pair, &FailureKind::Unfit.because("not called, since it is not marked `vision`"));
            return Ok(None);
        }
        let _slot = self.slots.acquire().await;
        let Some(attempt) = self.persist(pair, prompt).await else { return Ok(None) };
        let value = read(&attempt);
        self.has_answer.set(self.has_answer.get() || value.is_some());
        match value {
            Some(_) => self.journal.add(pair, prompt, &attempt)?,
            None => self.report(pair, &FailureKind::NoAnswer.because("a reply is not the JSON that was asked for")),
        }
        Ok(value)
    }

    async fn persist(&self, pair: &Pair, prompt: &Prompt) -> Option<Attempt> {
        let caller: Arc<dyn Caller> = self.spending.clone();
        let mut has_broken = false;
        while self.can_afford(pair, prompt) {
            let mut meter = Meter::default();
            let started = Instant::now();
            let result = self.pool.run(pair, prompt, &caller, &mut meter, None).await;
            let latency_ms = Some(started.elapsed().saturating_sub(meter.waited_for_budget).as_secs_f64() * 1e3);
            let outage = result.as_ref().err().filter(|failure| failure.kind != FailureKind::NoAnswer);
            let cost_usd = self.pool.cost(pair, &meter);
            if cost_usd == 0.0 && outage.is_some_and(|failure| failure.kind == FailureKind::OverBudget) {
                self.is_out_of_money.set(true);
                break;
            }
            let Some(failure) = outage else {
                self.failing.borrow_mut().remove(&pair.model);
                return Some(attempt(result.ok(), prompt, meter, latency_ms, cost_usd));
            };
            if !matches!(failure.kind, FailureKind::Busy | FailureKind::Cooling(_)) {
                self.report(pair, failure);
            }
            let is_broken = matches!(failure.kind, FailureKind::Broken | FailureKind::Timeout);
            if meter.wrote || (is_broken && has_broken) {
                return None;
            }
            has_broken |= is_broken;
            sleep(self.wait_after(&pair.model, failure.kind)?).await;
        }
        None
    }

    /// The pool holds each call within the budget, and a run of several calls could still end halfway.
    fn can_afford(&self, pair: &Pair, prompt: &Prompt) -> bool {
        let estimate = estimate::of_run(self.pool, pair, prompt);
        if self.spending.budgets().iter().any(|budget| budget.room(0.0).left_usd.max(0.0) < estimate) {
            self.is_out_of_money.set(true);
        }
        !self.is_out_of_money()
    }

    /// How long to wait before trying again, if that is worth it.
    fn wait_after(&self, model: &str, failure: FailureKind) -> Option<Duration> {
        let (wait, patience) = match failure {
            FailureKind::Busy | FailureKind::Broken | FailureKind::Timeout => return Some(PAUSE),
            FailureKind::RateLimited(wait) => (wait.max(PAUSE), RATE_LIMIT_PATIENCE),
            FailureKind::Cooling(wait) => (wait, OUTAGE_PATIENCE),
            FailureKind::Exhausted => (PAUSE, OUTAGE_PATIENCE),
            _ => return None,
        };
        let failing_for = self.failing.borrow_mut().entry(model.into()).or_insert_with(Instant::now).elapsed();
        (failing_for + wait < patience).then_some(wait)
    }

    /// Once for each pair and kind of failure.
    fn report(&self, pair: &Pair, failure: &Failure) {
        if self.reported.borrow_mut().insert((pair.clone(), failure.kind.label())) {
            let cause = if self.hides_reasons { failure.summary() } else { failure.to_string() };
            tracing::warn!("{pair}: {cause}");
        }
    }
}

fn attempt(reply: Option<Reply>, prompt: &Prompt, meter: Meter, latency_ms: Option<f64>, cost_usd: f64) -> Attempt {
    let calls: Vec<_> = reply.iter().flat_map(|reply| &reply.tool_calls).map(LoggedCall::of).collect();
    let text = |reply: Reply| {
        let texts = [reply.refusal(), reply.text].into_iter().filter(|text| !text.is_empty());
        texts.collect::<Vec<_>>().join("\n")
    };
    Attempt {
        checks: reply.as_ref().map(|reply| check_reply(reply, &prompt.parameters)),
        reply: reply.map(text),
        tool_calls: (!calls.is_empty()).then_some(calls),
        usage: meter.usage_of_run(),
        trace: meter.trace,
        latency_ms,
        cost_usd,
    }
}
