//! An episode's calls, made live to the pool. Each has its own meter, and ends as a step in the request's ledger.

use super::{
    deadline::Deadline,
    ledger::Ledger,
    relay::{AnswerRelay, Relay},
    request::Request,
    response::{Event, Events, Routing, Step},
    thought::as_step,
};
use crate::refusal::{Cause, Refusal, Result};
use atlas_router_core::{Checks, Failure, FailureKind, Message, Pair, Prompt, Reply, answer::Answer};
use atlas_router_dialect::check_reply;
use atlas_router_policy::episode::{Call, CallResult, Environment, Input, Route, Thought, Transcript};
use atlas_router_pool::{Caller, Meter, Sink, StandIn};
use parking_lot::Mutex;
use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) struct LiveCalls<'a> {
    ledger: &'a Ledger<'a>,
    request: &'a Request,
    events: Option<&'a Events>,
    deadline: Deadline,
    replica_halted: &'a CancellationToken,
    /// Why no more calls may be made.
    halt: OnceLock<Refusal>,
    /// A thought has taken the time since then.
    last_step_ended: Mutex<Instant>,
    /// Answers some of the calls in the place of their pair's model.
    pub substitute: Option<&'a dyn Substitute>,
}

pub(super) trait Substitute: Sync {
    fn for_call(&self, call: &Call) -> Option<&dyn StandIn>;
}

impl<'a> LiveCalls<'a> {
    pub fn new(
        ledger: &'a Ledger<'a>,
        request: &'a Request,
        events: Option<&'a Events>,
        deadline: Deadline,
        replica_halted: &'a CancellationToken,
    ) -> Self {
        let last_step_ended = Mutex::new(Instant::now());
        Self {
            ledger,
            request,
            events,
            deadline,
            replica_halted,
            halt: OnceLock::new(),
            last_step_ended,
            substitute: None,
        }
    }

    pub fn halt_reason(&self) -> Option<Refusal> {
        self.halt.get().cloned()
    }

    /// Sends an answer that was not passed on as it came, if the request is a stream.
    pub async fn send_whole(&self, routing: &Routing, reply: &Reply) -> Result<()> {
        let Some(events) = self.events else { return Ok(()) };
        let relay = Relay::new(events, routing.clone(), self.request.options.stream_reasoning, &self.deadline);
        for delta in reply.deltas() {
            self.in_time(relay.send(delta)).await?;
        }
        Ok(())
    }

    /// Gives up on `work`, and on the episode, at the deadline or when the replica stops.
    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let refusal = tokio::select! {
            biased;
            done = work => return Ok(done),
            () = self.deadline.passed() => Cause::Expired.because("the deadline passed"),
            () = self.replica_halted.cancelled() => Cause::Unavailable.because("this replica is shutting down"),
        };
        self.halt.set(refusal.clone()).ok();
        Err(refusal)
    }

    async fn attempt(&self, call: &Call, meter: &mut Meter) -> std::result::Result<Reply, Failure> {
        let tenant = self.ledger.tenant();
        if call.is_retry && !tenant.account.retries.try_withdraw() {
            self.halt.set(Cause::Unavailable.because("the retry budget is spent")).ok();
            return Err(FailureKind::Busy.because("not called, since the retry budget is spent"));
        }
        let routing = &self.ledger.routing;
        let pair = call.route.estimate.pair;
        let is_turn = matches!(call.route.input, Input::Turn(_));
        let relay = self.events.filter(|_| call.is_final || is_turn).map(|events| {
            let announcement = routing.answered_by(pair, &self.request.prompt, &self.ledger.steps());
            Relay::new(events, announcement, self.request.options.stream_reasoning, &self.deadline)
        });
        let answer_relay = relay.as_ref().filter(|_| is_turn).map(AnswerRelay::new);
        let sink = answer_relay.as_ref().map(|relay| relay as &dyn Sink).or(relay.as_ref().map(|relay| relay as _));
        let caller: Arc<dyn Caller> = self.ledger.payer.clone();
        let prompt = self.prompt_for(&call.route);
        let (pool, pair) = (&routing.deployment.pool, routing.deployment.pair(pair));
        let reply = match self.substitute.and_then(|substitute| substitute.for_call(call)) {
            Some(stand_in) => self.in_time(pool.run_with(stand_in, pair, &prompt, &caller, meter)).await,
            None => self.in_time(pool.run(pair, &prompt, &caller, meter, sink)).await,
        };
        if is_turn {
            meter.streamed = relay.as_ref().is_some_and(Relay::has_begun);
        }
        reply.unwrap_or_else(|_| Err(FailureKind::Timeout.because("ended before it answered")))
    }

    /// The pool gives marked reasoning to its author alone. Any other goes only to a model that is likely to be that.
    fn prompt_for<'b>(&'b self, route: &'b Route) -> Cow<'b, Prompt> {
        let prompt = match &route.input {
            Input::Whole => &self.request.prompt,
            Input::SubQuery(prompt) | Input::Turn(prompt) => return Cow::Borrowed(prompt),
        };
        let decision = self.ledger.decision;
        let is_likely_author =
            decision.ranked[0].pair == route.estimate.pair && (decision.keeps_loop || decision.path.is_unrouted());
        // A turn that is last is one that its model is to go on with, as after Anthropic's `pause_turn`.
        let is_unfinished = |turn: &Message| {
            !turn.tool_calls.is_empty() || prompt.messages.last().is_some_and(|last| std::ptr::eq(last, turn))
        };
        prompt.keeping_reasoning(|turn| turn.author().is_some() || (is_likely_author && is_unfinished(turn)))
    }

    /// What a reply comes to, and its checks. One that will not be weighed needs only those that may rule it out.
    async fn assess(&self, call: &Call, reply: &Reply) -> (Answer, Checks) {
        if !call.is_whole() {
            return (Answer::Open, Checks::default());
        }
        let prompt = &self.request.prompt;
        let checks = check_reply(reply, &prompt.parameters);
        if call.is_final {
            return (Answer::Open, checks);
        }
        let question = prompt.last_user_text();
        let answer = Answer::of_checked_reply(reply, checks, &question);
        let Some(checker) = self.ledger.routing.deployment.pool.example_checker() else { return (answer, checks) };
        match self.in_time(checker.run_examples(&question, &reply.text, self.ledger.tenant().as_ref())).await {
            Ok(Ok(of_python)) => return (answer, checks.or(of_python)),
            Ok(Err(failure)) => tracing::warn!("a reply was not run on its query's examples: {failure}"),
            // The episode is halted, and goes by what it has.
            Err(_) => {}
        }
        (answer, checks)
    }

    async fn announce(&self, step: Step) {
        if let Some(events) = self.events {
            // A reader that has stalled has halted the episode by now, which is all that there is to do about it.
            self.in_time(events.send(Ok(Event::Step(step)))).await.ok();
        }
        *self.last_step_ended.lock() = Instant::now();
    }
}

