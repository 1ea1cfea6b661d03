//! Reads one reply from a back end, within the model's timeouts.

use super::{
    bill::{Bill, Payment},
    clock::Clock,
};
use crate::{
    Meter,
    model::{Call, Model},
};
use atlas_router_core::{Delta, Failure, FailureKind, FinishReason, Reply, Usage};
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

/// A model that has been at work for this long, on a thought or a tool call that is not yet to be seen, has the request
/// for good. Its reader can then be told that it is answering, before proxies and clients give up on a silent stream.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// Takes a reply as it is written. While it waits, the upstream is not read.
#[async_trait::async_trait]
pub trait Sink: Sync {
    async fn send(&self, delta: Delta);

    /// The reply is under way, though there may be nothing to send yet.
    async fn begin(&self) {}

    /// The upstream has counted the prompt.
    fn note_input(&self, _usage: Usage) {}

    fn note_sign_of_life(&self) {}

    /// Whether its reader would see the words of this delta.
    fn shows(&self, _delta: &Delta) -> bool {
        true
    }
}

/// For a stream whose reader gets the reply in another form, once it is whole. It is timed as any other stream.
pub(super) struct Muted<'a>(pub &'a dyn Sink);

#[async_trait::async_trait]
impl Sink for Muted<'_> {
    async fn send(&self, _: Delta) {}

    fn note_sign_of_life(&self) {
        self.0.note_sign_of_life();
    }

    fn shows(&self, _: &Delta) -> bool {
        false
    }
}

pub(super) async fn read_reply(
    model: &dyn Model,
    call: &Call<'_>,
    payment: Payment,
    meter: &mut Meter,
    sink: Option<&dyn Sink>,
) -> Result<Reply, Failure> {
    let spec = &payment.endpoint.spec;
    let mut clock = match sink {
        Some(_) => Clock::for_stream(spec, spec.rules.asks_for_thought(call.prompt)),
        None => Clock::for_whole(spec),
    };
    let chunks = clock.wait(model.start(call)).await??;
    let mut reply = read_chunks(&mut Bill::new(meter, call, payment, chunks), &mut clock, sink).await?;
    reply.usage = meter.last_call.take();
    // No other pair could take over from these.
    let stands_as_it_is = meter.streamed || call.prompt.parameters.is_model_named;
    if stands_as_it_is { Ok(reply) } else { check_not_empty(reply, call) }
}

async fn read_chunks(bill: &mut Bill<'_>, clock: &mut Clock, sink: Option<&dyn Sink>) -> Result<Reply, Failure> {
    let mut reply = Reply::default();
    let mut finish_reason = None;
    let hold_until = Instant::now() + LONGEST_HOLD;
    // A reader that waits for the answer alone loses nothing by a longer hold, and may gain another pair's.
    let follows_progress = sink.is_some_and(|sink| sink.shows(&Delta::Reasoning(String::new())));
    let mut is_at_work = false;
    loop {
        let is_holding = follows_progress && is_at_work && !bill.meter.streamed;
        let next = tokio::select! {
            biased;
            () = sleep_until(hold_until), if is_holding => {
                begin_stream(&reply, bill.meter, sink).await;
                continue;
            }
            next = clock.wait(bill.next()) => next.flatten(),
        };
        let chunk = match next {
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
            clock.note_token();
            is_at_work = true;
        }
        if let Some(sink) = sink.filter(|_| chunk.usage.is_some() && !bill.meter.streamed)
            && let Some(usage) = bill.reported_input()
        {
            sink.note_input(usage);
        }
        reply.tool_calls.extend(chunk.tool_calls);
        finish_reason = finish_reason.or(chunk.finish_reason);
        for delta in chunk.deltas {
            pass_on(delta, &mut reply, bill.meter, sink).await;
        }
        // This comes last, since a slow reader is not the model's silence. Nor may pings keep a finished reply waiting.
        if finish_reason.is_none() || !chunk.is_heartbeat {
            clock.note_sign_of_life();
            bill.deadline = clock.deadline();
            sink.inspect(|sink| sink.note_sign_of_life());
        }
    }
    reply.finish_reason =
        finish_reason.ok_or_else(|| FailureKind::Broken.because("the stream ended before the reply did"))?;
    match reply.finish_reason.interruption() {
        Some(word) => Err(FailureKind::Broken.because(format!("the stream ended before the reply did ({word})"))),
        None => Ok(reply),
    }
}

/// All is held back until there is something to read, since another pair can take over until something has been sent.
async fn pass_on(delta: Delta, reply: &mut Reply, meter: &mut Meter, sink: Option<&dyn Sink>) {
    let is_news = |sink: &&dyn Sink| meter.streamed || (sink.shows(&delta) && !delta.text().trim().is_empty());
    let Some(sink) = sink.filter(is_news) else { return reply.add(delta) };
    begin_stream(reply, meter, Some(sink)).await;
    reply.add(delta.clone());
    sink.send(delta).await;
}

