//! An episode as the small policy sees it: the pairs in play, and what they have said.

use super::{
    candidate::{Candidate, MAX_CANDIDATES, candidates_among},
    cascade::Cascade,
    prior::Prior,
};
use crate::{
    episode::{CallResult, Episode},
    terms::{Estimate, Terms},
};
use atlas_router_core::{
    Checks, FailureKind, Offer,
    answer::{Answer, SHAPES},
};
use atlas_router_profiler::statistics::{CheckTable, PairStats};

/// The most calls that the policy makes in one episode.
pub(crate) const MAX_ROUTES: usize = 4;
/// Even where price is no object, a call that adds nothing is not made.
const LEAST_ALPHA: f64 = 0.002;
/// Keeps rewards finite where alpha is 1 and the cheapest pair is free.
const LEAST_REWARD_UNIT: f64 = 1e-9;
/// Two wrong answers may always coincide, so agreement is never proof.
const LEAST_SAME_WRONG: f32 = 0.005;
/// Two wrong answers may always differ, so no reply is impossible.
const MOST_SAME_WRONG: f32 = 0.98;

/// What came of a call.
#[derive(Clone, Debug)]
pub enum Observation {
    Reply { answer: Answer, checks: Checks, output_tokens: u64 },
    Failed,
}

impl Observation {
    pub fn of(result: &CallResult) -> Self {
        match &result.reply {
            // A pair that worked and produced nothing has said something about the query. An outage has not.
            Err(failure) if failure.kind != FailureKind::NoAnswer => Self::Failed,
            _ => Self::Reply {
                answer: result.answer.clone(),
                checks: result.checks,
                output_tokens: result.usage.output_tokens,
            },
        }
    }
}

#[derive(Clone)]
pub(crate) struct ObservedCall {
    pub candidate: usize,
    observation: Observation,
}

/// A call that did not fail.
#[derive(Clone, Copy)]
pub(crate) struct ObservedReply<'a> {
    /// Its position among the episode's calls.
    pub call: usize,
    pub candidate: usize,
    pub answer: &'a Answer,
    pub checks: Checks,
    pub output_tokens: u64,
}

/// A number for each two candidates.
type CandidateTable = [[f32; MAX_CANDIDATES]; MAX_CANDIDATES];

#[derive(Clone)]
pub struct State {
    pub(crate) candidates: Vec<Candidate>,
    /// In the order in which they were made.
    pub(crate) calls: Vec<ObservedCall>,
    /// The reward for a right answer. With the cheapest pair's price it adds up to 1, whatever alpha is.
    pub(crate) worth: f32,
    /// The reward that spending a dollar gives up.
    pub(crate) price_of_dollar: f64,
    /// The chance that two candidates give the same answer when both are wrong.
    pub(crate) same_wrong: CandidateTable,
    /// How much more often than usual an answer of each shape is right.
    pub(crate) shape_lift: [f32; SHAPES],
    /// The share of the prior that does not come from the query's own clusters.
    pub(crate) distrust: f32,
    /// The logarithm of the question's length over a usual one's.
    pub(crate) length: f32,
    pub(crate) check_table: CheckTable,
    /// A reply's Python will be run on the question's examples.
    pub(crate) has_examples: bool,
    /// What to play in place of the actor's moves, as far as it is legal.
    pub(crate) playing: Option<Cascade>,
    pub(crate) terms: Terms,
}

