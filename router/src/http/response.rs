//! Answers, streams and errors in OpenAI's shapes.

use crate::{
    refusal::{Cause, Refusal, Result},
    service::{Event, Routed, Routing},
};
use atlas_router_core::Usage;
use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response, Sse, sse},
};
use futures::{StreamExt, stream};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};
use std::convert::Infallible;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

const COST_HEADER: &str = "x-atlas-cost-usd";

pub(super) fn whole(routed: &Routed) -> Response {
    let reply = &routed.reply;
    let mut message = json!({"role": "assistant", "content": Some(&reply.text).filter(|text| !text.is_empty())});
    if !reply.tool_calls.is_empty() {
        message["tool_calls"] = json!(reply.tool_calls);
    }
    let mut body = envelope(&routed.routing, "chat.completion");
    body["choices"] = json!([{"index": 0, "message": message, "finish_reason": reply.finish_reason}]);
    body["usage"] = usage(routed);
    (headers(&routed.routing), [(COST_HEADER, routed.cost_usd.to_string())], Json(body)).into_response()
}

/// Waits until a pair is answering, so that the headers can name it and an early failure has its own status.
pub(super) async fn streamed(mut events: mpsc::Receiver<Result<Event>>, include_usage: bool) -> Result<Response> {
    let (routing, first) = loop {
        match events.recv().await.ok_or_else(|| Cause::Internal.because("the request ended without a result"))?? {
            Event::Answering(routing) => break (routing, None),
            Event::Done(routed) => break (routed.routing.clone(), Some(Ok(Event::Done(routed)))),
            Event::Step(_) | Event::Text(_) => {}
        }
    };
    let envelope = envelope(&routing, "chat.completion.chunk");
    let opening = chunk(&envelope, json!({"role": "assistant", "content": ""}), None).to_string();
    let rest = stream::iter(first).chain(ReceiverStream::new(events)).flat_map(move |event| {
        stream::iter(match event {
            Ok(Event::Text(text)) => vec![chunk(&envelope, json!({"content": text}), None).to_string()],
            Ok(Event::Done(routed)) => closing(&envelope, &routed, include_usage),
            Ok(Event::Step(_) | Event::Answering(_)) => Vec::new(),
            Err(refusal) => vec![error(&refusal).to_string()],
        })
    });
    let events = stream::iter([opening]).chain(rest).map(|data| Ok::<_, Infallible>(sse::Event::default().data(data)));
    Ok((headers(&routing), Sse::new(events)).into_response())
}

fn closing(envelope: &Value, routed: &Routed, include_usage: bool) -> Vec<String> {
    let calls = routed.reply.tool_calls.iter().enumerate().map(|(index, call)| {
        let mut call = json!(call);
        call.as_object_mut().map(|call| call.insert("index".into(), index.into()));
        chunk(envelope, json!({"tool_calls": [call]}), None)
    });
    let mut last = chunk(envelope, json!({}), Some(&routed.reply.finish_reason));
    last["cost_usd"] = routed.cost_usd.into();
    let usage = include_usage.then(|| {
        let mut chunk = envelope.clone();
        (chunk["choices"], chunk["usage"]) = (json!([]), usage(routed));
        chunk
    });
    calls.chain([last]).chain(usage).map(|chunk| chunk.to_string()).chain(["[DONE]".into()]).collect()
}

fn envelope(routing: &Routing, object: &str) -> Value {
    json!({"id": routing.id, "object": object, "created": jiff::Timestamp::now().as_second(), "model": routing.pair().model})
}

fn chunk(envelope: &Value, delta: Value, finish_reason: Option<&str>) -> Value {
    let mut chunk = envelope.clone();
    chunk["choices"] = json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]);
    chunk
}

/// Of every call made.
fn usage(routed: &Routed) -> Value {
    let usage = routed.steps.iter().fold(Usage::default(), |sum, step| sum + step.usage);
    json!({
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens.saturating_add(usage.output_tokens),
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "estimated": usage.estimated,
    })
}

fn headers(routing: &Routing) -> [(&'static str, String); 4] {
    [
        ("x-atlas-id", routing.id.clone()),
        ("x-atlas-pair", utf8_percent_encode(&routing.pair().to_string(), CONTROLS).to_string()),
        ("x-atlas-path", routing.path.label().into()),
        ("x-atlas-alpha", routing.alpha.get().to_string()),
    ]
}

fn status_and_type(cause: Cause) -> (StatusCode, &'static str) {
    match cause {
        Cause::Invalid => (StatusCode::BAD_REQUEST, "invalid_request_error"),
        Cause::NotFound => (StatusCode::NOT_FOUND, "invalid_request_error"),
        Cause::Unauthenticated => (StatusCode::UNAUTHORIZED, "authentication_error"),
        Cause::Forbidden => (StatusCode::FORBIDDEN, "permission_error"),
        Cause::Overloaded => (StatusCode::TOO_MANY_REQUESTS, "rate_limit_error"),
        Cause::BudgetSpent => (StatusCode::TOO_MANY_REQUESTS, "insufficient_quota"),
        Cause::NotReady | Cause::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "server_error"),
        Cause::Aborted => (StatusCode::BAD_GATEWAY, "server_error"),
        Cause::Expired => (StatusCode::GATEWAY_TIMEOUT, "server_error"),
        Cause::Cancelled | Cause::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "server_error"),
    }
}

fn error(Refusal { cause, message, cost_usd, .. }: &Refusal) -> Value {
    let error = json!({"message": message, "type": status_and_type(*cause).1, "param": null, "code": cause.label()});
    json!({"error": error, "cost_usd": cost_usd})
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let wait = self.retry_after.map(|wait| [("retry-after", wait.as_secs_f64().ceil().to_string())]);
        // OpenAI's clients retry every 429 and 5xx unless told not to.
        let futile = matches!(self.cause, Cause::BudgetSpent | Cause::NotReady | Cause::Aborted);
        let (retry, cost) =
            (futile.then_some([("x-should-retry", "false")]), [(COST_HEADER, self.cost_usd.to_string())]);
        (status_and_type(self.cause).0, wait, retry, cost, Json(error(&self))).into_response()
    }
}
