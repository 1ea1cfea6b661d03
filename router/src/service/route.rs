//! Route from start to finish, whole or as a stream.

use super::{
    admission::Admission,
    calls::LiveCalls,
    choice::{Choice, Intent},
    kept::Sampled,
    ledger::{Answered, Ledger},
    replica::Service,
    request::Request,
    response::{Event, Events, Routed, Routing},
    saving::unrouted_usd,
    verdict::why_no_answer,
};
use crate::refusal::{Refusal, Result};
use atlas_router_core::answer::Answer;
use atlas_router_policy::episode::Exchange;
use std::{sync::Arc, time::Duration};
use tokio::sync::mpsc;

/// Past this many unread events, the upstream is made to wait.
const STREAM_BUFFER: usize = 16;
/// How long the end of a stream is kept for a reader that has stalled.
const LAST_EVENT_PATIENCE: Duration = Duration::from_secs(60);

impl Service {
    pub async fn route(&self, admission: Admission, mut request: Request) -> Result<Routed> {
        request.begin_trace("Route", &admission);
        self.run(&admission, &request, None).await
    }

    /// Ends with `Event::Done` or an error. Dropping the receiver cancels the request.
    pub fn stream(self: Arc<Self>, admission: Admission, mut request: Request) -> mpsc::Receiver<Result<Event>> {
        request.begin_trace("Route", &admission);
        let (events, receiver) = mpsc::channel(STREAM_BUFFER);
        // A task of its own keeps the deadline running while the reader stalls.
        tokio::spawn(async move {
            let end = tokio::select! {
                () = events.closed() => return,
                end = self.run(&admission, &request, Some(&events)) => end,
            };
            drop((admission, request));
            events.send_timeout(end.map(|routed| Event::Done(Box::new(routed))), LAST_EVENT_PATIENCE).await.ok();
        });
        receiver
    }

    async fn run(&self, admission: &Admission, request: &Request, events: Option<&Events>) -> Result<Routed> {
        let tenant = &admission.tenant;
        let counted = |refusal| admission.counted(request.traced(refusal));
        let deployment = self.current().map_err(counted)?;
        let intent = Intent::Route { is_streamed: events.is_some() };
        let prepared = self.prepare(admission, request, deployment, intent).await.map_err(counted)?;
        let choice = prepared.choose().map_err(counted)?;

        let ledger = Ledger::open(admission, &choice);
        let calls = LiveCalls::new(&ledger, request, events, request.deadline(admission), &self.halted);
        let answered = answer(&choice, &ledger, &calls).await;
        let (routed, sampled) = match answered {
            Ok(answered) => answered,
            Err(refusal) => {
                ledger.close(Err(refusal.cause));
                return Err(Refusal { cost_usd: ledger.spent_usd(), ..refusal });
            }
        };
        let unrouted_usd = unrouted_usd(tenant, &choice, &routed, sampled.usage);
        ledger.close(Ok(Answered { pair: routed.routing.pair, unrouted_usd }));
        if let Some(step) = &mut *ledger.payer.step.lock() {
            choice.note_answer(step, &tenant.name, &routed, tenant.keeps_queries());
        }
        if tenant.keeps_queries() {
            let finishes_task = request.belonging.is_agent && routed.reply.tool_calls.is_empty();
            let sampled = Sampled {
                steps: &routed.steps,
                answer: Answer::of_reply(&routed.reply, &request.prompt.last_user_text()),
                final_answer: finishes_task.then(|| routed.reply.text.clone()),
                probability: choice.probability_of(routed.routing.pair),
                ..sampled
            };
            self.kept.add(admission, &routed.routing, &choice, sampled);
        }
        Ok(routed)
    }
}

/// Also gives the usage and latency of the call that answered.
async fn answer(choice: &Choice<'_>, ledger: &Ledger<'_>, calls: &LiveCalls<'_>) -> Result<(Routed, Sampled<'static>)> {
    let Choice { request, deployment, .. } = choice;
    let (mut transcript, chosen) = choice.run(calls).await?;
    for exchange in transcript.exchanges.iter().filter(|done| done.call.is_whole() && done.result.reply.is_ok()) {
        request.was_read_by(deployment, exchange.pair(), ledger.tenant());
    }
    let Some(chosen) = chosen else {
        return Err(why_no_answer(&transcript, calls.halt_reason(), ledger));
    };
    let Exchange { call, result } = transcript.exchanges.swap_remove(chosen.exchange);
    let reply = result.reply.unwrap_or_default();
    if transcript.exchanges.iter().any(|other| other.result.reply.is_ok()) {
        // A tool loop goes on with the pair that read the conversation last.
        request.was_read_by(deployment, call.route.estimate.pair, ledger.tenant());
    }
    let steps = ledger.steps();
    let routing = Routing {
        checks: result.checks,
        usage: reply.usage.unwrap_or(result.usage),
        ..ledger.routing.answered_by(call.route.estimate.pair, &request.prompt, &steps)
    };
    if !result.streamed {
        calls.send_whole(&routing, &reply).await?;
    }
    let unsent = ledger.tenant().account.backlog.add(reply.bytes());
    let routed = Routed {
        routing,
        reply,
        confidence: chosen.confidence,
        is_composed: !call.is_whole(),
        cost_usd: ledger.spent_usd(),
        steps,
        unsent,
    };
    let sampled = Sampled {
        steps: &[],
        usage: result.usage,
        answer: Answer::Open,
        final_answer: None,
        latency_ms: result.latency_ms,
        probability: None,
    };
    Ok((routed, sampled))
}