impl State {
    /// `pairs` are the profile's positions of those that may serve, each with what to expect of it. Those of
    /// `cascade` are sure to be candidates.
    pub fn new(
        pairs: Vec<(usize, PairStats)>,
        cascade: Option<Cascade>,
        prior: &Prior,
        offers: &[Offer],
        terms: Terms,
    ) -> Self {
        let cost_of = |pair: usize, stats: &PairStats| terms.cost(stats, &offers[pair].prices);
        let cheapest = pairs.iter().map(|(pair, stats)| cost_of(*pair, stats)).fold(f64::MAX, f64::min);
        let alpha = terms.alpha.get().max(LEAST_ALPHA);
        let reward_unit = (1.0 - alpha + alpha * cheapest / terms.cost_scale).max(LEAST_REWARD_UNIT);
        let worth = ((1.0 - alpha) / reward_unit) as f32;
        let price_of_dollar = alpha / terms.cost_scale / reward_unit;

        let mut everyone = Vec::with_capacity(pairs.len());
        for (pair, stats) in pairs {
            let cost = cost_of(pair, &stats);
            let price = (cost * price_of_dollar) as f32;
            everyone.push(Candidate { pair, stats, cost, price, model: 0, tool: None, available: true });
        }
        let mut candidates = candidates_among(everyone, worth, cascade);
        number_models_and_tools(&mut candidates, offers);

        Self {
            same_wrong: same_wrong_table(&candidates, prior),
            candidates,
            calls: Vec::new(),
            worth,
            price_of_dollar,
            shape_lift: prior.shape_lift(),
            distrust: prior.distrust,
            length: (((terms.tokens - terms.context_tokens) as f32 + 1.0) / (prior.length() + 1.0)).ln(),
            check_table: prior.checks.clone(),
            has_examples: false,
            playing: None,
            terms,
        }
    }

    pub fn estimate(&self, candidate: usize) -> Estimate {
        let Candidate { pair, stats, cost, .. } = self.candidates[candidate];
        self.terms.estimate(pair, &stats, cost)
    }

    pub(crate) fn candidate_of(&self, pair: usize) -> Option<usize> {
        self.candidates.iter().position(|candidate| candidate.pair == pair)
    }

    /// The available candidate that is best when it is the only one asked.
    pub(crate) fn best_alone(&self) -> Option<usize> {
        let available = (0..self.candidates.len()).filter(|candidate| self.candidates[*candidate].available);
        available.min_by(|a, b| Estimate::order(&self.estimate(*a), &self.estimate(*b)))
    }

    /// Takes in the results that are new, and rules out the pairs that the episode no longer allows.
    pub fn catch_up(&mut self, episode: &Episode) {
        for exchange in &episode.transcript.exchanges[self.calls.len()..] {
            if let Some(candidate) = self.candidate_of(exchange.pair()) {
                self.observe(candidate, Observation::of(&exchange.result));
            }
        }
        for candidate in 0..self.candidates.len() {
            if !episode.may_route(&self.estimate(candidate)) {
                self.candidates[candidate].available = false;
            }
        }
    }

    /// No pair is asked twice: its statistics say nothing of how it agrees with itself.
    pub fn observe(&mut self, candidate: usize, observation: Observation) {
        self.candidates[candidate].available = false;
        self.calls.push(ObservedCall { candidate, observation });
    }

    pub(crate) fn replies(&self) -> impl Iterator<Item = ObservedReply<'_>> {
        self.calls.iter().enumerate().filter_map(|(at, call)| match &call.observation {
            Observation::Reply { answer, checks, output_tokens } => Some(ObservedReply {
                call: at,
                candidate: call.candidate,
                answer,
                checks: *checks,
                output_tokens: *output_tokens,
            }),
            Observation::Failed => None,
        })
    }
}

/// Sets each candidate's `model` and `tool`, so that later steps compare numbers and not names.
fn number_models_and_tools(candidates: &mut [Candidate], offers: &[Offer]) {
    let names: Vec<_> = candidates.iter().map(|candidate| &offers[candidate.pair].pair).collect();
    for (at, own) in names.iter().enumerate() {
        candidates[at].model = names.iter().position(|other| other.model == own.model).unwrap_or(at);
        if own.tool.is_some() {
            candidates[at].tool = names.iter().position(|other| other.tool == own.tool);
        }
    }
}

fn same_wrong_table(candidates: &[Candidate], prior: &Prior) -> CandidateTable {
    let mut table = CandidateTable::default();
    for (row, first) in candidates.iter().enumerate() {
        for (column, second) in candidates.iter().enumerate() {
            table[row][column] = prior.same_wrong(first.pair, second.pair).clamp(LEAST_SAME_WRONG, MOST_SAME_WRONG);
        }
    }
    table
}
