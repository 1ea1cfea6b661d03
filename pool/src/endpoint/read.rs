//! Reads one reply from a back end, within the model's timeouts.

use super::bill::Bill;
use crate::{
    Meter,
    model::{Call, Model, ModelSpec},
};
use atlas_router_core::{Failure, FailureKind, FinishReason, Reply};
use futures::StreamExt;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// Long enough for a busy server to read a long prompt.
const STREAM_FIRST_TOKEN_TIMEOUT: Duration = Duration::from_secs(60);

/// Takes an answer's text as it is written. While it waits, the upstream is not read.
#[async_trait::async_trait]
pub trait TextSink: Sync {
    async fn text(&self, text: &str);
}

pub(super) async fn read_reply(
    model: &dyn Model,
    name: &str,
    spec: &ModelSpec,
    call: &Call<'_>,
    meter: &mut Meter,
    sink: Option<&dyn TextSink>,
) -> Result<Reply, Failure> {
    let mut bill = Bill::new(meter, name, spec.abilities.context_window, call);
    let mut clock = Clock::start(spec, call.stream);
    let mut chunks = clock.wait(model.start(call)).await??;
    let mut reply = Reply::default();
    let mut finish_reason = None;
    let mut sent_bytes = 0;
    loop {
        let chunk = match clock.wait(chunks.next()).await.and_then(Option::transpose) {
            Ok(Some(chunk)) => chunk,
            Err(failure) if finish_reason.is_none() => return Err(failure),
            // After the finish reason, only the token counts can be lost.
            _ => break,
        };
        bill.add(&chunk);
        match chunk.error {
            Some(failure) if finish_reason.is_none() => return Err(failure),
            Some(_) => break,
            None => {}
        }
        if bill.written_tokens > 0 {
            clock.first_token = None;
        }
        // White space alone is held back, since another pair can take over until something has been sent.
        let has_news = if sent_bytes == 0 { !chunk.text.trim().is_empty() } else { !chunk.text.is_empty() };
        append(&mut reply.text, chunk.text);
        append(&mut reply.reasoning, chunk.reasoning);
        reply.tool_calls.extend(chunk.tool_calls);
        finish_reason = finish_reason.or(chunk.finish_reason);
        if let Some(sink) = sink.filter(|_| has_news) {
            bill.meter.streamed = true;
            let paused = Instant::now();
            sink.text(&reply.text[sent_bytes..]).await;
            // A slow reader is not the model's fault.
            clock.started += paused.elapsed();
            sent_bytes = reply.text.len();
        }
        if chunk.is_last {
            break;
        }
    }
    let finish_reason = finish_reason.filter(|reason| reason.label() != "error");
    reply.finish_reason =
        finish_reason.ok_or_else(|| FailureKind::Broken.because("the stream ended before the reply did"))?;
    check_not_empty(reply, call)
}

/// A reply that comes whole is not copied.
fn append(text: &mut String, more: String) {
    if text.is_empty() { *text = more } else { text.push_str(&more) }
}

fn check_not_empty(reply: Reply, call: &Call) -> Result<Reply, Failure> {
    if !reply.text.trim().is_empty() || !reply.tool_calls.is_empty() {
        return Ok(reply);
    }
    Err(match &reply.finish_reason {
        reason @ (FinishReason::Length | FinishReason::ContentFilter) => {
            FailureKind::NoAnswer.because(format!("the model stopped before any text ({})", reason.label()))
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
