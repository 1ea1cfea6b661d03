//! An episode as the small policy sees it: the pairs in play, what they have said, and the moves that its rules allow.

use super::prior::Prior;
use crate::{
    decision::Estimate,
    episode::{CallResult, Episode},
};
use atlas_router_core::{
    Alpha, FailureKind, Offer,
    answer::{Answer, SHAPES},
};
use atlas_router_profiler::statistics::PairStats;

pub(crate) const MAX_ROUTES: usize = 4;
/// However large the pool, a think step weighs this many pairs.
pub(crate) const MAX_CANDIDATES: usize = 8;
/// Even where price is no object, a call that adds nothing is not made.
const LEAST_ALPHA: f64 = 0.002;
/// A cascade wants cheap voters and a dear judge, so candidates are the best pairs at several multiples of the price.
const PRICE_MULTIPLES: [f32; 4] = [1.0, 4.0, 0.25, 16.0];

#[derive(Clone, Debug)]
pub enum Observation {
    Reply { answer: Answer, output_tokens: u64 },
    Failed,
}

impl Observation {
    pub fn of(result: &CallResult) -> Self {
        match &result.reply {
            // A pair that worked and produced nothing has said something about the query. An outage has not.
            Err(failure) if failure.kind != FailureKind::NoAnswer => Self::Failed,
            _ => Self::Reply { answer: result.answer(), output_tokens: result.usage.output_tokens },
        }
    }
}

/// What a request is weighed by.
#[derive(Clone, Copy)]
pub struct Terms {
    pub alpha: Alpha,
    pub cost_scale: f64,
    pub tokens: u64,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    /// Its position in the profile.
    pub pair: usize,
    pub cell: PairStats,
    /// Expected dollars.
    pub cost: f64,
    /// The cost in units of reward.
    pub(crate) price: f32,
    /// The first candidates that have the same model, and the same tool.
    pub(crate) model: usize,
    pub(crate) tool: Option<usize>,
    available: bool,
}

#[derive(Clone)]
pub struct State {
    pub(crate) candidates: Vec<Candidate>,
    pub(crate) observations: Vec<(usize, Observation)>,
    /// The reward for a right answer. With the cheapest pair's price it adds up to 1, whatever alpha is.
    pub(crate) worth: f32,
    pub(crate) price_of_dollar: f64,
    pub(crate) same_wrong: [[f32; MAX_CANDIDATES]; MAX_CANDIDATES],
    pub(crate) shape_lift: [f32; SHAPES],
    pub(crate) distrust: f32,
    /// The logarithm of the request's length over a usual one's.
    pub(crate) length: f32,
    terms: Terms,
}

impl State {
    /// `cells` are the pairs that may serve, each with what to expect of it.
    pub fn new(cells: Vec<(usize, PairStats)>, prior: &Prior, offers: &[Offer], terms: Terms) -> Self {
        let cost = |(pair, cell): &(usize, PairStats)| cell.cost(&offers[*pair].prices, terms.tokens as f64);
        let alpha = terms.alpha.get().max(LEAST_ALPHA);
        let cheapest = cells.iter().map(cost).fold(f64::MAX, f64::min);
        let unit = (1.0 - alpha + alpha * cheapest / terms.cost_scale).max(1e-9);
        let (worth, price_of_dollar) = (((1.0 - alpha) / unit) as f32, alpha / terms.cost_scale / unit);
        let everyone = cells.iter().map(|entry| Candidate {
            pair: entry.0,
            cell: entry.1,
            cost: cost(entry),
            price: (cost(entry) * price_of_dollar) as f32,
            model: 0,
            tool: None,
            available: true,
        });
        let mut candidates = shortlist(everyone.collect(), worth);
        let pairs: Vec<_> = candidates.iter().map(|candidate| (candidate.pair, &offers[candidate.pair].pair)).collect();
        let mut same_wrong = [[0.0; MAX_CANDIDATES]; MAX_CANDIDATES];
        for ((candidate, (position, pair)), row) in candidates.iter_mut().zip(&pairs).zip(&mut same_wrong) {
            candidate.model = pairs.iter().take_while(|(_, other)| other.model != pair.model).count();
            candidate.tool = pairs.iter().position(|(_, other)| other.tool.is_some() && other.tool == pair.tool);
            for (chance, (other, _)) in row.iter_mut().zip(&pairs) {
                *chance = prior.same_wrong(*position, *other).clamp(0.005, 0.98);
            }
        }
        Self {
            candidates,
            observations: Vec::new(),
            worth,
            price_of_dollar,
            same_wrong,
            shape_lift: prior.shape_lift(),
            distrust: prior.distrust,
            length: ((terms.tokens as f32 + 1.0) / (prior.length() + 1.0)).ln(),
            terms,
        }
    }

    pub fn estimate(&self, candidate: usize) -> Estimate {
        let Candidate { pair, cell, cost, .. } = self.candidates[candidate];
        let accuracy = cell.accuracy.into();
        Estimate { pair, accuracy, cost, utility: self.terms.alpha.utility(accuracy, cost / self.terms.cost_scale) }
    }

    /// Takes in the results that are new, and rules out the pairs that the episode no longer allows.
    pub fn catch_up(&mut self, episode: &Episode) {
        for exchange in &episode.transcript.exchanges[self.observations.len()..] {
            if let Some(candidate) = self.candidates.iter().position(|candidate| candidate.pair == exchange.pair()) {
                self.observe(candidate, Observation::of(&exchange.result));
            }
        }
        for candidate in 0..self.candidates.len() {
            self.candidates[candidate].available &= episode.may_route(&self.estimate(candidate));
        }
    }

