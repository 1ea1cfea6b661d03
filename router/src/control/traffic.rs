//! Grades coming in, and kept traffic going out.

use super::{Control, in_time};
use crate::{
    refusal::{Cause, Result, require},
    tenant::Tenant,
};
use atlas_router_core::{Pair, Usage};
use atlas_router_profiler::log::{Outcome, Record, Score};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use sha2::{Digest, Sha256};
use std::{collections::HashSet, sync::Arc};
use tokio::sync::mpsc;

/// The database holds it as JSON, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Grade {
    pub score: f64,
    pub pair: Option<Pair>,
    pub usage: Option<Usage>,
}

pub struct Export {
    /// Empty for all.
    pub tenant: String,
    pub since: i64,
    pub queries: bool,
}

type Lines = mpsc::Sender<Result<String>>;

impl Control {
    pub async fn grade(&self, tenant: &Tenant, id: &str, grade: Grade) -> Result<()> {
        require(Score::new(grade.score).is_some(), "`score` must be from 0 to 1")?;
        if let Some(pair) = &grade.pair {
            let known = self.service.current()?.engine.profile.pairs.iter().any(|offer| offer.pair == *pair);
            require(known, "`pair` is not one of the profile's")?;
        }
        let usage = grade.usage.unwrap_or_default();
        let possible =
            usage.cached_tokens <= usage.input_tokens && usage.input_tokens.max(usage.output_tokens) <= 1 << 32;
        require(possible, "`usage` has more cached tokens than input tokens, or more tokens than a call can have")?;
        in_time(self.store.grade(id, &tenant.name, &json!(grade).to_string())).await
    }

    /// Dropping the receiver ends the export.
    pub async fn export(self: Arc<Self>, export: Export) -> Result<mpsc::Receiver<Result<String>>> {
        self.sync().await?;
        self.expire().await?;
        if !export.tenant.is_empty() {
            self.service.tenants.load().get(&export.tenant)?;
        }
        let (lines, receiver) = mpsc::channel(16);
        tokio::spawn(async move {
            let sent = if export.queries {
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
        loop {
            let page = in_time(self.store.graded(&export.tenant, export.since, &after)).await?;
            if page.is_empty() {
                return Ok(());
            }
            for (id, record, grade) in page {
                let (mut record, grade): (Record, Grade) = (parse(&record)?, parse(&grade)?);
                record.outcomes = record.outcomes.into_iter().map(|outcome| grade.applied_to(outcome)).collect();
                send(lines, &record).await?;
                after = id;
            }
        }
    }

    async fn send_queries(&self, export: &Export, lines: &Lines) -> Result<()> {
        let (mut after, mut seen) = ((f64::MAX, String::new()), HashSet::new());
        loop {
            let page = in_time(self.store.by_novelty(&export.tenant, export.since, &after)).await?;
            if page.is_empty() {
                return Ok(());
            }
            for (novelty, id, record) in page {
                let record = Record { outcomes: Vec::new(), ..parse(&record)? };
                if seen.insert(Sha256::digest(record.identity())) {
                    send(lines, &record).await?;
                }
                after = (novelty, id);
            }
        }
    }
}

impl Grade {
    fn applied_to(&self, mut outcome: Outcome) -> Outcome {
        // The caller had its own reasons to run another pair, so that is no fair sample.
        if let Some(Pair { model, tool }) = self.pair.clone().filter(|pair| *pair != outcome.pair()) {
            outcome = Outcome { model, tool, selected: true, estimated: true, ..Outcome::default() };
        }
        match self.usage.filter(|_| outcome.estimated) {
            Some(usage) => {
                let (probability, selected) = (outcome.probability, outcome.selected);
                Outcome { probability, selected, ..Outcome::new(&outcome.pair(), self.score, usage) }
            }
            None => Outcome { correct: Score::new(self.score), ..outcome },
        }
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Cause::Internal.because(format!("a stored request is damaged: {error}")))
}

async fn send(lines: &Lines, record: &Record) -> Result<()> {
    lines.send(Ok(json!(record).to_string())).await.map_err(|_| Cause::Cancelled.because("the reader has gone"))
}
