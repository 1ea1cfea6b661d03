//! One model behind its limits: health, concurrency, timeouts and metering, the same for every back end.

use crate::{
    Meter, ModelSpec, Reply,
    health::Health,
    model::{self, Call, Model},
};
use atlas_router_core::{Failure, FailureKind, Prompt, Usage, estimate_tokens};
use futures::StreamExt;
use std::time::Duration;
use tokio::{
    sync::{OnceCell, Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

const STREAM_FIRST_TOKEN_TIMEOUT: Duration = Duration::from_secs(60);
/// Far more than a model writes in one reply.
const MAX_TOOL_CALLS: usize = 1024;

/// Takes an answer's text as it is written. While it waits, the upstream is not read.
#[async_trait::async_trait]
pub trait TextSink: Sync {
    async fn text(&self, text: &str);
}

pub struct Endpoint {
    name: String,
    pub(crate) spec: ModelSpec,
    model: OnceCell<Box<dyn Model>>,
    health: Health,
    slots: Semaphore,
}

impl Endpoint {
    pub(crate) fn new(name: &str, spec: &ModelSpec) -> Self {
        let slots = Semaphore::new(spec.max_concurrency);
        Self { name: name.into(), spec: spec.clone(), model: OnceCell::new(), health: Health::new(), slots }
    }

    /// How long until this model takes calls again, if it is ejected or rate limited.
    pub fn cooling(&self) -> Option<Duration> {
        self.health.wait()
    }

    pub(crate) async fn load(&self) -> Result<&dyn Model, Failure> {
        let missing = || FailureKind::NotReady.because("the pool gives it no base_url or local to run it with");
        let backend = self.spec.backend.as_ref().ok_or_else(missing)?;
        Ok(self.model.get_or_try_init(|| model::load(backend)).await?.as_ref())
    }

    /// A slot for one run of a pair. It is held across the pair's turns, so that a run is not refused halfway.
    pub(crate) fn reserve(&self) -> Result<Slot<'_>, Failure> {
        let busy =
            |_| FailureKind::Busy.because(format!("at its limit of {} calls at once", self.spec.max_concurrency));
        Ok(Slot { endpoint: self, _permit: self.slots.try_acquire().map_err(busy)? })
    }
}

pub(crate) struct Slot<'a> {
    pub endpoint: &'a Endpoint,
    _permit: SemaphorePermit<'a>,
}

impl Slot<'_> {
    pub async fn complete(
        &self,
        prompt: &Prompt,
        preamble: usize,
        meter: &mut Meter,
        sink: Option<&dyn TextSink>,
    ) -> Result<Reply, Failure> {
        let Endpoint { name, spec, health, .. } = self.endpoint;
        let model = self.endpoint.load().await?;
        health.admit().map_err(|kind| kind.because("not called, since it is cooling down"))?;
        let call = Call { prompt, preamble, stream: sink.is_some() || spec.first_token_timeout.is_some() };
        let reply = read_reply(model, spec, &call, meter, sink).await;
        let failure = reply.as_ref().err().map(|failure| failure.kind);
        if let (Some(wait), Some(kind)) = (health.record(failure), failure) {
            tracing::warn!(model = name, cause = kind.label(), "no calls go to this model for {wait:.0?}");
        }
        reply
    }
}

async fn read_reply(
    model: &dyn Model,
    spec: &ModelSpec,
    call: &Call<'_>,
    meter: &mut Meter,
    sink: Option<&dyn TextSink>,
) -> Result<Reply, Failure> {
    let first_token = spec.first_token_timeout.unwrap_or(STREAM_FIRST_TOKEN_TIMEOUT);
    let mut clock =
        Clock { start: Instant::now(), whole: spec.timeout, first_token: call.stream.then_some(first_token) };
    let mut chunks = clock.wait(model.start(call)).await??;
    let (before, mut reported, mut written, mut sent) = (meter.usage, None, 0, 0);
    let input_tokens = call.prompt.estimated_tokens();
    let mut reply = Reply::default();
    loop {
        let chunk = match clock.wait(chunks.next()).await.and_then(Option::transpose) {
            Ok(Some(chunk)) => chunk,
            Err(failure) if reply.finish_reason.is_empty() => return Err(failure),
            // After the finish reason, only the token counts can be lost.
            _ => break,
        };
        written += estimate_tokens(&chunk.text) + estimate_tokens(&chunk.reasoning);
        written += chunk.tool_calls.iter().map(|call| estimate_tokens(&call["function"].to_string())).sum::<u64>();
        if written > 0 {
            clock.first_token = None;
        }
        reported = chunk.usage.or(reported);
        let estimate = Usage { input_tokens, output_tokens: written, cached_tokens: 0, estimated: true };
        meter.usage = before + reported.unwrap_or(estimate);
        reply.text.push_str(&chunk.text);
        chunk.tool_calls.into_iter().for_each(|call| reply.add_tool_call(call));
        if reply.tool_calls.len() > MAX_TOOL_CALLS {
            return Err(
                FailureKind::Broken.because(format!("the reply is over the limit of {MAX_TOOL_CALLS} tool calls"))
            );
        }
        if reply.finish_reason.is_empty() {
            reply.finish_reason = chunk.finish_reason.unwrap_or_default();
        }
        // White space alone is held back, since another pair can take over until something has been sent.
        if let Some(sink) = sink.filter(|_| !chunk.text.is_empty() && (sent > 0 || !chunk.text.trim().is_empty())) {
            meter.streamed = true;
            let paused = Instant::now();
            sink.text(&reply.text[sent..]).await;
            // A slow reader is not the model's fault.
            clock.start += paused.elapsed();
            sent = reply.text.len();
        }
        if chunk.last {
            break;
        }
    }
    let empty = reply.text.trim().is_empty() && reply.tool_calls.is_empty();
    match reply.finish_reason.as_str() {
        "" | "error" => Err(FailureKind::Broken.because("the stream ended before the reply did")),
        reason @ ("length" | "content_filter") if empty => {
            Err(FailureKind::NoAnswer.because(format!("the model stopped before any text ({reason})")))
        }
        // The caller's own stop sequence can end a reply at once, and that must not eject a model.
        _ if empty && !call.prompt.parameters.stop.is_empty() => {
            Err(FailureKind::NoAnswer.because("the reply is empty"))
        }
        _ if empty => Err(FailureKind::Broken.because("the reply is empty")),
        _ => Ok(reply),
    }
}

struct Clock {
    start: Instant,
    whole: Duration,
    /// Until the first token has come.
    first_token: Option<Duration>,
}

impl Clock {
    async fn wait<T>(&self, next: impl Future<Output = T>) -> Result<T, Failure> {
        let first_token = self.first_token.filter(|limit| *limit < self.whole);
        let (limit, awaited) = first_token.map_or((self.whole, "whole reply"), |limit| (limit, "first token"));
        let late = |_| FailureKind::Timeout.because(format!("no {awaited} within {limit:?}"));
        timeout_at(self.start + limit, next).await.map_err(late)
    }
}