#[async_trait::async_trait]
impl Environment for LiveCalls<'_> {
    async fn call(&self, call: &Call) -> CallResult {
        let mut entry = Entry {
            ledger: self.ledger,
            call,
            started: Instant::now(),
            meter: Meter::new(self.ledger.trace.is_some()),
            failure: None,
            checks: Checks::default(),
        };
        let reply = self.attempt(call, &mut entry.meter).await;
        entry.failure = reply.as_ref().err().cloned();
        let mut answer = Answer::Missing;
        if let Ok(reply) = &reply {
            (answer, entry.checks) = self.assess(call, reply).await;
        }
        let steps: Vec<Step> = entry.steps().collect();
        let checks = entry.checks;
        let usage = entry.meter.usage_of_run();
        let latency_ms = Some(entry.started.elapsed().as_secs_f64() * 1e3);
        let Meter { wrote, streamed, agreement, .. } = entry.meter;
        drop(entry);
        let cost_usd = steps.iter().map(|step| step.cost_usd).sum();
        for step in steps {
            self.announce(step).await;
        }
        CallResult { reply, answer, checks, usage, cost_usd, latency_ms, wrote, streamed, agreement }
    }

    async fn show(&self, transcript: &Transcript<'_>, thought: &Thought) {
        let Some(step) = as_step(thought, transcript, &self.ledger.routing.deployment) else { return };
        let step = Step { latency: self.last_step_ended.lock().elapsed(), ..step };
        self.ledger.add(step.clone());
        self.announce(step).await;
    }

    fn is_halted(&self) -> bool {
        // A call that starts after the deadline would be paid for, and never read.
        if self.deadline.has_passed() {
            self.halt.set(Cause::Expired.because("the deadline passed")).ok();
        }
        self.halt.get().is_some()
    }
}

/// One call, which enters itself in the ledger when it is dropped, whether it has ended or was cancelled.
struct Entry<'a> {
    ledger: &'a Ledger<'a>,
    call: &'a Call,
    started: Instant,
    meter: Meter,
    failure: Option<Failure>,
    checks: Checks,
}

impl Entry<'_> {
    /// The pair's step, after one for its tool's calls to another model if there were any.
    fn steps(&self) -> impl Iterator<Item = Step> {
        let helper = self.meter.helper.iter().map(|bill| Step {
            pair: Some(Pair::new(&bill.model, None)),
            usage: bill.usage,
            cost_usd: bill.usd,
            ..Step::default()
        });
        helper.chain([self.step()])
    }

    fn step(&self) -> Step {
        let deployment = &self.ledger.routing.deployment;
        let estimate = self.call.route.estimate;
        let pair = deployment.pair(estimate.pair);
        Step {
            thought: None,
            pair: Some(pair.clone()),
            usage: self.meter.usage,
            cost_usd: deployment.pool.cost(pair, &self.meter) - self.meter.helper_usd(),
            latency: self.started.elapsed(),
            failure: self.failure.clone(),
            checks: self.checks,
            belief: estimate.accuracy,
            tool_calls: self.meter.tool_calls,
            is_constrained: false,
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        for step in self.steps() {
            self.ledger.add(step);
        }
        if let Some((trace, activities)) = self.ledger.trace.zip(self.meter.activities.take()) {
            let pair = self.ledger.routing.deployment.pair(self.call.route.estimate.pair);
            activities.list.into_iter().for_each(|activity| trace.add(activity, pair));
        }
    }
}
