//! Runs the decision core on a log, with each pair's outcome read from the log.

use crate::logs::rows;
use crate::{Terminal, progress_bar};
use atlas_router_core::{Alpha, Offer, Permission, Prompt};
use atlas_router_policy::{Engine, Error, LoggedCalls, Mode, Path, Query, Result, can_vote};
use atlas_router_profiler::{
    Classification, Recommended, Wishes,
    log::{Graded, LogFile, Row},
};
use futures::FutureExt;
use rayon::prelude::*;
use std::collections::BTreeMap;

/// Enough for intervals of a tenth of a point.
pub const MOST_QUERIES: usize = 100_000;

/// What came of one way of routing one query.
#[derive(Clone, Copy, Default)]
pub(super) struct QueryResult {
    /// `None` if no pair could take the query.
    pub path: Option<Path>,
    /// The log has every outcome that was asked for.
    pub known: bool,
    /// The pair whose reply is the answer.
    pub pair: Option<u16>,
    pub correct: f32,
    pub confidence: Option<f32>,
    pub cost: f64,
    /// How many times it waited for calls.
    pub rounds: u8,
    /// `None` unless the log has the latency of every call.
    pub latency_ms: Option<f32>,
}

impl QueryResult {
    /// Of running one of `offers` and no other.
    pub fn of_single(outcome: Option<&Graded>, offers: &[Offer]) -> Self {
        Self {
            path: Some(Path::Fallback),
            known: outcome.is_some(),
            pair: outcome.map(|outcome| outcome.pair as u16),
            correct: outcome.map_or(0.0, |outcome| outcome.correct as f32),
            confidence: None,
            cost: outcome.map_or(0.0, |outcome| offers[outcome.pair].prices.cost(outcome.usage)),
            rounds: 1,
            latency_ms: outcome.and_then(|outcome| outcome.latency_ms).map(|latency| latency as f32),
        }
    }
}

/// The part of a tenant's settings that routing depends on.
#[derive(Clone)]
pub struct Constraints {
    /// Its own alpha and mode, which take the place of those that are tried.
    pub alpha: Option<Alpha>,
    pub mode: Option<Mode>,
    pub min_alpha: f64,
    pub max_alpha: f64,
    pub max_latency_ms: Option<f64>,
    pub may_use: Permission,
}

impl Default for Constraints {
    fn default() -> Self {
        Self {
            alpha: None,
            mode: None,
            min_alpha: 0.0,
            max_alpha: 1.0,
            max_latency_ms: None,
            may_use: Permission::unlimited(),
        }
    }
}

impl Constraints {
    /// What holds for the tenant whatever its alpha and its mode.
    pub fn limits_alone(&self) -> Self {
        Self { max_latency_ms: self.max_latency_ms, may_use: self.may_use.clone(), ..Self::default() }
    }

    pub fn bounded(&self, alpha: Alpha) -> Alpha {
        Alpha::nearest(alpha.get().max(self.min_alpha).min(self.max_alpha))
    }
}

/// What a replay tries, for each query whose tenant has not said otherwise.
#[derive(Clone, Copy)]
pub(super) enum Tried {
    Fixed(Alpha, Mode),
    /// As serving would apply it.
    Recommended(Recommended),
}

pub struct Replay<'a> {
    pub engine: &'a Engine,
    pub(super) rows: Vec<Row>,
    /// By an engine that was not fitted on the row.
    pub(super) classifications: Vec<Classification>,
    /// For each row that `engine` was fitted on.
    unfitted: Vec<Option<Unfitted<'a>>>,
    /// For a row whose tenant is not among `tenants`.
    pub constraints: Constraints,
    pub tenants: BTreeMap<String, Constraints>,
}

/// An engine that was not fitted on a row, and so does not flatter it.
struct Unfitted<'a> {
    engine: &'a Engine,
    /// What the replay's own engine makes of the row.
    own_classification: Classification,
}

impl<'a> Replay<'a> {
    pub fn of_logs(engine: &'a Engine, logs: &[LogFile], constraints: Constraints) -> anyhow::Result<Self> {
        Ok(Self::new(engine, rows(logs, &engine.profile, MOST_QUERIES)?, constraints)?)
    }

    pub fn new(engine: &'a Engine, rows: Vec<Row>, constraints: Constraints) -> Result<Self> {
        let classifications = engine.classify_all(&rows, &Terminal)?;
        let unfitted = rows.iter().map(|_| None).collect();
        Ok(Self { engine, rows, classifications, unfitted, constraints, tenants: BTreeMap::new() })
    }

    /// Adds rows that the engine was fitted on. Their accuracy is that of `unfitted`, which has the same pairs and was
    /// not. Their cost is still the engine's own, since no grade goes into that.
    pub fn add_fitted(&mut self, rows: Vec<Row>, unfitted: &'a Engine) -> Result<()> {
        self.classifications.extend(unfitted.classify_all(&rows, &Terminal)?);
        for own_classification in self.engine.classify_all(&rows, &Terminal)? {
            self.unfitted.push(Some(Unfitted { engine: unfitted, own_classification }));
        }
        self.rows.extend(rows);
        Ok(())
    }

