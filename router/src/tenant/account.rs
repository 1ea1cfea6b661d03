//! A tenant's running totals on one replica.

use jiff::{Timestamp, tz::Offset};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    ops::Add,
    time::{Duration, Instant},
};

/// A calendar month in UTC, such as 202612.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Month(pub i64);

impl Month {
    /// With the share of it that has passed.
    pub fn now() -> (Self, f64) {
        let now = Offset::UTC.to_datetime(Timestamp::now());
        let days = now.duration_since(now.first_of_month().start_of_day()).as_secs_f64() / 86_400.0;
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

#[derive(Default)]
pub struct Account {
    months: Mutex<BTreeMap<Month, Books>>,
    /// When requests were last counted, and how many of them the rate had not yet made up for.
    backlog: Mutex<Option<(Instant, f64)>>,
}

impl Account {
    pub fn spend(&self, month: Month) -> Spend {
        self.months.lock().get(&month).map(|books| books.own + books.others).unwrap_or_default()
    }

    pub fn charge(&self, spend: Spend) {
        self.update(Month::now().0, |books| books.own = books.own + spend);
    }

    pub fn unstored(&self) -> Vec<(Month, Spend)> {
        let months = self.months.lock();
        months.iter().filter(|(_, books)| books.own != books.stored).map(|(month, books)| (*month, books.own)).collect()
    }

    pub fn mark_stored(&self, month: Month, own: Spend) {
        self.update(month, |books| books.stored = own);
    }

    pub fn set_others(&self, month: Month, others: Spend) {
        self.update(month, |books| books.others = others);
    }

    fn update(&self, month: Month, change: impl FnOnce(&mut Books)) {
        change(self.months.lock().entry(month).or_default());
    }

    /// Admits bursts of one second's worth. The error is the time to wait, if waiting will help.
    pub(super) fn take_turn(&self, rate: f64) -> Result<(), Option<Duration>> {
        let mut backlog = self.backlog.lock();
        let now = Instant::now();
        let waiting = backlog.map_or(0.0, |(then, count)| (count - rate * (now - then).as_secs_f64()).max(0.0));
        let excess = waiting + 1.0 - rate.max(1.0);
        if excess > 0.0 || rate == 0.0 {
            return Err(Duration::try_from_secs_f64(excess / rate).ok());
        }
        *backlog = Some((now, waiting + 1.0));
        Ok(())
    }
}
