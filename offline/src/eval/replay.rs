//! Runs the decision core on a log, with each pair's outcome read from the log.

use crate::{Terminal, progress_bar};
use atlas_router_core::{Alpha, Offer, Pair, answer::Answer};
use atlas_router_policy::{Calls, Engine, Error, Estimate, Mode, Observation, Path, Query, Result};
use atlas_router_profiler::{
    Classification,
    log::{Graded, Row},
};
use futures::FutureExt;
use rayon::prelude::*;

/// Enough for intervals of a tenth of a point.
pub const MOST_QUERIES: usize = 100_000;

/// What came of one way of routing one query.
#[derive(Clone, Copy, Default)]
pub(super) struct QueryResult {
    /// `None` if no pair could take the query.
    pub path: Option<Path>,
    /// The log has every outcome that was asked for.
    pub known: bool,
    pub correct: f32,
    pub confidence: f32,
    pub cost: f64,
}

/// The part of a tenant's settings that routing depends on.
pub struct Constraints {
    pub mode: Mode,
    pub min_alpha: f64,
    pub max_alpha: f64,
    pub allows: Box<dyn Fn(&Pair) -> bool + Sync>,
}

impl Default for Constraints {
    fn default() -> Self {
        Self { mode: Mode::Auto, min_alpha: 0.0, max_alpha: 1.0, allows: Box::new(|_| true) }
    }
}

pub struct Replay<'a> {
    pub engine: &'a Engine,
    pub(super) rows: Vec<Row>,
    pub(super) classifications: Vec<Classification>,
    pub(super) constraints: Constraints,
}

impl<'a> Replay<'a> {
    pub fn new(engine: &'a Engine, rows: Vec<Row>, constraints: Constraints) -> Result<Self> {
        Ok(Self { engine, classifications: engine.classify_all(&rows, &Terminal)?, rows, constraints })
    }

    /// For each alpha, a trial for each row.
    pub(super) fn trials(&self, mode: Mode, alphas: &[Alpha]) -> Result<Vec<Vec<QueryResult>>> {
        if mode == Mode::Policy && self.engine.profile.policy.is_none() {
            return Err(Error::Refused("the profile has no policy: `train` adds one".into()));
        }
        let bar = progress_bar(mode.label(), alphas.len());
        let of_all = |alpha: &Alpha| {
            let each = self.rows.par_iter().zip(&self.classifications);
            each.map(|(row, classification)| {
                self.trial(row, Query { classification, needs: row.needs, alpha: *alpha, mode, runs: true })
            })
            .collect()
        };
        alphas.iter().map(of_all).inspect(|_| bar.inc(1)).collect()
    }

    fn trial(&self, row: &Row, query: Query) -> Result<QueryResult> {
        let decision = match self.engine.decide(&query, |offer| (self.constraints.allows)(&offer.pair)) {
            Err(Error::Unfit(_)) => return Ok(QueryResult::default()),
            decision => decision?,
        };
        let mut calls = Logged { row, called: Vec::new(), lacking: false };
        let chosen = self.engine.answer(&query, &decision, &mut calls).now_or_never().transpose()?.flatten();
        Ok(QueryResult {
            path: Some(decision.path),
            known: !calls.lacking,
            correct: chosen.map_or(0.0, |chosen| calls.called[chosen.call].correct as f32),
            confidence: chosen.map_or(0.0, |chosen| chosen.confidence as f32),
            cost: calls.called.iter().map(|outcome| self.cost(outcome)).sum(),
        })
    }

    /// The trial of running one pair and no other.
    pub(super) fn single(&self, outcome: Option<&Graded>) -> QueryResult {
        let (correct, cost) = outcome.map_or((0.0, 0.0), |outcome| (outcome.correct as f32, self.cost(outcome)));
        QueryResult { path: Some(Path::Fallback), known: outcome.is_some(), correct, confidence: 0.0, cost }
    }

    /// The pairs in use, with their positions.
    pub(super) fn offers(&self) -> impl Iterator<Item = (usize, &Offer)> {
        let all = self.engine.profile.pairs.iter().enumerate();
        all.filter(|(_, offer)| !offer.withdrawn && (self.constraints.allows)(&offer.pair))
    }

    fn cost(&self, outcome: &Graded) -> f64 {
        self.engine.profile.pairs[outcome.pair].prices.cost(outcome.usage)
    }
}

struct Logged<'a> {
    row: &'a Row,
    called: Vec<&'a Graded>,
    lacking: bool,
}

impl Calls for Logged<'_> {
    fn may_call(&self, pair: usize, _cost: f64, _again: bool) -> bool {
        !self.lacking && self.called.iter().all(|outcome| outcome.pair != pair)
    }

    /// A log does not say whether a reply without an answer was also empty, so it never causes a failover.
    async fn call(&mut self, expected: Estimate, _input: Option<String>, is_last: bool) -> bool {
        let outcome = self.row.outcome(expected.pair);
        self.lacking = outcome.is_none();
        self.called.extend(outcome);
        outcome.is_some_and(|outcome| is_last || outcome.answer != Answer::Missing)
    }

    fn observation(&self) -> Observation {
        match self.called.last().filter(|_| !self.lacking) {
            Some(last) => Observation::Reply { answer: last.answer.clone(), output_tokens: last.usage.output_tokens },
            None => Observation::Failed,
        }
    }
}
