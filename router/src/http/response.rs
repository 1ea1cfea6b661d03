//! Answers, streams and errors in OpenAI's shapes.

use crate::{
    refusal::{Cause, Refusal, Result},
    service::{Event, Routed, Routing},
};
use atlas_router_core::Usage;
use atlas_router_dialect::chat::{self, Envelope};
use axum::{
    Extension,
    body::Body,
    http::{
        StatusCode,
        header::{CACHE_CONTROL, CONTENT_TYPE},
    },
    response::{AppendHeaders, IntoResponse, Response},
};
use futures::{StreamExt, future::ready, stream};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use std::convert::Infallible;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

const COST_HEADER: &str = "x-atlas-cost-usd";

pub(super) fn whole(routed: &Routed) -> Response {
    let body = envelope(&routed.routing).completion(&routed.reply, total_usage(routed));
    (headers(&routed.routing), Extension(routed.unsent.clone()), json(body, routed.cost_usd)).into_response()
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
    let envelope = envelope(&routing);
    let opening = envelope.opening();
    let rest = stream::iter(first).chain(ReceiverStream::new(events)).filter_map(move |event| {
        ready(match event {
            Ok(Event::Text(text)) => Some(envelope.text(&text)),
            Ok(Event::Done(routed)) => {
                Some(envelope.closing(&routed.reply, routed.cost_usd, include_usage.then(|| total_usage(&routed))))
            }
            Ok(Event::Step(_) | Event::Answering(_)) => None,
            Err(refusal) => Some(envelope.failure(&error(&refusal))),
        })
    });
    let body = Body::from_stream(stream::iter([opening]).chain(rest).map(Ok::<_, Infallible>));
    let kind = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")];
    Ok((headers(&routing), kind, body).into_response())
}

fn json(body: Vec<u8>, cost_usd: f64) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], [(COST_HEADER, cost_usd.to_string())], body)
}

fn envelope(routing: &Routing) -> Envelope {
    let created = jiff::Timestamp::now().as_second();
    Envelope { id: routing.id.clone(), model: routing.pair().model.clone(), created }
}

/// Of every call made.
fn total_usage(routed: &Routed) -> Usage {
    routed.steps.iter().fold(Usage::default(), |sum, step| sum + step.usage)
}

fn headers(routing: &Routing) -> AppendHeaders<Vec<(&'static str, String)>> {
    let mut headers = vec![
        ("x-atlas-id", routing.id.clone()),
        ("x-atlas-pair", utf8_percent_encode(&routing.pair().to_string(), CONTROLS).to_string()),
        ("x-atlas-path", routing.path.label().into()),
        ("x-atlas-alpha", routing.alpha.get().to_string()),
    ];
    if !routing.withheld.is_empty() {
        headers.push(("x-atlas-withheld-params", routing.withheld.join(", ")));
    }
    AppendHeaders(headers)
}

fn status_and_type(cause: Cause) -> (StatusCode, &'static str) {
    match cause {
        Cause::Invalid | Cause::TooLarge => (StatusCode::BAD_REQUEST, "invalid_request_error"),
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

fn error(Refusal { cause, message, cost_usd, .. }: &Refusal) -> Vec<u8> {
    let (_, kind) = status_and_type(*cause);
    chat::write_error(message, kind, cause.label(), *cost_usd)
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let wait = self.retry_after.map(|wait| [("retry-after", wait.as_secs_f64().ceil().to_string())]);
        // OpenAI's clients retry every 429 and 5xx unless told not to.
        let futile = matches!(self.cause, Cause::BudgetSpent | Cause::NotReady | Cause::Aborted);
        let retry = futile.then_some([("x-should-retry", "false")]);
        let (status, _) = status_and_type(self.cause);
        (status, wait, retry, json(error(&self), self.cost_usd)).into_response()
    }
}
