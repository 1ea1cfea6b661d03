//! Reads one reply from a back end, within the model's timeouts.

use super::bill::{Bill, Payment};
use crate::{
    Meter,
    model::{Call, Model, ModelSpec},
};
use atlas_router_core::{Delta, Failure, FailureKind, FinishReason, Reply};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// Long enough for a busy server to read a long prompt.
const STREAM_FIRST_TOKEN_TIMEOUT: Duration = Duration::from_secs(60);

/// Tool calls are sent whole. Proxies and clients give up on a stream that is silent for half a minute.
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(5);

/// Takes a reply as it is written. While it waits, the upstream is not read.
#[async_trait::async_trait]
pub trait Sink: Sync {
    async fn send(&self, delta: Delta);

    /// Shows the reader that the reply is still under way.
    async fn keep_alive(&self) {}

    /// Whether its reader would see the words of this delta.
    fn shows(&self, _delta: &Delta) -> bool {
        true
    }
}

pub(super) async fn read_reply(
    model: &dyn Model,
    call: &Call<'_>,
    payment: Payment,
    meter: &mut Meter,
    sink: Option<&dyn Sink>,
) -> Result<Reply, Failure> {
    let mut clock = Clock::start(&payment.endpoint.spec, call.stream);
    let chunks = clock.wait(model.start(call)).await??;
    let mut bill = Bill::new(meter, call, payment, chunks);
    let mut reply = Reply::default();
    let mut finish_reason = None;
    let mut writing_call_since = None;
    loop {
        let chunk = match clock.wait(bill.next()).await.flatten() {
            Ok(Some(chunk)) => chunk,
            Err(failure) if finish_reason.is_none() => return Err(failure),
            // After the finish reason, only the token counts can be lost.
            _ => break,
        };
        match chunk.error {
            Some(failure) if finish_reason.is_none() => return Err(failure),
            Some(_) => break,
            None => {}
        }
        if !chunk.deltas.is_empty() || !chunk.tool_call_text.is_empty() {
            clock.first_token = None;
        }
        reply.tool_calls.extend(chunk.tool_calls);
        finish_reason = finish_reason.or(chunk.finish_reason);
        let paused = Instant::now();
        for delta in chunk.deltas {
            pass_on(delta, &mut reply, bill.meter, sink).await;
        }
        if let Some(sink) = sink.filter(|_| !chunk.tool_call_text.is_empty())
            && writing_call_since.get_or_insert(paused).elapsed() >= KEEP_ALIVE_AFTER
        {
            begin_stream(&reply, bill.meter, sink).await;
            sink.keep_alive().await;
            writing_call_since = Some(paused);
        }
        // A slow reader is not the model's fault.
        clock.started += paused.elapsed();
    }
    let finish_reason = finish_reason.filter(|reason| reason.label() != "error");
    reply.finish_reason =
        finish_reason.ok_or_else(|| FailureKind::Broken.because("the stream ended before the reply did"))?;
    // No other pair could take over from these.
    let stands_as_it_is = bill.meter.streamed || call.prompt.parameters.is_model_named;
    if stands_as_it_is { Ok(reply) } else { check_not_empty(reply, call) }
}

/// All is held back until there is something to read, since another pair can take over until something has been sent.
async fn pass_on(delta: Delta, reply: &mut Reply, meter: &mut Meter, sink: Option<&dyn Sink>) {
    let is_news = |sink: &&dyn Sink| meter.streamed || (sink.shows(&delta) && !delta.text().trim().is_empty());
    let Some(sink) = sink.filter(is_news) else { return reply.add(delta) };
    begin_stream(reply, meter, sink).await;
    reply.add(delta.clone());
    sink.send(delta).await;
}

/// Sends what has been held back, unless that has been done.
async fn begin_stream(reply: &Reply, meter: &mut Meter, sink: &dyn Sink) {
    if !std::mem::replace(&mut meter.streamed, true) {
        for delta in reply.deltas() {
            sink.send(delta).await;
        }
    }
}

fn check_not_empty(reply: Reply, call: &Call) -> Result<Reply, Failure> {
    if !reply.text.trim().is_empty() || !reply.tool_calls.is_empty() || !reply.refusal().is_empty() {
        return Ok(reply);
    }
    Err(match &reply.finish_reason {
        reason @ (FinishReason::Length | FinishReason::ContentFilter) => {
            let failure =
                FailureKind::NoAnswer.because(format!("the model stopped before any text ({})", reason.label()));
            Failure { parameter: (*reason == FinishReason::Length).then_some(Failure::OUTPUT_LIMIT), ..failure }
        }
        // The caller's own stop sequence can end a reply at once.
        _ if !call.prompt.parameters.stop.is_empty() => FailureKind::NoAnswer.because("the reply is empty"),
        _ => FailureKind::Broken.because("the reply is empty"),
    })
}

struct Clock {
    started: Instant,
    whole: Duration,
    /// Until the first token has come.
    first_token: Option<Duration>,
}

impl Clock {
    fn start(spec: &ModelSpec, is_stream: bool) -> Self {
        let first_token = spec.first_token_timeout.unwrap_or(STREAM_FIRST_TOKEN_TIMEOUT);
        Self { started: Instant::now(), whole: spec.timeout, first_token: is_stream.then_some(first_token) }
    }

    async fn wait<T>(&self, next: impl Future<Output = T>) -> Result<T, Failure> {
        let (limit, awaited) = match self.first_token {
            Some(limit) if limit < self.whole => (limit, "first token"),
            _ => (self.whole, "whole reply"),
        };
        let late = |_| FailureKind::Timeout.because(format!("no {awaited} within {limit:?}"));
        timeout_at(self.started + limit, next).await.map_err(late)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Caller, PoolSpec, Purpose, SoleCaller, endpoint::Group, model::Chunks, resources::Resources};
    use atlas_router_core::{Chunk, Prompt};
    use futures::StreamExt;
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    };

    /// Writes a piece of a tool call each second, for twelve.
    struct Slow;

    #[async_trait::async_trait]
    impl Model for Slow {
        async fn start(&self, _: &Call<'_>) -> Result<Chunks, Failure> {
            let piece = async |second| {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let finish_reason = (second == 12).then_some(FinishReason::ToolCalls);
                Ok(Chunk { tool_call_text: "x".into(), finish_reason, ..Chunk::default() })
            };
            Ok(futures::stream::iter(1..=12).then(piece).boxed())
        }
    }

    #[async_trait::async_trait]
    impl Sink for AtomicUsize {
        async fn send(&self, _: Delta) {}

        async fn keep_alive(&self) {
            self.fetch_add(1, Relaxed);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_is_kept_alive_while_a_tool_call_is_written() {
        let pool = "[models.m]\ninput_price = 1\noutput_price = 1\nbase_url = 'http://h'";
        let pool = PoolSpec::parse(pool, "pool.toml".as_ref()).unwrap();
        let endpoint = Group::new("m", &pool.models["m"], &Arc::new(Resources::new(None)), None).endpoints.remove(0);
        let prompt = Prompt::from_query("Hi");
        let caller: Arc<dyn Caller> = Arc::new(SoleCaller::default());
        let call = Call { stream: true, ..endpoint.call(&prompt, caller.as_ref()) };
        let payment = endpoint.payment(&caller, Purpose::Run);
        let signs = AtomicUsize::new(0);
        read_reply(&Slow, &call, payment, &mut Meter::default(), Some(&signs)).await.unwrap();
        assert_eq!(signs.into_inner(), 2);
    }
}
