//! Limits on what a caller spends. A call starts only once all that it can cost has been set aside.
//!
//! A call sets nothing aside while it waits, so every wait is for calls that are running, and those end.

use crate::Caller;
use atlas_router_core::{Failure, FailureKind};
use futures::future::select_all;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// How long a call waits for money. Clients give up on a silence of about this length.
const PATIENCE: Duration = Duration::from_secs(30);
/// Sums of the same amounts differ a little by their order.
const ROUNDING_USD: f64 = 1e-12;

pub trait Budget: Sync {
    fn reservations(&self) -> &Arc<Reservations>;

    /// `reserved_usd` is the sum of its reservations.
    fn room(&self, reserved_usd: f64) -> Room;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Room {
    /// What a call can have once the others have ended, if they cost nothing.
    pub left_usd: f64,
    /// What it can have now.
    pub free_usd: f64,
}

/// What is set aside for the calls that are under way.
#[derive(Default)]
pub struct Reservations {
    held: Mutex<Held>,
    changed: Notify,
}

#[derive(Default)]
struct Held {
    calls: usize,
    usd: f64,
    /// The part that abandoned calls hold. They may take many minutes to end.
    abandoned_usd: f64,
}

impl Reservations {
    pub fn usd(&self) -> f64 {
        self.held.lock().usd
    }

    /// Has the calls that wait look at the budget again.
    pub fn wake(&self) {
        self.changed.notify_waiters();
    }
}

/// Is released when it is dropped, which must be after the call has been paid for.
#[derive(Default)]
pub(crate) struct Reservation {
    usd: f64,
    abandoned_usd: f64,
    from: Vec<Arc<Reservations>>,
}

impl Reservation {
    /// From now on, other calls make do without this money if they can.
    pub fn abandon(&mut self) {
        self.abandoned_usd = self.usd;
        for reservations in &self.from {
            reservations.held.lock().abandoned_usd += self.usd;
            reservations.wake();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for reservations in &self.from {
            let mut held = reservations.held.lock();
            held.calls -= 1;
            held.usd -= self.usd;
            held.abandoned_usd -= self.abandoned_usd;
            if held.calls == 0 {
                *held = Held::default();
            }
            reservations.wake();
        }
    }
}

/// What a call would set aside, and the terms on which that is enough.
pub(crate) struct Claim<T> {
    pub usd: f64,
    pub terms: T,
}

/// Sets aside what `claim` asks for, from each of the caller's budgets, and waits until that is free.
/// `claim` gives `None` if what is left is too little. The terms are the default ones for a caller that has no budget.
pub(crate) async fn reserve<T: Default>(
    caller: &dyn Caller,
    claim: impl Fn(Room) -> Option<Claim<T>>,
) -> Result<(Reservation, T), Failure> {
    let budgets = caller.budgets();
    if budgets.is_empty() {
        return Ok(Default::default());
    }
    let deadline = Instant::now() + PATIENCE;
    loop {
        // This listens from now on, so that no release is missed.
        let change = select_all(budgets.iter().map(|budget| Box::pin(budget.reservations().changed.notified())));
        let room = tightest(&budgets, |_| 0.0);
        let without_abandoned = tightest(&budgets, |held| held.abandoned_usd);
        let Some(Claim { usd, terms }) = claim(without_abandoned).or_else(|| claim(room)) else {
            let reason =
                format!("not called, since it could cost more than the ${:.6} that it may have", room.left_usd);
            return Err(FailureKind::OverBudget.because(reason));
        };
        if let Some(reservation) = try_take(&budgets, usd) {
            return Ok((reservation, terms));
        }
        let held_by_others = "not called, since the calls under way may spend the rest of the budget";
        timeout_at(deadline, change).await.map_err(|_| FailureKind::Busy.because(held_by_others))?;
    }
}

/// For a use of a tool, whose price is known.
pub(crate) async fn reserve_price(caller: &dyn Caller, usd: f64) -> Result<Reservation, Failure> {
    let claim = |room: Room| (usd <= room.left_usd).then_some(Claim { usd, terms: () });
    reserve(caller, claim).await.map(|(reservation, ())| reservation)
}

/// The room that every one of the budgets has, if `lost_usd` of each is taken to be spent.
fn tightest(budgets: &[&dyn Budget], lost_usd: impl Fn(&Held) -> f64) -> Room {
    let mut room = Room { left_usd: f64::INFINITY, free_usd: f64::INFINITY };
    for budget in budgets {
        let held = budget.reservations().held.lock();
        let own = budget.room(held.usd);
        room.left_usd = room.left_usd.min((own.left_usd - lost_usd(&held)).max(own.free_usd).max(0.0));
        room.free_usd = room.free_usd.min(own.free_usd.max(0.0));
    }
    room
}

fn try_take(budgets: &[&dyn Budget], usd: f64) -> Option<Reservation> {
    let mut holdings: Vec<_> = budgets.iter().map(|budget| budget.reservations().held.lock()).collect();
    let is_free = |(budget, held): (&&dyn Budget, &Held)| usd <= budget.room(held.usd).free_usd.max(0.0) + ROUNDING_USD;
    if !budgets.iter().zip(holdings.iter().map(|held| &**held)).all(is_free) {
        return None;
    }
    for held in &mut holdings {
        held.calls += 1;
        held.usd += usd;
    }
    let from = budgets.iter().map(|budget| budget.reservations().clone()).collect();
    Some(Reservation { usd, abandoned_usd: 0.0, from })
}

/// A budget that one process has to itself, such as a request's or a command's.
pub struct SpendLimit {
    max_usd: f64,
    spent_usd: Mutex<f64>,
    reservations: Arc<Reservations>,
}

impl SpendLimit {
    pub fn new(max_usd: f64) -> Self {
        Self { max_usd, spent_usd: Mutex::default(), reservations: Arc::default() }
    }

    pub fn spend(&self, usd: f64) {
        *self.spent_usd.lock() += usd;
    }

    pub fn left_usd(&self) -> f64 {
        self.max_usd - *self.spent_usd.lock()
    }
}

impl Budget for SpendLimit {
    fn reservations(&self) -> &Arc<Reservations> {
        &self.reservations
    }

    fn room(&self, reserved_usd: f64) -> Room {
        let left_usd = self.left_usd();
        Room { left_usd, free_usd: left_usd - reserved_usd }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SoleCaller;

    async fn reserve_usd(caller: &SoleCaller, usd: f64) -> Result<Reservation, FailureKind> {
        reserve_price(caller, usd).await.map_err(|failure| failure.kind)
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_waits_for_money_that_is_set_aside_and_is_refused_money_that_is_not_there() {
        let caller = SoleCaller::within(Some(1.0));
        assert_eq!(reserve_usd(&caller, 1.1).await.err(), Some(FailureKind::OverBudget));
        let first = reserve_usd(&caller, 0.6).await.unwrap();
        assert_eq!(reserve_usd(&caller, 0.6).await.err(), Some(FailureKind::Busy));
        let end_first = async {
            tokio::time::sleep(PATIENCE / 2).await;
            drop(first);
        };
        assert!(tokio::join!(reserve_usd(&caller, 0.6), end_first).0.is_ok());
    }
}
