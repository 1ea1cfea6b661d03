//! A limit on calls or bytes in flight that always leaves a newcomer some room.

use super::HELD_PER_FREE;
use crate::Caller;
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc};

#[derive(Clone)]
pub struct Limiter {
    capacity: usize,
    held: Arc<Mutex<Held>>,
}

#[derive(Default)]
struct Held {
    total: usize,
    by_caller: BTreeMap<Arc<str>, usize>,
}

/// Gives its amount back when it is dropped.
pub struct Permit {
    limiter: Limiter,
    caller: Arc<str>,
    is_sharing: bool,
    amount: usize,
}

impl Limiter {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, held: Arc::default() }
    }

    /// What is held under this limit counts against the new one too.
    pub fn with_capacity(&self, capacity: usize) -> Self {
        Self { capacity, held: self.held.clone() }
    }

    pub fn try_acquire(&self, caller: &dyn Caller, amount: usize) -> Option<Permit> {
        let mut permit = self.empty_permit(caller);
        permit.try_grow_to(amount).then_some(permit)
    }

    pub fn empty_permit(&self, caller: &dyn Caller) -> Permit {
        Permit { limiter: self.clone(), caller: caller.name().clone(), is_sharing: caller.is_sharing(), amount: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.held.lock().total == 0
    }
}

impl Permit {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Whether it now holds at least `amount`. A caller's only permit may take all that is free.
    pub fn try_grow_to(&mut self, amount: usize) -> bool {
        let more = amount.saturating_sub(self.amount);
        if more == 0 {
            return true;
        }
        let Held { total, by_caller } = &mut *self.limiter.held.lock();
        let Some(left) = self.limiter.capacity.checked_sub(total.saturating_add(more)) else { return false };
        let own = by_caller.entry(self.caller.clone()).or_default();
        let holds_others = *own > self.amount;
        if self.is_sharing && holds_others && *own + more > HELD_PER_FREE.saturating_mul(left) {
            return false;
        }
        *total += more;
        *own += more;
        self.amount = amount;
        true
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.amount == 0 {
            return;
        }
        let mut held = self.limiter.held.lock();
        held.total -= self.amount;
        if let Some(own) = held.by_caller.get_mut(&self.caller) {
            *own -= self.amount;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{SoleCaller, limits::Sharer};

    fn take_all(limiter: &Limiter, caller: &dyn Caller) -> Vec<Permit> {
        std::iter::from_fn(|| limiter.try_acquire(caller, 1)).collect()
    }

    #[test]
    fn a_flood_leaves_room_for_others() {
        let limiter = Limiter::new(16);
        assert_eq!(take_all(&limiter, &SoleCaller::default()).len(), 16);
        let held = take_all(&limiter, &Sharer("flood".into()));
        assert_eq!((held.len(), take_all(&limiter, &Sharer("other".into())).len()), (12, 3));
    }

    #[test]
    fn a_new_capacity_counts_what_is_held() {
        let limiter = Limiter::new(4);
        let _held = take_all(&limiter, &SoleCaller::default());
        assert_eq!(take_all(&limiter.with_capacity(6), &SoleCaller::default()).len(), 2);
        assert_eq!(take_all(&limiter.with_capacity(2), &SoleCaller::default()).len(), 0);
    }
}
