//! A tenant's running totals on one replica.

use super::{
    daily::{DailyBooks, Day, Totals},
    rate::{RateLimiter, RetryBudget},
    sessions::Sessions,
    unsent::Backlog,
};
use jiff::{Timestamp, tz::Offset};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    ops::Add,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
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
    /// What the requests in flight are expected to cost.
    reserved_usd: f64,
}

impl Money {
    fn spend(&self, month: Month) -> Spend {
        self.months.get(&month).map(|books| books.own + books.others).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Account {
    money: Mutex<Money>,
    pub requests: RateLimiter,
    pub grades: RateLimiter,
    pub retries: RetryBudget,
    pub sessions: Sessions,
    pub backlog: Backlog,
    pub queries_stored: Storage,
    pub grades_stored: Storage,
}

impl Account {
    pub fn spend(&self, month: Month) -> Spend {
        self.money.lock().spend(month)
    }

    /// Sets `usd` aside, unless `budget` is already spent or set aside.
    pub fn try_reserve(&self, usd: f64, budget: f64) -> bool {
        let mut money = self.money.lock();
        if money.spend(Month::now().0).usd + money.reserved_usd >= budget {
            return false;
        }
        money.reserved_usd += usd;
        true
    }

    /// Adds a bill, with each model's part in it, and releases what was set aside for it.
    pub fn charge<'a>(&self, spend: Spend, parts: impl IntoIterator<Item = (&'a str, Totals)>, reserved_usd: f64) {
        let mut money = self.money.lock();
        money.reserved_usd = (money.reserved_usd - reserved_usd).max(0.0);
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

    pub fn set_others(&self, month: Month, others: Spend) {
        self.money.lock().months.entry(month).or_default().others = others;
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
