//! The requests in logs, and how many of them a month brings.

use super::{LeftOut, gather::FEWEST_QUERIES, toolsets::Toolsets};
use crate::chances::CallersGrade;
use atlas_router_core::answer::Answer;
use atlas_router_profiler::{
    Error, Result,
    log::{self, Outcome, Record, conversation_hash},
};
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde_json::Value;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

const DAYS_A_MONTH: f64 = 30.0;
const SECONDS_A_DAY: f64 = 86_400.0;
/// As seconds since 1970, a larger number is thousands of years away, so it counts milliseconds.
const MOST_SECONDS: f64 = 1e11;

/// What there is to learn from.
#[derive(Default)]
pub struct Traffic {
    pub requests: Vec<Record>,
    /// The requests that their callers graded through `Feedback`.
    pub graded: Vec<Record>,
    /// Those of agents, oldest first.
    pub tasks: Vec<Record>,
    /// The tenants whose tasks were asked for. What is live stays for the others.
    pub has_tasks_of: Vec<String>,
    /// Those that would be routed.
    pub monthly_requests: Option<f64>,
    /// How many of the requests name a model, and so are not routed.
    pub named: usize,
    pub left_out: Vec<LeftOut>,
}

impl Traffic {
    /// The requests in request logs or query files.
    pub fn in_files(files: &[PathBuf]) -> Result<Self> {
        let mut traffic = Self::default();
        for file in files {
            traffic.add_file(file)?;
        }
        Ok(Self { monthly_requests: monthly_requests(&traffic.requests), ..traffic })
    }

    /// A log of real traffic has some requests that failed for being malformed, so those are skipped and counted.
    fn add_file(&mut self, file: &Path) -> Result<()> {
        let (records, mut faults) = log::records_and_faults(file)?;
        let mut requests = Vec::new();
        for (line, record) in records {
            match record.prompt() {
                Ok(_) => requests.push(record),
                Err(cause) => faults.push(Error::line(file, line, cause)),
            }
        }
        let queries = faults.len();
        match faults.into_iter().next() {
            Some(fault) if requests.is_empty() => return Err(fault),
            Some(fault) => {
                let cause = format!("they cannot be replayed, as in {fault}");
                tracing::warn!("{queries} requests are left out, since {cause}");
                self.left_out.push(LeftOut { queries, cause });
            }
            None if requests.is_empty() => return Err(Error::file(file, "it has no queries")),
            None => {}
        }
        self.requests.extend(requests);
        Ok(())
    }

    /// Takes out the steps of agents' tasks, since what one step is worth says little of its task. Says how many.
    pub(super) fn remove_steps(&mut self, toolsets: &Toolsets) -> usize {
        let all = self.requests.len();
        // Whoever has written down the right next step means it as a question.
        self.requests.retain(|request| request.reference.is_some() || !toolsets.is_step(request));
        self.graded.retain(|request| !toolsets.is_step(request));
        all - self.requests.len()
    }

    /// Whether it has enough questions that can be paid for, or that callers have graded.
    pub(super) fn has_questions(&self, max_cost: f64) -> bool {
        (max_cost > 0.0 && self.requests.len() >= FEWEST_QUERIES) || self.explored().count() >= FEWEST_QUERIES
    }

    /// The rest of served traffic shows each pair only where it already wins.
    pub(super) fn explored(&self) -> impl Iterator<Item = &Record> {
        let is_explored = |outcome: &Outcome| outcome.probability.is_some_and(|chance| chance < 1.0);
        self.graded.iter().filter(move |record| record.outcomes.iter().any(is_explored))
    }

    /// By the hashes of their queries.
    pub(super) fn callers_grades(&self) -> HashMap<u64, CallersGrade> {
        let grade = |record: &Record| {
            let outcome = record.outcomes.first()?;
            let answer = Answer::of(outcome.answer.as_ref()?.as_ref()?);
            Some((conversation_hash(&record.prompt().ok()?), CallersGrade { answer, score: outcome.correct?.get() }))
        };
        self.graded.iter().filter_map(grade).collect()
    }
}

/// `None` unless every request says when it came. Less than a day's traffic counts as a whole day's.
fn monthly_requests(requests: &[Record]) -> Option<f64> {
    let times: Vec<f64> = requests.iter().map(|request| seconds(request.time.as_ref()?)).collect::<Option<_>>()?;
    let span = times.iter().copied().reduce(f64::max)? - times.iter().copied().reduce(f64::min)?;
    Some(times.len() as f64 * DAYS_A_MONTH / (span / SECONDS_A_DAY).max(1.0))
}

fn seconds(time: &Value) -> Option<f64> {
    if let Some(number) = time.as_f64() {
        return Some(if number > MOST_SECONDS { number / 1000.0 } else { number });
    }
    let text = time.as_str()?;
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    Some(text.parse::<Timestamp>().ok().or_else(in_utc)?.as_second() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_month_is_reckoned_from_the_days_that_the_requests_span() {
        let monthly = |times: &[Value]| {
            let request = |time: &Value| Record { time: Some(time.clone()), ..Record::default() };
            monthly_requests(&times.iter().map(request).collect::<Vec<_>>())
        };
        assert_eq!(monthly(&[json!("1970-01-01T00:00:00Z"), json!("1970-01-02 12:00:00"), json!(259_200)]), Some(30.0));
        assert_eq!(monthly(&[json!(1.8e12), json!(1.8e9)]), Some(60.0));
        assert_eq!(monthly(&[json!(0), json!("yesterday")]), None);
    }
}
