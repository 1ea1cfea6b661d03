//! One request's calls to the pool. Its bill is settled when it is dropped, so a cancelled request pays too.

use super::{Event, Request, Routed, Routing, Service, Step, failover::Failures, metrics, route::Events};
use crate::{
    refusal::{Cause, Refusal, Result},
    tenant::{Spend, Tenant},
};
use atlas_router_core::{Failure, FailureKind, Prompt, answer::Answer};
use atlas_router_policy::{Action, Calls, Chosen, Episode, Estimate, Observation, Thought};
use atlas_router_pool::{Meter, Reply, TextSink};
use std::{
    mem::take,
    sync::atomic::{AtomicBool, Ordering},
};
use tokio::time::Instant;

pub(super) struct Live<'a> {
    service: &'a Service,
    tenant: &'a Tenant,
    request: &'a Request,
    routing: Routing,
    ranked: &'a [Estimate],
    events: Option<&'a Events>,
    sharing: bool,
    /// Of the call under way, which is to `heading.pair`.
    meter: Meter,
    step_started: Instant,
    steps: Vec<Step>,
    /// For each call, its pair and its reply.
    replies: Vec<(usize, Option<Reply>)>,
    failures: Failures,
    streamed: bool,
    /// What stands in the way of an answer.
    cause: Option<Cause>,
}

impl<'a> Live<'a> {
    pub fn new(
        service: &'a Service,
        tenant: &'a Tenant,
        request: &'a Request,
        routing: Routing,
        ranked: &'a [Estimate],
        events: Option<&'a Events>,
        sharing: bool,
    ) -> Self {
        let (meter, steps, replies, failures, streamed) = Default::default();
        let (step_started, cause) = (Instant::now(), Some(Cause::Cancelled));
        Self {
            service,
            tenant,
            request,
            routing,
            ranked,
            events,
            sharing,
            meter,
            step_started,
            steps,
            replies,
            failures,
            streamed,
            cause,
        }
    }

    pub async fn finish(mut self, chosen: Option<Chosen>) -> Result<Routed> {
        let routed = self.conclude(chosen).await.map_err(|refusal| Refusal { cost_usd: self.spent(), ..refusal });
        self.cause = routed.as_ref().err().map(|refusal| refusal.cause);
        routed
    }

    async fn conclude(&mut self, chosen: Option<Chosen>) -> Result<Routed> {
        let answer = chosen.and_then(|chosen| Some((chosen, self.replies[chosen.call].1.take()?)));
        let Some((Chosen { call, confidence }, reply)) = answer else {
            return Err(self.failures.verdict(&self.routing.deployment, self.ranked));
        };
        self.routing.pair = self.replies[call].0;
        if self.events.is_some() && !self.streamed && !reply.text.is_empty() {
            self.emit(Event::Answering(self.routing.clone())).await?;
            self.emit(Event::Text(reply.text.clone())).await?;
        }
        Ok(Routed {
            routing: self.routing.clone(),
            reply,
            confidence,
            cost_usd: self.spent(),
            steps: self.steps.clone(),
        })
    }

    fn spent(&self) -> f64 {
        self.steps.iter().fold(0.0, |sum, step| sum + step.cost_usd)
    }

    /// Gives up on `work` at the deadline, or when the replica stops.
    async fn in_time<T>(service: &Service, request: &Request, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = tokio::time::sleep_until(service.deadline(request)) => Err(Cause::Expired.because("the deadline passed")),
            () = service.halted.cancelled() => Err(Cause::Unavailable.because("this replica is shutting down")),
        }
    }

    async fn emit(&self, event: Event) -> Result<()> {
        let Some(events) = self.events else { return Ok(()) };
        Self::in_time(self.service, self.request, events.send(Ok(event))).await.map(drop)
    }

    async fn record(&mut self, step: Step) {
        let step = Step { latency: self.step_started.elapsed(), ..step };
        let copy = self.events.map(|_| step.clone());
        self.steps.push(step);
        if let Some(step) = copy
            && let Err(refusal) = self.emit(Event::Step(step)).await
        {
            self.failures.stop(refusal);
        }
        self.step_started = Instant::now();
    }

    /// The step for what the meter holds, which it takes.
    fn metered(&mut self) -> Step {
        let Meter { usage, tool_calls, .. } = take(&mut self.meter);
        let offer = &self.routing.deployment.engine.profile.pairs[self.routing.pair];
        Step {
            pair: Some(offer.pair.clone()),
            usage,
            cost_usd: offer.prices.cost(usage),
            tool_calls,
            ..Step::default()
        }
    }

    async fn attempt(&mut self, input: Option<String>, is_last: bool) -> std::result::Result<Reply, Failure> {
        let (deployment, pair) = (&self.routing.deployment, self.routing.pair);
        let slot = deployment.runners[pair].slots.take(&self.tenant.name, self.sharing);
        let _slot =
            slot.ok_or_else(|| FailureKind::Busy.because("not called, since it is at its concurrency limit"))?;
        if self.failures.next_is_retry() && !self.service.retries.withdraw() {
            self.failures.stop(Cause::Unavailable.because("the retry budget is spent"));
            return Err(FailureKind::Busy.because("not called, since the retry budget is spent"));
        }
        let own = &self.request.prompt;
        let rewritten = input.map(|input| Prompt { parameters: own.parameters.clone(), ..Prompt::from_query(input) });
        let relay =
            self.events.filter(|_| is_last).map(|events| Relay { events, routing: &self.routing, begun: false.into() });
        let sink = relay.as_ref().map(|relay| relay as &dyn TextSink);
        let run = deployment.pool.run(deployment.pair(pair), rewritten.as_ref().unwrap_or(own), &mut self.meter, sink);
        Self::in_time(self.service, self.request, run).await.unwrap_or_else(|refusal| {
            self.failures.stop(refusal);
            Err(FailureKind::Timeout.because("ended before it answered"))
        })
    }
}

