//! What keeps load bounded: requests in flight, retries, and the encoder's queue.

use crate::refusal::{Cause, Result};
use parking_lot::Mutex;
use std::{collections::BTreeMap, num::NonZero, sync::Arc, time::Instant};
use tokio::sync::Semaphore;

/// Among several tenants, none holds more than this many slots for each that is free.
const HELD_PER_FREE: usize = 3;

/// A limit on concurrent work that always leaves a newcomer some room.
pub(super) struct Slots {
    capacity: usize,
    held: Mutex<(usize, BTreeMap<Arc<str>, usize>)>,
}

pub(super) struct Slot<'a> {
    slots: &'a Slots,
    tenant: &'a Arc<str>,
}

impl Slots {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, held: Mutex::default() }
    }

    /// A tenant that is not `sharing` with others may take every slot.
    pub fn take<'a>(&'a self, tenant: &'a Arc<str>, sharing: bool) -> Option<Slot<'a>> {
        let (total, by_tenant) = &mut *self.held.lock();
        let left = self.capacity.checked_sub(*total + 1)?;
        let own = by_tenant.entry(tenant.clone()).or_default();
        (!sharing || *own == 0 || *own < HELD_PER_FREE * left).then(|| {
            (*total, *own) = (*total + 1, *own + 1);
            Slot { slots: self, tenant }
        })
    }

    pub fn is_idle(&self) -> bool {
        self.held.lock().0 == 0
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let (total, by_tenant) = &mut *self.slots.held.lock();
        *total -= 1;
        by_tenant.entry(self.tenant.clone()).and_modify(|own| *own -= 1);
    }
}

/// Keeps retries to a share of requests, so that an outage does not multiply the load.
pub(super) struct RetryBudget(Mutex<(f64, Instant)>);

impl RetryBudget {
    const PER_REQUEST: f64 = 0.2;
    const PER_SECOND: f64 = 10.0;
    /// Enough for every call in flight to one model to fail at once.
    const RESERVE: f64 = 1000.0;

    pub fn new() -> Self {
        Self(Mutex::new((Self::RESERVE, Instant::now())))
    }

    pub fn count_request(&self) {
        let (balance, _) = &mut *self.0.lock();
        *balance = (*balance + Self::PER_REQUEST).min(Self::RESERVE);
    }

    pub fn withdraw(&self) -> bool {
        let (balance, since) = &mut *self.0.lock();
        let earned = std::mem::replace(since, Instant::now()).elapsed().as_secs_f64() * Self::PER_SECOND;
        *balance = (*balance + earned).min(Self::RESERVE);
        let granted = *balance >= 1.0;
        *balance -= f64::from(granted);
        granted
    }
}

/// Runs slow encoders off the async threads, one query for each core at a time.
pub(super) struct EncoderQueue {
    places: Semaphore,
    workers: Arc<Semaphore>,
}

impl EncoderQueue {
    const PLACES_PER_CORE: usize = 64;

    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { places: Semaphore::new(cores * Self::PLACES_PER_CORE), workers: Arc::new(Semaphore::new(cores)) }
    }

    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let _place = self.places.try_acquire().map_err(|_| Cause::Overloaded.because("the encoder's queue is full"))?;
        let worker = self.workers.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), worker)).await;
        done.map_err(|error| Cause::Internal.because(error))?.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_leaves_room_for_other_tenants() {
        let (slots, flood, other) = (Slots::new(16), "flood".into(), "other".into());
        let take_all = |tenant, sharing| std::iter::from_fn(|| slots.take(tenant, sharing)).collect::<Vec<_>>();
        assert_eq!(take_all(&flood, false).len(), 16);
        let held = take_all(&flood, true);
        assert_eq!((held.len(), take_all(&other, true).len()), (12, 3));
    }

    #[test]
    fn once_the_reserve_is_spent_five_requests_earn_one_retry() {
        // A clock that stands still, since `elapsed` saturates.
        let budget = RetryBudget(Mutex::new((0.1, Instant::now())));
        let withdraw = || {
            budget.0.lock().1 = Instant::now() + std::time::Duration::from_secs(60);
            budget.withdraw()
        };
        let granted = (0..50).inspect(|_| budget.count_request()).filter(|_| withdraw()).count();
        assert_eq!(granted, 10);
    }
}
