//! A tenant's running totals on one replica.

use super::{
    daily::{DailyBooks, Day, Totals},
    rate::{RateLimiter, RetryBudget},
    sessions::Sessions,
    tasks::TaskOutbox,
    unsent::Backlog,
};
use atlas_router_pool::{Reservations, Room};
use jiff::{Timestamp, tz::Offset};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    ops::Add,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

const SECONDS_PER_DAY: f64 = 86_400.0;

/// A calendar month in UTC, such as 202612.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Month(pub i64);

impl Month {
    /// With the share of it that has passed.
    pub fn now() -> (Self, f64) {
        let now = Offset::UTC.to_datetime(Timestamp::now());
        let days = now.duration_since(now.first_of_month().start_of_day()).as_secs_f64() / SECONDS_PER_DAY;
        (Self(i64::from(now.year()) * 100 + i64::from(now.month())), days / f64::from(now.days_in_month()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spend {
    pub usd: f64,
    /// The part that rests on estimated token counts.
    pub estimated_usd: f64,
    /// What the same requests were expected to cost on their cheapest pairs.
    pub floor_usd: f64,
}

impl Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            usd: self.usd + other.usd,
            estimated_usd: self.estimated_usd + other.estimated_usd,
            floor_usd: self.floor_usd + other.floor_usd,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Books {
    /// This process's total. Storing totals, not increments, makes a repeated write harmless.
    own: Spend,
    stored: Spend,
    /// Every other process's, as last read.
    others: Spend,
}

/// This process's totals that the database does not have yet.
#[derive(Default)]
pub struct Unstored {
    pub months: Vec<(Month, Spend)>,
    /// With the model's name.
    pub days: Vec<(Day, String, Totals)>,
}

impl Unstored {
    pub fn is_empty(&self) -> bool {
        self.months.is_empty() && self.days.is_empty()
    }
}

#[derive(Default)]
struct Money {
    months: BTreeMap<Month, Books>,
    days: DailyBooks,
    peers: Peers,
}

/// What a replica learned of the others, when it last told them what it has spent and set aside for a tenant.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Peers {
    pub count: usize,
    /// By them, for the tenant's calls under way.
    pub reserved_usd: f64,
    /// This replica's own spend and reservations, as they were told.
    pub told_usd: f64,
}

impl Money {
    fn spend(&self, month: Month) -> Spend {
        self.months.get(&month).map(|books| books.own + books.others).unwrap_or_default()
    }

    fn own_usd(&self, month: Month) -> f64 {
        self.months.get(&month).map_or(0.0, |books| books.own.usd)
    }
}

#[derive(Default)]
pub struct Account {
    money: Mutex<Money>,
    pub reservations: Arc<Reservations>,
    pub requests: RateLimiter,
    pub grades: RateLimiter,
    pub retries: RetryBudget,
    pub sessions: Sessions,
    /// What models would have in their caches if there were no router.
    pub unrouted_sessions: Sessions,
    pub backlog: Backlog,
    pub tasks: TaskOutbox,
    pub queries_stored: Storage,
    pub grades_stored: Storage,
}

impl Account {
    pub fn spend(&self, month: Month) -> Spend {
        self.money.lock().spend(month)
    }

    /// What this replica has of a monthly budget, while it has set `reserved_usd` aside.
    ///
    /// The other replicas learn what this one does only a second later, and each can take two turns in that time. So
    /// it takes no more than its share of what was free when it last told them.
    pub fn room(&self, budget: f64, reserved_usd: f64) -> Room {
        let month = Month::now().0;
        let money = self.money.lock();
        let left_usd = budget - money.spend(month).usd;
        let untold_usd = money.own_usd(month) + reserved_usd - money.peers.told_usd;
        let last_free_usd = left_usd - reserved_usd - money.peers.reserved_usd + untold_usd;
        let shares = (1 + 2 * money.peers.count) as f64;
        if money.peers.count == 0 {
            return Room { left_usd, free_usd: left_usd - reserved_usd };
        }
        Room { left_usd: left_usd / shares, free_usd: last_free_usd / shares - untold_usd }
    }

    /// What this replica has spent this month.
    pub fn own_usd(&self) -> f64 {
        self.money.lock().own_usd(Month::now().0)
    }

    /// Adds to the month's spend, and to each model's part in it.
    pub fn charge<'a>(&self, spend: Spend, parts: impl IntoIterator<Item = (&'a str, Totals)>) {
        let mut money = self.money.lock();
        let today = Day::from(Offset::UTC.to_datetime(Timestamp::now()).date());
        let books = money.months.entry(Month(today.0 / 100)).or_default();
        books.own = books.own + spend;
        for (model, totals) in parts {
            money.days.add(today, model, totals);
        }
    }

    pub fn unstored(&self) -> Unstored {
        let money = self.money.lock();
        let changed = money.months.iter().filter(|(_, books)| books.own != books.stored);
        Unstored { months: changed.map(|(month, books)| (*month, books.own)).collect(), days: money.days.unstored() }
    }

    pub fn mark_stored(&self, stored: Unstored) {
        let mut money = self.money.lock();
        for (month, own) in stored.months {
            money.months.entry(month).or_default().stored = own;
        }
        for (day, model, totals) in stored.days {
            money.days.mark_stored(day, &model, totals);
        }
    }

    pub fn set_others(&self, month: Month, others: Spend, peers: Peers) {
        let mut money = self.money.lock();
        let earlier_peers = std::mem::replace(&mut money.peers, peers);
        let earlier = std::mem::replace(&mut money.months.entry(month).or_default().others, others);
        if (earlier, earlier_peers) != (others, peers) {
            self.reservations.wake();
        }
    }
}

/// Bytes in the database: as last measured there, and what this replica has added since.
#[derive(Default)]
pub struct Storage {
    bytes: AtomicUsize,
    has_overflowed: AtomicBool,
}

impl Storage {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn set_measured(&self, bytes: usize) {
        self.bytes.store(bytes, Relaxed);
        self.has_overflowed.store(false, Relaxed);
    }

    /// True once for each measurement.
    pub fn is_first_overflow(&self) -> bool {
        !self.has_overflowed.swap(true, Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_takes_its_share_of_a_budget_until_the_others_have_been_told() {
        let account = Account::default();
        let free_usd = |reserved_usd| account.room(10.0, reserved_usd).free_usd;
        assert_eq!([free_usd(0.0), free_usd(1.0)], [10.0, 9.0]);
        let others = Spend { usd: 1.0, ..Spend::default() };
        account.set_others(Month::now().0, others, Peers { count: 1, reserved_usd: 3.0, told_usd: 0.0 });
        assert_eq!([free_usd(0.0), free_usd(0.5), free_usd(2.0)], [2.0, 1.5, 0.0]);
        account.set_others(Month::now().0, others, Peers { count: 1, reserved_usd: 3.0, told_usd: 3.0 });
        assert_eq!([free_usd(3.0), free_usd(3.5)], [1.0, 0.5]);
    }
}
