//! What each model did for a tenant on each day, as one replica has counted it.

use atlas_router_core::Usage;
use jiff::civil::Date;
use std::{collections::BTreeMap, fmt, ops::AddAssign};

/// A day in UTC, such as 20261227.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(pub i64);

impl From<Date> for Day {
    fn from(date: Date) -> Self {
        Self((i64::from(date.year()) * 100 + i64::from(date.month())) * 100 + i64::from(date.day()))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:04}-{:02}-{:02}", self.0 / 10_000, self.0 / 100 % 100, self.0 % 100)
    }
}

/// Counts are signed, as the database has them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// Those that the model answered.
    pub requests: i64,
    /// Those of them that opened a task.
    pub tasks: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub usd: f64,
    pub saved_usd: f64,
}

impl Totals {
    pub fn of_call(usage: Usage, usd: f64) -> Self {
        Self {
            input_tokens: usage.input_tokens as i64,
            output_tokens: usage.output_tokens as i64,
            usd,
            ..Self::default()
        }
    }

    pub fn of_answer(saved_usd: f64, opens_task: bool) -> Self {
        Self { requests: 1, tasks: opens_task.into(), saved_usd, ..Self::default() }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.tasks += other.tasks;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
        self.usd += other.usd;
        self.saved_usd += other.saved_usd;
    }
}

#[derive(Default)]
struct Entry {
    own: Totals,
    stored: Totals,
}

/// By day, and then by model.
#[derive(Default)]
pub(super) struct DailyBooks(BTreeMap<Day, BTreeMap<String, Entry>>);

impl DailyBooks {
    pub fn add(&mut self, day: Day, model: &str, totals: Totals) {
        let models = self.0.entry(day).or_default();
        match models.get_mut(model) {
            Some(entry) => entry.own += totals,
            None => drop(models.insert(model.into(), Entry { own: totals, stored: Totals::default() })),
        }
    }

    pub fn unstored(&self) -> Vec<(Day, String, Totals)> {
        let mut unstored = Vec::new();
        for (day, models) in &self.0 {
            for (model, entry) in models.iter().filter(|(_, entry)| entry.own != entry.stored) {
                unstored.push((*day, model.clone(), entry.own));
            }
        }
        unstored
    }

    /// Earlier days gain nothing more, so they are forgotten once they are stored.
    pub fn mark_stored(&mut self, day: Day, model: &str, totals: Totals) {
        if let Some(entry) = self.0.get_mut(&day).and_then(|models| models.get_mut(model)) {
            entry.stored = totals;
        }
        self.0.retain(|other, models| *other >= day || models.values().any(|entry| entry.own != entry.stored));
    }
}
