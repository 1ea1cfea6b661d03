//! Grading a log again from its replies, without calling the pairs.

use super::{
    earlier::{EarlierRecords, absorb, earlier_records, write_log},
    grade::grader_for,
    journal::Journal,
    options::operator,
    paid_calls::PaidCalls,
    query::{Graders, PendingQuery},
    settle::calibrate_unanimous,
    suspicion::warn_if_nearly_all_wrong,
};
use crate::progress_bar;
use atlas_router_pool::Pool;
use atlas_router_profiler::{
    Error, Result,
    log::{self, Grader, Outcome, Record},
};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde::Serialize;
use std::path::Path;

pub struct GradeOptions {
    /// For every query, in place of its own.
    pub grader: Option<Grader>,
    /// A model of the pool.
    pub judge: Option<String>,
    /// Dollars.
    pub max_cost: Option<f64>,
    /// Queries at a time.
    pub concurrency: usize,
}

#[derive(Debug, Serialize)]
pub struct Regraded {
    pub queries: usize,
    pub outcomes: usize,
    /// The outcomes that were graded again. The others are as they were.
    pub graded: usize,
    /// Outcomes that neither a judge nor a vote could grade, and which a rerun would try again.
    pub missing: usize,
    pub cost_usd: f64,
}

/// What only `out` has stays in it: other rows, other keys, other pairs' outcomes and a judge's verdicts.
pub async fn regrade(pool: Option<&Pool>, file: &Path, out: &Path, options: &GradeOptions) -> Result<Regraded> {
    let records = log::records_with_originals(file)?;
    if !records.iter().any(|(_, record)| has_something_to_grade(record, options)) {
        return Err(Error::file(file, "no outcome has a `reply` to grade: `collect` keeps them"));
    }
    let mut calls = None;
    let mut _lock = None;
    if let Some((pool, model)) = pool.zip(options.judge.as_ref()) {
        pool.prepare_model(model).await.map_err(|failure| Error::Refused(format!("model {model}: {failure}")))?;
        calls = Some(PaidCalls::new(pool, Journal::open(out)?, options.concurrency, operator(options.max_cost)));
    } else {
        _lock = Some(Journal::open(out)?);
    }
    let mut earlier = EarlierRecords::new(earlier_records(out)?);
    let mut queries = Vec::new();
    // The rows of one query are matched from the last to the first.
    for (line, record) in records.into_iter().rev() {
        let old = earlier.take(&record);
        queries.push(query_of(record, old, options).map_err(|cause| Error::line(file, line, cause))?);
    }
    queries.reverse();
    let graders = Graders::new(pool, calls.as_ref().zip(options.judge.as_deref()));
    graders.prepare(&queries).await?;

    let bar = progress_bar("grading", queries.len());
    let each = stream::iter(&mut queries).map(|query| query.regrade(&graders)).buffer_unordered(options.concurrency);
    let counts: Vec<Counts> = each.inspect(|_| bar.inc(1)).try_collect().await?;
    bar.finish_and_clear();
    if let Some(pool) = pool {
        pool.cancel_background_calls().await;
    }
    if let Some(calls) = &calls {
        calls.ensure_some_answer()?;
    }
    if let Some(judge) = &options.judge {
        calibrate_unanimous(&mut queries, judge);
    }

    let summary = Regraded {
        queries: queries.len(),
        outcomes: queries.iter().map(|query| query.record.outcomes.len()).sum(),
        graded: counts.iter().map(|counts| counts.graded).sum(),
        missing: counts.iter().map(|counts| counts.missing).sum(),
        cost_usd: calls.as_ref().map_or(0.0, PaidCalls::spent),
    };
    warn_if_nearly_all_wrong(&queries);
    write_log(out, &earlier.into_rest(), &queries)?;
    if summary.missing > 0 {
        tracing::warn!(
            "{} outcomes lack a new verdict, and keep any grade that they had: another run with --judge goes on from here",
            summary.missing
        );
    }
    // The next run asks for every verdict again, so it needs the whole journal.
    if let Some(calls) = calls.filter(|calls| !calls.is_out_of_money() && !calls.has_failures()) {
        calls.journal.finish(&[])?;
    }
    Ok(summary)
}

