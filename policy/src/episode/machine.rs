//! The episode's state machine: given the transcript so far, what happens next. It does no I/O.
//!
//! With a strategy, thoughts and calls alternate until it says to answer. Without one, or if it ends with nothing but
//! failures and refusals, the ranked pairs are called in turn until one replies in the form that was asked for.

use super::{
    failover::{self, Chance},
    transcript::{Action, Call, Exchange, Route, Thought, Transcript},
};
use crate::terms::Estimate;
use atlas_router_core::{Offer, Prompt};

pub enum NextStep {
    Think,
    /// Make these calls, all at once.
    Call(Vec<Call>),
    /// With `None` if no pair replied.
    Finish(Option<Chosen>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Chosen {
    /// The exchange whose reply is the answer.
    pub exchange: usize,
    /// The chance that it is right. `None` where there is no basis for one.
    pub confidence: Option<f64>,
}

impl Chosen {
    /// A pair that nothing is known of has a `chance` of 0.
    fn new(exchange: usize, chance: f64) -> Self {
        Self { exchange, confidence: (chance > 0.0).then_some(chance) }
    }
}

pub struct Episode<'a> {
    pub transcript: Transcript<'a>,
    pub offers: &'a [Offer],
    /// The pairs that may serve, best first.
    pub ranked: &'a [Estimate],
    /// No call starts whose expected cost would take the episode past this.
    pub max_cost_usd: Option<f64>,
    /// A strategy starts no call that is expected to end later than this.
    pub max_latency_ms: Option<f64>,
    pub has_strategy: bool,
    /// Whoever makes the calls can make no more, as at a deadline.
    pub is_halted: bool,
}

impl<'a> Episode<'a> {
    pub fn new(prompt: &'a Prompt, offers: &'a [Offer], ranked: &'a [Estimate]) -> Self {
        let transcript = Transcript {
            prompt,
            exchanges: Vec::new(),
            workings: Vec::new(),
            thought: None,
            rounds: 0,
            waited_ms: 0.0,
        };
        Self {
            transcript,
            offers,
            ranked,
            max_cost_usd: None,
            max_latency_ms: None,
            has_strategy: false,
            is_halted: false,
        }
    }

    pub fn next(&self) -> NextStep {
        if let Some(chosen) = self.final_reply() {
            return NextStep::Finish(Some(chosen));
        }
        if self.has_strategy {
            let Some(thought) = &self.transcript.thought else { return NextStep::Think };
            if matches!(thought.action, Action::GiveUp) {
                return NextStep::Finish(None);
            }
            let calls = self.calls_for(&thought.action);
            if !calls.is_empty() {
                return NextStep::Call(calls);
            }
            if let Some(chosen) = self.choose(thought, |exchange| exchange.result.is_usable()) {
                return NextStep::Finish(Some(chosen));
            }
        }
        if let Some(estimate) = self.next_ranked() {
            return NextStep::Call(vec![self.call(Route::whole(estimate), true)]);
        }
        // A reply that declines, or is malformed, is better than an error.
        let thought = self.transcript.thought.as_ref();
        let weighed = thought.and_then(|thought| self.choose(thought, |exchange| exchange.result.reply.is_ok()));
        NextStep::Finish(
            weighed
                .filter(|chosen| !self.transcript.exchanges[chosen.exchange].call.is_final)
                .or_else(|| self.least_bad()),
        )
    }

    pub fn record_thought(&mut self, thought: Thought) {
        if let Action::Compose(reply) = &thought.action
            && let Some(mut turn) = self.transcript.workings.pop()
        {
            turn.call.is_final = true;
            turn.result.reply = Ok(reply.clone());
            self.transcript.exchanges.push(turn);
        }
        self.transcript.thought = Some(thought);
    }

    /// Calls that were made at once.
    pub fn record_round(&mut self, round: Vec<Exchange>) {
        if round.iter().any(|exchange| !exchange.call.is_final) {
            self.transcript.thought = None;
        }
        self.transcript.rounds += 1;
        self.transcript.waited_ms += round.iter().filter_map(|exchange| exchange.result.latency_ms).fold(0.0, f64::max);
        let Transcript { exchanges, workings, .. } = &mut self.transcript;
        for exchange in round {
            if exchange.call.is_whole() { exchanges.push(exchange) } else { workings.push(exchange) }
        }
    }

    /// Whether the planner may write a turn now. After a tool has written, it may even be late, since no other can answer.
    pub fn may_consult(&self, estimate: &Estimate) -> bool {
        let is_late = estimate.would_overrun(self.transcript.waited_ms, self.slowest_call_ms(), self.max_latency_ms);
        (!is_late || self.transcript.is_irreversible()) && self.has_room_for(estimate.cost)
    }

    /// The best guess at a latency that has not been measured.
    pub fn slowest_call_ms(&self) -> f64 {
        self.transcript.all_calls().filter_map(|exchange| exchange.result.latency_ms).fold(0.0, f64::max)
    }

