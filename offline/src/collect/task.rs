//! A query with what it is graded by, for attempts that are made elsewhere: by a trainer's model, or by the planner.

use super::{
    journal::Journal,
    paid_calls::PaidCalls,
    query::{Graders, PendingQuery},
};
use atlas_router_core::{Pair, Prompt, Reply, Usage};
use atlas_router_dialect::check_reply;
use atlas_router_pool::{Caller, Pool};
use atlas_router_profiler::{
    Error, Result,
    log::{self, Outcome, Record, Score},
};
use futures::future::try_join_all;
use std::{path::Path, sync::Arc};

/// Calls to the judge at a time.
const CONCURRENCY: usize = 8;

pub struct Task {
    query: PendingQuery,
    judge: Option<String>,
}

#[derive(Default)]
pub struct TaskAttempt {
    /// `None` if it came to no answer.
    pub reply: Option<Reply>,
    /// The steps that led to it, for a judge to read.
    pub trace: Vec<String>,
}

pub struct Grades {
    /// For each attempt. It is an error if one could not be graded.
    pub scores: Result<Vec<f64>>,
    /// The judge's, which has been spent in any case.
    pub usage: Usage,
    pub cost_usd: f64,
}

impl Task {
    /// From one line of a query file.
    pub fn parse(line: &str, judge: Option<&str>) -> Result<Self, String> {
        let record: Record = serde_json::from_str(line).map_err(|error| error.to_string())?;
        if record.image.is_some() {
            return Err("there is no file for `image` to name: put the image in `messages`".into());
        }
        Self::new(record, judge)
    }

    /// The queries of a log or a query file.
    pub fn read(file: &Path, judge: Option<&str>) -> Result<Vec<Self>> {
        let task = |(line, record)| Self::new(record, judge).map_err(|cause| Error::line(file, line, cause));
        log::records(file)?.into_iter().map(task).collect()
    }

    fn new(record: Record, judge: Option<&str>) -> Result<Self, String> {
        Ok(Self { query: PendingQuery::new(record, None, judge.is_some())?, judge: judge.map(Into::into) })
    }

    pub fn prompt(&self) -> &Prompt {
        &self.query.prompt
    }

    /// Whether there are models or tools that it may not be shown to.
    pub fn is_restricted(&self) -> bool {
        self.query.record.may_use.as_ref().is_some_and(|permission| !permission.is_unlimited())
    }

    /// Whether a grade means something only beside those of other attempts.
    pub fn is_graded_by_comparison(&self) -> bool {
        matches!(self.query.grader, log::Grader::Relative | log::Grader::Consensus)
    }

    /// The judge is asked only while that stays within the budgets of `payer`.
    pub async fn grade(mut self, pool: &Pool, attempts: Vec<TaskAttempt>, payer: Arc<dyn Caller>) -> Grades {
        let calls = PaidCalls::new(pool, Journal::none(), CONCURRENCY, payer);
        let graders = Graders::new(Some(pool), self.judge.as_deref().map(|judge| (&calls, judge)));
        let scores = scores(&mut self.query, attempts, &graders).await;
        Grades { scores, usage: calls.usage(), cost_usd: calls.spent() }
    }
}

async fn scores(query: &mut PendingQuery, attempts: Vec<TaskAttempt>, graders: &Graders<'_>) -> Result<Vec<f64>> {
    let graded = attempts.iter().map(|TaskAttempt { reply, trace }| {
        let outcome = Outcome {
            reply: reply.as_ref().map(|reply| reply.text.clone()),
            checks: reply.as_ref().map(|reply| check_reply(reply, &query.prompt.parameters)),
            ..Outcome::new(&Pair::new("", None), 0.0, Usage::default())
        };
        query.graded_first(outcome, trace, graders)
    });
    let outcomes = try_join_all(graded).await?;
    query.add(outcomes, graders).await?;
    let scores: Option<_> = query.record.outcomes.iter().map(|outcome| outcome.correct.map(Score::get)).collect();
    scores.ok_or_else(|| {
        Error::Refused(
            "an answer has no grade: the judge failed, as the log tells, or a vote had too few answers".into(),
        )
    })
}
