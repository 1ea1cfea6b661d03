//! Paid calls: a few at a time, within a budget, patient with limits, and journalled.

use super::journal::{Attempt, Journal};
use atlas_router_core::{Failure, FailureKind, Pair, Prompt};
use atlas_router_pool::{Meter, Pool};
use atlas_router_profiler::Result;
use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    time::Duration,
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

const ASSUMED_OUTPUT_TOKENS: u32 = 300;
const PAUSE: Duration = Duration::from_millis(10);
/// A model is waited for until it has gone this long without an answer: when it is failing, and when it is rate limited.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(8);
const RATE_LIMIT_PATIENCE: Duration = Duration::from_secs(150);

pub(super) struct PaidCalls<'a> {
    pool: &'a Pool,
    pub journal: Journal,
    slots: Semaphore,
    max_cost: f64,
    pub spent: Cell<f64>,
    pub out_of_money: Cell<bool>,
    reservations: RefCell<HashMap<Pair, Reservations>>,
    /// For each model that is failing, since when.
    failing: RefCell<HashMap<String, Instant>>,
    reported: RefCell<HashSet<(Pair, &'static str)>>,
}

#[derive(Default)]
struct Reservations {
    running: u32,
    /// Dollars set aside for the calls that are running.
    reserved: f64,
    dearest: Option<f64>,
}

/// Dollars for one call, before anything is known of the reply.
pub(super) fn estimate(pool: &Pool, model: &str, prompt: &Prompt) -> f64 {
    let output = prompt.parameters.max_output_tokens.unwrap_or(ASSUMED_OUTPUT_TOKENS);
    pool.spec()
        .models
        .get(model)
        .map_or(0.0, |model| model.prices.cost_of(prompt.estimated_tokens() as f64, 0.0, output.into()))
}

impl<'a> PaidCalls<'a> {
    pub fn new(pool: &'a Pool, journal: Journal, concurrency: usize, max_cost: Option<f64>) -> Self {
        let (spent, out_of_money, reservations, failing, reported) = Default::default();
        let (slots, max_cost) = (Semaphore::new(concurrency), max_cost.unwrap_or(f64::INFINITY));
        Self { pool, journal, slots, max_cost, spent, out_of_money, reservations, failing, reported }
    }

    /// What `read` makes of the pair's attempt; `None` after an outage, past the budget, or if it makes nothing of it.
    pub async fn call<T>(
        &self,
        pair: &Pair,
        prompt: &Prompt,
        read: impl Fn(&Attempt) -> Option<T>,
    ) -> Result<Option<T>> {
        if let Some(attempt) = self.journal.get(pair, prompt) {
            return Ok(read(attempt));
        }
        let _slot = self.slots.acquire().await;
        let Some(attempt) = self.persist(pair, prompt).await else { return Ok(None) };
        let value = read(&attempt);
        match value {
            Some(_) => self.journal.add(pair, prompt, &attempt)?,
            None => self.report(pair, &FailureKind::NoAnswer.because("a reply is not the JSON that was asked for")),
        }
        Ok(value)
    }

    async fn persist(&self, pair: &Pair, prompt: &Prompt) -> Option<Attempt> {
        let mut retried = false;
        loop {
            let mut meter = Meter::default();
            let reserved = self.reserve(pair, prompt).await?;
            let result = self.pool.run(pair, prompt, &mut meter, None).await;
            self.settle(pair, reserved, &meter);
            let failure = match result {
                Err(failure) if failure.kind != FailureKind::NoAnswer => failure,
                finished => {
                    self.failing.borrow_mut().remove(&pair.model);
                    return Some(Attempt {
                        reply: finished.ok().map(|reply| reply.text),
                        trace: meter.trace,
                        usage: meter.usage,
                    });
                }
            };
            let failing_for =
                || self.failing.borrow_mut().entry(pair.model.clone()).or_insert_with(Instant::now).elapsed();
            let wait = match failure.kind {
                _ if meter.wrote => None,
                FailureKind::Busy => Some(PAUSE),
                FailureKind::RateLimited(wait) => {
                    (failing_for() + wait < RATE_LIMIT_PATIENCE).then_some(wait.max(PAUSE))
                }
                FailureKind::Cooling(wait) => (failing_for() + wait < OUTAGE_PATIENCE).then_some(wait),
                FailureKind::Broken | FailureKind::Timeout => (!std::mem::replace(&mut retried, true)).then_some(PAUSE),
                _ => None,
            };
            if !matches!(failure.kind, FailureKind::Busy | FailureKind::Cooling(_)) {
                self.report(pair, &failure);
            }
            sleep(wait?).await;
        }
    }

    /// Sets aside as much as the pair's dearest call so far. Under a budget its first call goes alone, to learn that.
    async fn reserve(&self, pair: &Pair, prompt: &Prompt) -> Option<f64> {
        while !self.out_of_money.get() {
            {
                let mut reservations = self.reservations.borrow_mut();
                let others = reservations.values().filter(|reservation| reservation.running > 0);
                let (running, reserved) = others
                    .fold((0, 0.0), |sum, reservation| (sum.0 + reservation.running, sum.1 + reservation.reserved));
                let unknown =
                    reservations.values().any(|reservation| reservation.running > 0 && reservation.dearest.is_none());
                let reservation = reservations.entry(pair.clone()).or_default();
                let wanted = estimate(self.pool, &pair.model, prompt).max(reservation.dearest.unwrap_or(0.0));
                if self.max_cost.is_infinite() || (!unknown && self.spent.get() + reserved + wanted <= self.max_cost) {
                    (reservation.running, reservation.reserved) =
                        (reservation.running + 1, reservation.reserved + wanted);
                    return Some(wanted);
                }
                self.out_of_money.set(running == 0);
            }
            sleep(PAUSE).await;
        }
        None
    }

    fn settle(&self, pair: &Pair, reserved: f64, meter: &Meter) {
        let cost = self.pool.spec().models.get(&pair.model).map_or(0.0, |model| model.prices.cost(meter.usage));
        self.spent.set(self.spent.get() + cost);
        let mut reservations = self.reservations.borrow_mut();
        let reservation = reservations.entry(pair.clone()).or_default();
        (reservation.running, reservation.reserved) = (reservation.running - 1, reservation.reserved - reserved);
        if meter.usage.input_tokens > 0 {
            reservation.dearest = Some(cost.max(reservation.dearest.unwrap_or(0.0)));
        }
    }

    /// Once for each pair and kind of failure.
    fn report(&self, pair: &Pair, failure: &Failure) {
        if self.reported.borrow_mut().insert((pair.clone(), failure.kind.label())) {
            tracing::warn!("{pair}: {failure}");
        }
    }
}