    pub fn has_room_for(&self, cost_usd: f64) -> bool {
        !self.is_halted && self.max_cost_usd.is_none_or(|most| self.transcript.spent_usd() + cost_usd <= most)
    }

    /// Whether a strategy may ask this pair now.
    pub fn may_route(&self, estimate: &Estimate) -> bool {
        self.may_route_beside(estimate, &[])
    }

    fn may_route_beside(&self, estimate: &Estimate, others: &[Call]) -> bool {
        // A sub-query that only read leaves its tool free for the next, which asks something else.
        let earlier = self.transcript.exchanges.iter().map(|exchange| &exchange.call);
        let may_write = |estimate: &Estimate| self.offers[estimate.pair].may_write;
        let would_write_twice =
            may_write(estimate) && earlier.chain(others).any(|call| may_write(&call.route.estimate));
        let committed_usd = others.iter().map(|call| call.route.estimate.cost).sum();
        let is_on_offer = self.ranked.iter().any(|ranked| ranked.pair == estimate.pair);
        // A pair of unknown latency is no match for one that is known, and is otherwise judged by the calls so far.
        let is_any_known = self.ranked.iter().any(|ranked| ranked.latency_ms.is_some());
        let unknown_ms = if is_any_known { f64::INFINITY } else { self.slowest_call_ms() };
        let is_late = estimate.would_overrun(self.transcript.waited_ms, unknown_ms, self.max_latency_ms);
        is_on_offer && !is_late && !would_write_twice && self.may_call(estimate, committed_usd, Chance::First)
    }

    fn may_call(&self, estimate: &Estimate, committed_usd: f64, chance: Chance) -> bool {
        let transcript = &self.transcript;
        !transcript.is_irreversible()
            && self.has_room_for(committed_usd + estimate.cost)
            && failover::permits(transcript, self.offers, estimate.pair, chance)
    }

    /// The routes that may be made. If there are none, the episode goes on as if the action were to answer.
    fn calls_for(&self, action: &Action) -> Vec<Call> {
        let (routes, is_final) = match action {
            Action::Route(routes) => (routes.as_slice(), false),
            Action::Commit(route) => (std::slice::from_ref(route), true),
            Action::Consult(route) if self.may_consult(&route.estimate) => {
                return vec![self.call(route.clone(), false)];
            }
            Action::Consult(_) | Action::Answer | Action::Compose(_) | Action::GiveUp => return Vec::new(),
        };
        let mut calls = Vec::new();
        for route in routes {
            if self.may_route_beside(&route.estimate, &calls) {
                calls.push(self.call(route.clone(), is_final));
            }
        }
        calls
    }

    fn next_ranked(&self) -> Option<Estimate> {
        let exchanges = &self.transcript.exchanges;
        let has_replied = |pair: usize| exchanges.iter().any(|done| done.pair() == pair && done.result.reply.is_ok());
        let first_with = |chance| {
            self.ranked.iter().find(|estimate| !has_replied(estimate.pair) && self.may_call(estimate, 0.0, chance))
        };
        first_with(Chance::First).or_else(|| first_with(Chance::Second)).copied()
    }

    fn call(&self, route: Route, is_final: bool) -> Call {
        Call { route, is_final, is_retry: failover::next_is_retry(&self.transcript) }
    }

    fn final_reply(&self) -> Option<Chosen> {
        let exchanges = &self.transcript.exchanges;
        let last = exchanges.last().filter(|last| last.call.is_final && last.result.reply.is_ok())?;
        let stands = last.result.streamed || !last.result.checks.is_malformed();
        stands.then(|| Chosen::new(exchanges.len() - 1, last.call.route.estimate.accuracy))
    }

    /// Of the replies that fail the fewest checks, the most accurate pair's.
    fn least_bad(&self) -> Option<Chosen> {
        let replies =
            self.transcript.exchanges.iter().enumerate().filter(|(_, exchange)| exchange.result.reply.is_ok());
        let failures = |exchange: &Exchange| exchange.result.checks.failed().count();
        let accuracy = |exchange: &Exchange| exchange.call.route.estimate.accuracy;
        let (at, best) =
            replies.min_by(|(_, a), (_, b)| failures(a).cmp(&failures(b)).then(accuracy(b).total_cmp(&accuracy(a))))?;
        Some(Chosen::new(at, accuracy(best)))
    }

    /// The strategy's favourite if it will do, or else the first that will.
    fn choose(&self, thought: &Thought, will_do: impl Fn(&Exchange) -> bool) -> Option<Chosen> {
        let exchanges = &self.transcript.exchanges;
        let favourite = thought.best.filter(|best| exchanges.get(*best).is_some_and(&will_do));
        let exchange = favourite.or_else(|| exchanges.iter().position(&will_do))?;
        Some(Chosen::new(exchange, thought.beliefs.get(exchange).copied().unwrap_or(0.0).into()))
    }
}
