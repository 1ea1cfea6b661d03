//! Stops a collection before `--max-cost` would cut replies short. The pool is what holds each call within it.

use atlas_router_core::Pair;
use std::collections::HashMap;

pub(super) struct Budget {
    max_cost: Option<f64>,
    pub spent: f64,
    /// The next call might pass the limit, with none running that could leave more room.
    pub is_used_up: bool,
    pairs: HashMap<Pair, Reservations>,
}

#[derive(Default)]
struct Reservations {
    running: u32,
    /// Dollars set aside for the calls that are running.
    reserved: f64,
    highest_cost: Option<f64>,
}

impl Budget {
    pub fn new(max_cost: Option<f64>) -> Self {
        Self { max_cost, spent: 0.0, is_used_up: false, pairs: HashMap::new() }
    }

    /// Sets aside the estimate or the pair's most expensive call so far, if there is room now. `elsewhere` has been spent too.
    pub fn try_reserve(&mut self, pair: &Pair, estimate: f64, elsewhere: f64) -> Option<f64> {
        let running = || self.pairs.values().filter(|pair| pair.running > 0);
        let committed = self.spent + elsewhere + running().map(|pair| pair.reserved).sum::<f64>();
        // Under a limit a pair's first call goes alone, to learn what it costs.
        let is_learning = running().any(|pair| pair.highest_cost.is_none());
        let is_idle = running().next().is_none();
        let own = self.pairs.entry(pair.clone()).or_default();
        let wanted = estimate.max(own.highest_cost.unwrap_or(0.0));
        if self.max_cost.is_some_and(|most| is_learning || committed + wanted > most) {
            self.is_used_up |= is_idle;
            return None;
        }
        own.running += 1;
        own.reserved += wanted;
        Some(wanted)
    }

    /// `is_typical` is false for a call that failed, whose cost says little about the next.
    pub fn settle(&mut self, pair: &Pair, reserved: f64, cost: f64, is_typical: bool) {
        self.spent += cost;
        let own = self.pairs.entry(pair.clone()).or_default();
        own.running -= 1;
        own.reserved -= reserved;
        if is_typical {
            own.highest_cost = Some(cost.max(own.highest_cost.unwrap_or(0.0)));
        }
    }
}