    pub(super) fn applied(&self, tried: Tried, row: &Row) -> (Alpha, Mode) {
        let constraints = self.constraints_of(row);
        let Constraints { alpha, mode, max_latency_ms, .. } = *constraints;
        let (alpha, mode) = match tried {
            Tried::Fixed(fixed_alpha, fixed_mode) => (alpha.unwrap_or(fixed_alpha), mode.unwrap_or(fixed_mode)),
            Tried::Recommended(recommended) => {
                let needs_one_call = !can_vote(&Prompt::default(), &row.needs);
                recommended.apply(Wishes { alpha, mode, max_latency_ms, needs_one_call })
            }
        };
        (constraints.bounded(alpha), mode)
    }

    fn constraints_of(&self, row: &Row) -> &Constraints {
        row.tenant.as_ref().and_then(|tenant| self.tenants.get(tenant)).unwrap_or(&self.constraints)
    }

    pub(super) fn replayable_modes(&self) -> impl Iterator<Item = Mode> {
        [Mode::Auto, Mode::Fast].into_iter().chain(self.engine.profile.policy.is_some().then_some(Mode::Policy))
    }

    /// For each alpha, a trial for each row.
    pub(super) fn trials(&self, mode: Mode, alphas: &[Alpha]) -> Result<Vec<Vec<QueryResult>>> {
        if mode == Mode::Policy && self.engine.profile.policy.is_none() {
            return Err(Error::Refused("the profile has no policy: `train` adds one".into()));
        }
        if mode == Mode::Planner {
            return Err(Error::Refused("a log cannot replay the planner: `eval --mode planner` runs it live".into()));
        }
        let bar = progress_bar(mode.label(), alphas.len());
        let mut results = Vec::new();
        for alpha in alphas {
            results.push(self.try_all(Tried::Fixed(*alpha, mode))?);
            bar.inc(1);
        }
        Ok(results)
    }

    pub(super) fn try_all(&self, tried: Tried) -> Result<Vec<QueryResult>> {
        (0..self.rows.len()).into_par_iter().map(|at| self.trial(at, tried)).collect()
    }

    fn trial(&self, at: usize, tried: Tried) -> Result<QueryResult> {
        let (row, classification) = (&self.rows[at], &self.classifications[at]);
        let (alpha, mode) = self.applied(tried, row);
        let Some(unfitted) = &self.unfitted[at] else {
            return self.route(self.engine, row, classification, alpha, mode);
        };
        let own = self.route(self.engine, row, &unfitted.own_classification, alpha, mode)?;
        let QueryResult { known, pair, correct, confidence, .. } =
            self.route(unfitted.engine, row, classification, alpha, mode)?;
        Ok(QueryResult { known: known && own.known, pair, correct, confidence, ..own })
    }

    fn route(
        &self,
        engine: &Engine,
        row: &Row,
        classification: &Classification,
        alpha: Alpha,
        mode: Mode,
    ) -> Result<QueryResult> {
        let constraints = self.constraints_of(row);
        let prompt = &Prompt::from_query(row.view.text.as_str());
        let mut query = Query::new(prompt, classification, row.needs, alpha, mode);
        query.max_latency_ms = constraints.max_latency_ms;
        let decision = match engine.decide(&query, |offer| constraints.may_use.allows(offer) && row.allows(offer)) {
            Err(Error::Unfit(_)) => return Ok(QueryResult::default()),
            Err(Error::NoPairAllowed) if row.tenant.is_some() => return Ok(QueryResult::default()),
            decision => decision?,
        };
        let calls = LoggedCalls::new(row, &engine.profile.pairs);
        let answered = engine.answer(&query, &decision, &calls).now_or_never();
        let (transcript, chosen) =
            answered.ok_or_else(|| Error::Refused("a logged episode waited for something".into()))??;
        let is_timed = transcript.exchanges.iter().all(|exchange| exchange.result.latency_ms.is_some());
        let pair = chosen.map(|chosen| transcript.exchanges[chosen.exchange].pair());
        Ok(QueryResult {
            path: Some(decision.path),
            known: !calls.lacks_outcome(),
            pair: pair.map(|pair| pair as u16),
            correct: pair.map_or(0.0, |pair| calls.correctness(pair) as f32),
            confidence: chosen.and_then(|chosen| chosen.confidence).map(|confidence| confidence as f32),
            cost: transcript.spent_usd(),
            rounds: transcript.rounds as u8,
            latency_ms: is_timed.then_some(transcript.waited_ms as f32),
        })
    }

    /// The dollars that count as a cost of 1, for a query of this log's mean context.
    pub fn cost_scale(&self) -> f64 {
        let context_tokens: u64 = self.rows.iter().map(|row| row.needs.context_tokens()).sum();
        self.engine.profile.scale().with_context(context_tokens as f64 / self.rows.len() as f64)
    }

    /// The trial of running one pair and no other.
    pub(super) fn single(&self, outcome: Option<&Graded>) -> QueryResult {
        QueryResult::of_single(outcome, &self.engine.profile.pairs)
    }

    /// The pairs in use, with their positions.
    pub(super) fn offers(&self) -> impl Iterator<Item = (usize, &Offer)> {
        let all = self.engine.profile.pairs.iter().enumerate();
        all.filter(|(_, offer)| !offer.withdrawn && self.constraints.may_use.allows(offer))
    }
}