/// Sends what has been held back, unless that has been done.
async fn begin_stream(reply: &Reply, meter: &mut Meter, sink: Option<&dyn Sink>) {
    if let Some(sink) = sink.filter(|_| !std::mem::replace(&mut meter.streamed, true)) {
        sink.begin().await;
        for delta in reply.deltas() {
            sink.send(delta).await;
        }
    }
}

fn check_not_empty(reply: Reply, call: &Call) -> Result<Reply, Failure> {
    let has_words = !reply.text.trim().is_empty() || !reply.refusal().is_empty();
    if has_words || !reply.tool_calls.is_empty() || reply.has_compaction() {
        return Ok(reply);
    }
    Err(match &reply.finish_reason {
        reason @ (FinishReason::Length | FinishReason::FullWindow | FinishReason::ContentFilter) => {
            let failure =
                FailureKind::NoAnswer.because(format!("the model stopped before any text ({})", reason.label()));
            Failure { parameter: (*reason == FinishReason::Length).then_some(Failure::OUTPUT_LIMIT), ..failure }
        }
        // The caller's own stop sequence can end a reply at once.
        _ if !call.prompt.parameters.stop.is_empty() => FailureKind::NoAnswer.because("the reply is empty"),
        _ => FailureKind::Broken.because("the reply is empty"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Caller, PoolSpec, Purpose, SoleCaller, endpoint::Group, model::Chunks, resources::Resources};
    use atlas_router_core::{Chunk, Prompt};
    use futures::StreamExt;
    use std::sync::{Arc, OnceLock};

    /// Sends `count` chunks, with a pause before each. They are pings, or else pieces of a tool call.
    struct Slow {
        pause_seconds: u64,
        count: u64,
        only_pings: bool,
    }

    #[async_trait::async_trait]
    impl Model for Slow {
        async fn start(&self, _: &Call<'_>) -> Result<Chunks, Failure> {
            let Self { pause_seconds, count, only_pings } = *self;
            let piece = move |number| async move {
                tokio::time::sleep(Duration::from_secs(pause_seconds)).await;
                let tool_call_text = if only_pings { String::new() } else { "x".into() };
                let mut chunk = Chunk { tool_call_text, ..Chunk::default() };
                if number == count {
                    chunk.write(Delta::Text, "Done.".into());
                    chunk.finish_reason = Some(FinishReason::Stop);
                }
                Ok(chunk)
            };
            Ok(futures::stream::iter(1..=count).then(piece).boxed())
        }
    }

    /// Notes when the reply began.
    #[async_trait::async_trait]
    impl Sink for OnceLock<Instant> {
        async fn send(&self, _: Delta) {}

        async fn begin(&self) {
            self.set(Instant::now()).unwrap();
        }
    }

    async fn read(keys: &str, model: Slow, sink: Option<&dyn Sink>) -> Result<String, String> {
        let pool = format!("[models.m]\ninput_price = 0\noutput_price = 0\nbase_url = 'http://h'\n{keys}");
        let pool = PoolSpec::parse(&pool, "pool.toml".as_ref()).unwrap();
        let endpoint = Group::new("m", &pool.models["m"], &Arc::new(Resources::new(None)), None).endpoints.remove(0);
        let prompt = Prompt::from_query("Hi");
        let caller: Arc<dyn Caller> = Arc::new(SoleCaller::default());
        let call = Call { stream: true, ..endpoint.call(&prompt, caller.as_ref()) };
        let reply =
            read_reply(&model, &call, endpoint.payment(&caller, Purpose::Run), &mut Meter::default(), sink).await;
        reply.map(|reply| reply.text).map_err(|failure| failure.reason)
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_is_limited_by_its_silences_and_a_whole_reply_by_its_total() {
        let thinks = "params = { reasoning_effort = 'high' }";
        for (keys, pause_seconds, count, only_pings, expected) in [
            ("", 30, 100, true, Ok("Done.")),
            ("", 30, 1000, true, Err("no whole reply within 7200s")),
            ("", 90, 2, true, Err("no first token within 60s")),
            (thinks, 290, 5, true, Ok("Done.")),
            (thinks, 310, 5, false, Err("no sign of life within 300s")),
            ("first_token_timeout_seconds = 100", 30, 100, true, Err("no first token within 100s")),
        ] {
            let text = read(keys, Slow { pause_seconds, count, only_pings }, Some(&OnceLock::new())).await;
            assert_eq!(text.as_deref().map_err(String::as_str), expected, "{keys}, {pause_seconds}, {count}");
        }
        let whole = read("", Slow { pause_seconds: 7, count: 100, only_pings: false }, None).await;
        assert_eq!(whole.unwrap_err(), "no whole reply within 300s");
    }

    #[tokio::test(start_paused = true)]
    async fn a_model_that_is_at_work_is_announced_and_one_that_only_pings_can_still_be_replaced() {
        for (only_pings, expected_seconds) in [(false, 10), (true, 30)] {
            let (started, began) = (Instant::now(), OnceLock::new());
            read("", Slow { pause_seconds: 3, count: 10, only_pings }, Some(&began)).await.unwrap();
            assert_eq!((*began.get().unwrap() - started).as_secs(), expected_seconds);
        }
    }
}