    /// No pair is asked twice: its statistics say nothing of how it agrees with itself.
    pub fn observe(&mut self, candidate: usize, observation: Observation) {
        self.candidates[candidate].available = false;
        self.observations.push((candidate, observation));
    }

    /// Each reply's position among the observations, its candidate and its answer.
    pub(crate) fn replies(&self) -> impl Iterator<Item = (usize, usize, &Answer)> + Clone {
        self.observations.iter().enumerate().filter_map(|(at, (candidate, observation))| match observation {
            Observation::Reply { answer, .. } => Some((at, *candidate, answer)),
            Observation::Failed => None,
        })
    }

    /// The legal moves, given the chance that the best reply so far is right: candidates, and `None` to answer.
    pub(crate) fn moves(&self, confidence: f32) -> Vec<Option<usize>> {
        let available = || self.candidates.iter().enumerate().filter(|(_, candidate)| candidate.available);
        let count = |kind: fn(&Answer) -> bool| self.replies().filter(|(_, _, answer)| kind(answer)).count();
        let (open, values) = (count(|answer| *answer == Answer::Open), count(|answer| answer.shape().is_some()));
        let replied = self.replies().next().is_some();
        let least = if replied { 0.0 } else { available().map(|(_, other)| other.price).fold(f32::MAX, f32::min) };
        let may_pay = |candidate: &Candidate| match (open, values) {
            (2.., _) => false,
            // Nothing can agree with an open-ended reply, so another call must be worth its price alone.
            (1, 0) => candidate.price < self.worth * (candidate.cell.accuracy - confidence),
            _ => candidate.price - least <= self.worth * (1.0 - confidence),
        };
        let routes = available().filter(|(_, candidate)| self.observations.len() < MAX_ROUTES && may_pay(candidate));
        let pays = |(_, candidate): (_, &Candidate)| !replied || candidate.price < self.worth * candidate.cell.accuracy;
        let may_answer = open + values > 0 || !routes.clone().any(pays);
        routes.map(|(at, _)| Some(at)).chain(may_answer.then_some(None)).collect()
    }
}

/// The most promising first.
fn shortlist(mut rest: Vec<Candidate>, worth: f32) -> Vec<Candidate> {
    let best = |multiple: &f32| {
        let utility = |at: &usize| worth * rest[*at].cell.accuracy - multiple * rest[*at].price;
        (0..rest.len()).rev().max_by(|a, b| utility(a).total_cmp(&utility(b))).map(|at| rest.remove(at))
    };
    PRICE_MULTIPLES.iter().cycle().map_while(best).take(MAX_CANDIDATES).collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use atlas_router_core::{Pair, Prices};
    use atlas_router_profiler::{
        Placement,
        statistics::{Statistics, Tally},
    };

    pub fn offer(name: usize, price: f64, may_write: bool) -> Offer {
        let prices = Prices { input: 0.0, output: price, cached_input: 0.0 };
        let pair = Pair::new(&name.to_string(), None);
        Offer {
            pair,
            prices,
            abilities: atlas_router_core::Abilities {
                context_window: None,
                vision: false,
                native_tools: false,
                structured_output: false,
            },
            may_write,
            withdrawn: false,
        }
    }

    /// Among pairs of these accuracies and shares of the cost scale. Wrong answers coincide one time in five.
    pub fn state(pairs: &[(f32, f64)], alpha: f64) -> State {
        let offers: Vec<_> = pairs.iter().enumerate().map(|(at, (_, price))| offer(at, *price, false)).collect();
        let statistics = Statistics::new(&[Tally::new(pairs.len())], 1.0);
        let placement = Placement { weights: vec![(0, 1.0)], similarity: 1.0 };
        let prior = Prior::blend(&statistics, &placement, &statistics.overall, 0.0);
        let cells =
            pairs.iter().map(|(accuracy, _)| PairStats { accuracy: *accuracy, output: 1e6, ..PairStats::default() });
        let terms = Terms { alpha: Alpha::nearest(alpha), cost_scale: 1.0, tokens: 0 };
        State::new(cells.enumerate().collect(), &prior, &offers, terms)
    }

    pub fn reply(answer: Answer) -> Observation {
        Observation::Reply { answer, output_tokens: 1 }
    }

    #[test]
    fn there_is_no_answer_before_a_reply_and_no_fifth_route() {
        let mut state = state(&[(0.5, 0.01); 6], 0.1);
        for candidate in 0..4 {
            assert_eq!(state.moves(0.0), (candidate..6).map(Some).collect::<Vec<_>>());
            state.observe(candidate, Observation::Failed);
        }
        assert_eq!(state.moves(0.0), [None]);
    }

    #[test]
    fn an_open_reply_allows_one_call_to_a_better_pair() {
        let mut state = state(&[(0.9, 0.1), (0.5, 0.01), (0.5, 0.01), (0.95, 0.5)], 0.1);
        let pairs = |state: &State, confidence| -> Vec<_> {
            state.moves(confidence).iter().flatten().map(|at| state.candidates[*at].pair).collect()
        };
        let weak = state.candidates.iter().position(|candidate| candidate.pair == 1).unwrap();
        state.observe(weak, reply(Answer::Open));
        assert_eq!(pairs(&state, 0.5), [3, 0]);
        state.observe(0, reply(Answer::Open));
        assert_eq!(state.moves(0.1), [None]);
    }
}
