//! Grades coming in, and kept traffic going out.

use super::{Control, in_time};
use crate::{
    refusal::{Cause, Refusal, Result, require},
    service::{RequestId, session_key},
    store::{Target, stored_bytes},
    tenant::Tenant,
};
use atlas_router_core::{Json, LARGEST_WINDOW, MOST_OUTPUT_TOKENS, Offer, Pair, Usage};
use atlas_router_profiler::log::{Outcome, Record, Score};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use std::{collections::HashSet, sync::Arc, time::Duration};
use tokio::sync::mpsc;

/// The database holds it as JSON, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Grade {
    pub score: f64,
    pub pair: Option<Pair>,
    pub usage: Option<Usage>,
}

/// What a grade is for.
pub enum Graded<'a> {
    Answer(RequestId<'a>),
    Session { name: &'a str, only_ungraded: bool },
}

impl<'a> Graded<'a> {
    /// What the caller did not give is empty.
    pub fn of(id: &'a str, session: &'a str, only_ungraded: bool) -> Result<Self> {
        require(id.is_empty() != session.is_empty(), "give either `id` or `session`")?;
        if id.is_empty() {
            return Ok(Self::Session { name: session, only_ungraded });
        }
        require(!only_ungraded, "`only_ungraded` goes with a `session`")?;
        RequestId::parse(id).map(Self::Answer)
    }

    /// A trusted caller need not have `named` the tenant of an answer, since the id does.
    pub fn tenant(&self, named: &'a str) -> Result<&'a str> {
        let Self::Answer(id) = self else { return Ok(named) };
        require(named.is_empty() || named == id.tenant, "`id` is not of that `tenant`")?;
        Ok(id.tenant)
    }
}

pub struct Export {
    /// Empty for all.
    pub tenant: String,
    pub since: i64,
    pub queries: bool,
    /// Only agents' tasks. With `queries`, each that a judge could grade has its last step.
    pub tasks: bool,
    /// The most lines to send.
    pub limit: usize,
}

/// How long a replica may take to store a request that has ended.
const STORING_DELAY: Duration = Duration::from_mins(1);

/// What a caller is told of a grade that is of no use.
pub const GRADE_NOT_KEPT: &str = "this grade will not be kept, since no task of that id or session can take it. \
    A Decide makes no task, and its grade is kept only for a tenant with --keep-queries DAYS";

pub(super) type Lines = mpsc::Sender<Result<String>>;

impl Control {
    /// Says whether the grade will be kept, which it is only together with a task or a query.
    pub async fn grade(&self, tenant: &Tenant, graded: Graded<'_>, grade: Grade) -> Result<bool> {
        require(Score::new(grade.score).is_some(), "`score` must be from 0 to 1")?;
        match graded {
            Graded::Answer(id) => self.grade_answer(tenant, &id, grade).await,
            Graded::Session { name, only_ungraded } => {
                let target = Target::Session { key: session_key(&tenant.name, name), only_ungraded };
                self.grade_session(tenant, target, grade).await
            }
        }
    }

    async fn grade_session(&self, tenant: &Tenant, target: Target, grade: Grade) -> Result<bool> {
        require(grade.pair.is_none() && grade.usage.is_none(), "`pair` and `usage` go with an `id`, not a `session`")?;

        let _turn = self.grade_writers.wait(tenant).await;
        self.write_tasks().await?;
        let has_met = in_time(self.store.grade_tasks(&tenant.name, target, grade.score)).await?;
        // Its first task may still be on its way from another replica.
        Ok(has_met || self.store.has_replicas())
    }

    async fn grade_answer(&self, tenant: &Tenant, id: &RequestId<'_>, grade: Grade) -> Result<bool> {
        let deployment = self.service.current()?;
        let is_meant = |offer: &&Offer| grade.pair.as_ref().is_none_or(|pair| offer.pair == *pair);
        let windows = deployment.offers.iter().filter(is_meant).map(|offer| offer.abilities.context_window);
        let window = windows.map(|window| window.unwrap_or(LARGEST_WINDOW)).max();
        require(window.is_some() || grade.pair.is_none(), "`pair` is not one of the profile's")?;
        let possible = grade.usage.is_none_or(|usage| is_possible(usage, window.unwrap_or(LARGEST_WINDOW)));
        require(possible, "`usage` has more cached tokens than input tokens, or more tokens than a call can have")?;
        let is_recent = may_not_be_stored_yet(Timestamp::now().as_second() - id.time, self.service.timeout());
        let _turn = self.grade_writers.wait(tenant).await;
        let has_query = tenant.keeps_queries() && self.grade_query(tenant, id, &grade, is_recent).await?;
        let Some(task) = id.task else { return Ok(has_query) };
        let has_task = in_time(self.store.grade_tasks(&tenant.name, Target::Task(task), grade.score)).await?;
        Ok(has_query || has_task || is_recent)
    }

    async fn grade_query(&self, tenant: &Tenant, id: &RequestId<'_>, grade: &Grade, is_recent: bool) -> Result<bool> {
        tenant.check_room_for_grade()?;
        let grade = Json::of(grade);
        in_time(self.store.grade(id.text, &tenant.name, grade.as_str())).await?;
        tenant.account.grades_stored.add(stored_bytes(grade.as_str()));
        let may_be_on_its_way = self.service.kept.find(id.text).is_some() || (is_recent && self.store.has_replicas());
        Ok(may_be_on_its_way || in_time(self.store.has_query(id.text)).await?)
    }

    /// Dropping the receiver ends the export.
    pub async fn export(self: Arc<Self>, export: Export) -> Result<mpsc::Receiver<Result<String>>> {
        self.sync().await?;
        in_time(self.write_kept()).await?;
        self.settle_tasks().await?;
        self.expire().await?;
        if !export.tenant.is_empty() {
            self.service.tenants.load().get(&export.tenant)?;
        }
        // A line may be as large as a request.
        let (lines, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let sent = if export.tasks {
                self.send_tasks(&export, export.limit, &lines).await
            } else if export.queries {
                self.send_queries(&export, &lines).await
            } else {
                self.send_graded(&export, &lines).await
            };
            if let Err(refusal) = sent {
                lines.send(Err(refusal)).await.ok();
            }
        });
        Ok(receiver)
    }

    async fn send_graded(&self, export: &Export, lines: &Lines) -> Result<()> {
        let mut after = String::new();
        let mut sent = 0;
        // A profile serves every tenant. By naming one, the operator vouches for what its callers report.
        let trusts_counts = !export.tenant.is_empty() || self.service.tenants.load().by_name.len() == 1;
        while sent < export.limit {
            let page = in_time(self.store.graded(&export.tenant, export.since, &after)).await?;
            if page.is_empty() {
                break;
            }
            for (id, record, grade) in page.into_iter().take(export.limit - sent) {
                let mut record = read_record(record)?;
                let mut grade: Grade = parse(grade)?;
                grade.usage.take_if(|_| !trusts_counts);
                record.outcomes = record.outcomes.into_iter().map(|outcome| grade.applied_to(outcome)).collect();
                send(lines, record).await?;
                sent += 1;
                after = id;
            }
        }
        self.send_tasks(export, export.limit - sent, lines).await
    }

    async fn send_queries(&self, export: &Export, lines: &Lines) -> Result<()> {
        let mut after = (f64::MAX, String::new());
        let mut sent = HashSet::new();
        while sent.len() < export.limit {
            let page = in_time(self.store.by_novelty(&export.tenant, export.since, &after)).await?;
            if page.is_empty() {
                break;
            }
            for (novelty, id, record) in page {
                let record = Record { outcomes: Vec::new(), ..read_record(record)? };
                if sent.len() < export.limit && sent.insert(Sha256::digest(record.identity())) {
                    send(lines, record).await?;
                }
                after = (novelty, id);
            }
        }
        Ok(())
    }
}

impl Grade {
    fn applied_to(&self, mut outcome: Outcome) -> Outcome {
        // The caller had its own reasons to run another pair, so that is no fair sample.
        if let Some(Pair { model, tool }) = self.pair.clone().filter(|pair| *pair != outcome.pair()) {
            outcome = Outcome { model, tool, selected: true, estimated: true, ..Outcome::default() };
        }
        // Only a Decide has no latency. Earlier releases stored counts that no call can have.
        let is_run_by_caller = outcome.estimated && outcome.latency_ms.is_none();
        match self.usage.filter(|usage| is_run_by_caller && is_possible(*usage, LARGEST_WINDOW)) {
            Some(usage) => {
                // The router has not measured these counts, whatever the caller says of them.
                let reported = Outcome::new(&outcome.pair(), self.score, Usage { estimated: true, ..usage });
                Outcome { probability: outcome.probability, selected: outcome.selected, tool_uses: None, ..reported }
            }
            None => Outcome { correct: Score::new(self.score), ..outcome },
        }
    }
}

fn is_possible(usage: Usage, window: u64) -> bool {
    usage.cached_tokens <= usage.input_tokens
        && usage.input_tokens <= window
        && usage.output_tokens <= window.min(MOST_OUTPUT_TOKENS)
}

/// Earlier releases stored the outline of a request, and this one stores the whole. An export has both.
pub(super) fn read_record(text: String) -> Result<Record> {
    let record: Record = parse(text)?;
    // One that can no longer be read must not stop an export. Its reader skips it.
    Ok(record.clone().with_outline().unwrap_or(record))
}

/// Takes the text, so that a large one is freed as soon as it has been read.
fn parse<T: DeserializeOwned>(text: String) -> Result<T> {
    serde_json::from_str(&text).map_err(damaged)
}

pub(super) async fn send(lines: &Lines, record: Record) -> Result<()> {
    let place = lines.reserve().await.map_err(|_| Cause::Cancelled.because("the reader has gone"))?;
    place.send(serde_json::to_string(&record).map_err(damaged));
    Ok(())
}

/// A request is kept only once it has ended, which may take the whole `timeout`.
fn may_not_be_stored_yet(age_seconds: i64, timeout: Duration) -> bool {
    age_seconds < (timeout + STORING_DELAY).as_secs() as i64
}

fn damaged(error: serde_json::Error) -> Refusal {
    Cause::Internal.because(format!("a stored request is damaged: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_replica_has_the_timeout_and_a_minute_to_store_a_request() {
        assert!(may_not_be_stored_yet(3600, Duration::from_hours(1)));
        assert!(may_not_be_stored_yet(89, Duration::from_secs(30)));
        assert!(!may_not_be_stored_yet(90, Duration::from_secs(30)));
    }
}