impl Calls for Live<'_> {
    fn may_call(&self, pair: usize, cost: f64, again: bool) -> bool {
        self.failures.permit(self.routing.deployment.pair(pair), again)
            && self.request.max_cost_usd.is_none_or(|most| self.spent() + cost <= most)
    }

    async fn call(&mut self, estimate: Estimate, input: Option<String>, is_last: bool) -> bool {
        self.routing.pair = estimate.pair;
        let result = self.attempt(input, is_last).await;
        self.streamed |= self.meter.streamed;
        if self.meter.wrote {
            self.failures.stop(Cause::Aborted.because("a tool may have changed something, so no other pair was tried"));
        } else if self.streamed {
            self.failures.stop(Cause::Unavailable.because("the answer broke off"));
        }
        let failure = result.as_ref().err().cloned();
        failure.iter().for_each(|failure| self.failures.add(self.routing.pair(), failure));
        let (step, replied) = (Step { failure, belief: estimate.accuracy, ..self.metered() }, result.is_ok());
        self.replies.push((estimate.pair, result.ok()));
        self.record(step).await;
        replied
    }

    fn observation(&self) -> Observation {
        let (Some((_, reply)), Some(step)) = (self.replies.last(), self.steps.last()) else {
            return Observation::Failed;
        };
        let answer = match (reply, &step.failure) {
            (Some(reply), _) => Answer::in_reply(&reply.text),
            (None, Some(Failure { kind: FailureKind::NoAnswer, .. })) => Answer::Missing,
            _ => return Observation::Failed,
        };
        Observation::Reply { answer, output_tokens: step.usage.output_tokens }
    }

    async fn thought(&mut self, episode: &Episode, thought: &Thought) {
        let name = |pair: usize| self.routing.deployment.pair(pair);
        let weighed = self.replies.iter().zip(&thought.beliefs);
        let mut note: String =
            weighed.map(|((pair, _), belief)| format!("{} {:.0}%, ", name(*pair), 100.0 * belief)).collect();
        match thought.action {
            Action::Route { candidate, .. } => note += &format!("ask {}", name(episode.candidates()[candidate].pair)),
            Action::Answer => note += "answer",
        }
        let pair = thought.best.map(|best| name(self.replies[best].0).clone());
        let belief = thought.best.map_or(0.0, |best| thought.beliefs[best].into());
        self.record(Step { thought: Some(note), pair, belief, ..Step::default() }).await;
    }
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        if self.meter.usage != Default::default() {
            let cut_short = self.metered();
            self.steps.push(cut_short);
        }
        let estimated_usd = self.steps.iter().filter(|step| step.usage.estimated).map(|step| step.cost_usd).sum();
        let floor_usd = self.ranked.iter().map(|estimate| estimate.cost).fold(f64::MAX, f64::min);
        self.tenant.account.charge(Spend { usd: self.spent(), estimated_usd, floor_usd });
        let best = self.ranked.iter().max_by(|a, b| a.accuracy.total_cmp(&b.accuracy)).map_or(0.0, |best| best.cost);
        metrics::routed(self.tenant, &self.routing, &self.steps, self.cause, best, self.request.arrived.elapsed());
    }
}

/// Passes an upstream's text on to the caller as it comes.
struct Relay<'a> {
    events: &'a Events,
    routing: &'a Routing,
    begun: AtomicBool,
}

#[async_trait::async_trait]
impl TextSink for Relay<'_> {
    async fn text(&self, text: &str) {
        // A send fails only once the reader has gone, which cancels the request.
        if !self.begun.swap(true, Ordering::Relaxed) {
            self.events.send(Ok(Event::Answering(self.routing.clone()))).await.ok();
        }
        self.events.send(Ok(Event::Text(text.to_owned()))).await.ok();
    }
}