fn has_something_to_grade(record: &Record, options: &GradeOptions) -> bool {
    let can_vote = |outcome: &Outcome| options.grader == Some(Grader::Consensus) && outcome.answer.is_some();
    record.outcomes.iter().any(|outcome| outcome.kept_reply().is_some() || can_vote(outcome))
}

/// `old` is the row that `--out` has of the same query. Only a query that is to be graded has a row to supersede.
fn query_of(mut record: Record, old: Option<Record>, options: &GradeOptions) -> Result<PendingQuery, String> {
    let prompt = record.prompt()?;
    // Outcomes without their replies keep their grades, and so the query keeps its grader.
    if !has_something_to_grade(&record, options) {
        if let Some(old) = old {
            absorb(&mut record, old);
        }
        return Ok(PendingQuery::of(record, prompt, Grader::Exact));
    }
    let superseded = old.clone().unwrap_or_else(|| record.clone());
    let is_new_grader = options.grader.is_some_and(|grader| Some(grader) != record.grader);
    let has_verdicts = !is_new_grader && record.outcomes.iter().any(Outcome::has_verdict);
    record.grader = options.grader.or(record.grader);
    let grader = grader_for(&record, None, options.judge.is_some() || has_verdicts)?;
    if is_new_grader && grader == Grader::Consensus {
        for outcome in &mut record.outcomes {
            outcome.set_grade(None, None);
        }
    }
    if let Some(old) = old {
        absorb(&mut record, old);
    }
    Ok(PendingQuery { superseded: Some(superseded), ..PendingQuery::of(record, prompt, grader) })
}

/// Of one query's outcomes.
#[derive(Default)]
struct Counts {
    graded: usize,
    missing: usize,
}

impl PendingQuery {
    /// Grades again each outcome that has its reply, or all of them by a vote.
    async fn regrade(&mut self, graders: &Graders<'_>) -> Result<Counts> {
        if self.superseded.is_none() {
            return Ok(Counts::default());
        }
        let has_reply = |outcome: &Outcome| outcome.kept_reply().is_some();
        let mut count = self.record.outcomes.iter().filter(|outcome| has_reply(outcome)).count();
        if self.grader == Grader::Consensus {
            count = self.record.outcomes.len();
            self.vote_again(graders).await?;
        } else if self.grader.is_judged() && graders.judge_of(&self.record).is_none() {
            self.commit_new_grades();
            return Ok(Counts { graded: 0, missing: count });
        } else {
            let pairs: Vec<_> = self.record.outcomes.iter().map(Outcome::pair).collect();
            let replies: Vec<_> = self.record.outcomes.extract_if(.., |outcome| has_reply(outcome)).collect();
            let new = try_join_all(replies.into_iter().map(|outcome| self.graded(outcome, &[], graders))).await?;
            self.add(new, graders).await?;
            self.record.outcomes.sort_by_cached_key(|outcome| pairs.iter().position(|pair| *pair == outcome.pair()));
        }
        self.commit_new_grades();
        let ungraded = self.record.outcomes.iter().filter(|outcome| outcome.correct.is_none() && has_reply(outcome));
        let missing = if self.superseded.is_some() { count } else { ungraded.count() };
        Ok(Counts { graded: count - missing, missing })
    }

    /// A vote stands while the answers and checks are those that it was held on, whatever has become of the prices.
    async fn vote_again(&mut self, graders: &Graders<'_>) -> Result<()> {
        let outcomes = self.record.outcomes.iter().cloned();
        let read = try_join_all(outcomes.map(|outcome| self.graded(outcome, &[], graders))).await?;
        let is_unchanged = read == self.record.outcomes && read.iter().all(|outcome| outcome.judge.is_some());
        self.record.outcomes = read;
        if !is_unchanged || self.is_for_judge(graders) {
            self.settle(graders).await?;
        }
        Ok(())
    }
}
