//! Answers, whole and streamed, in the caller's dialect.

use super::error::for_caller;
use crate::{
    refusal::{Cause, Result},
    service::{Event, Routed, Routing},
};
use atlas_router_core::{Dialect, Usage, text::shorten};
use atlas_router_dialect::{Ending, Envelope, ResponseWriter, codec};
use axum::{
    Extension,
    body::Body,
    http::header::{CACHE_CONTROL, CONTENT_TYPE},
    response::{AppendHeaders, IntoResponse, Response},
};
use futures::{StreamExt, future::ready, stream};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use std::convert::Infallible;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

const COST_HEADER: &str = "x-atlas-cost-usd";
/// A server-sent event that every client ignores.
const COMMENT: &[u8] = b": keep-alive\n\n";
/// Together they keep the headers well within the 4 KiB that proxies allow by default.
const FAILURES_SHOWN: usize = 4;
const FAILURE_BYTES: usize = 240;

pub(super) fn whole(routed: &Routed, dialect: Dialect) -> Response {
    let body = writer(&routed.routing, dialect, true).whole(&ending(routed));
    (headers(&routed.routing), Extension(routed.unsent.clone()), json(body, routed.cost_usd)).into_response()
}

/// Waits until a pair is answering, so that the headers can name it and an early failure has its own status.
pub(super) async fn streamed(
    mut events: mpsc::Receiver<Result<Event>>,
    dialect: Dialect,
    include_usage: bool,
) -> Result<Response> {
    let (routing, first) = loop {
        match events.recv().await.ok_or_else(|| Cause::Internal.because("the request ended without a result"))?? {
            Event::Answering(routing) => break (routing, None),
            Event::Done(routed) => break (routed.routing.clone(), Some(Ok(Event::Done(routed)))),
            Event::Step(_) | Event::Delta(_) | Event::KeepAlive => {}
        }
    };
    let mut writer = writer(&routing, dialect, include_usage);
    let opening = writer.opening();
    let rest = stream::iter(first).chain(ReceiverStream::new(events)).map(move |event| match event {
        Ok(Event::Delta(delta)) => writer.delta(delta),
        Ok(Event::KeepAlive) => COMMENT.into(),
        Ok(Event::Done(routed)) => writer.closing(&ending(&routed)),
        Ok(Event::Step(_) | Event::Answering(_)) => Vec::new(),
        Err(refusal) => writer.failure(&for_caller(&refusal)),
    });
    let pieces = stream::iter([opening]).chain(rest).filter(|piece| ready(!piece.is_empty()));
    let body = Body::from_stream(pieces.map(Ok::<_, Infallible>));
    let kind = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")];
    Ok((headers(&routing), kind, body).into_response())
}

pub(super) fn json(body: Vec<u8>, cost_usd: f64) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], [(COST_HEADER, cost_usd.to_string())], body)
}

fn writer(routing: &Routing, dialect: Dialect, include_usage: bool) -> Box<dyn ResponseWriter> {
    let created = jiff::Timestamp::now().as_second();
    let model = routing.pair().model.clone();
    codec(dialect).response_writer(Envelope { id: routing.id.clone(), model, created, include_usage })
}

/// The usage is that of every call made.
fn ending(routed: &Routed) -> Ending<'_> {
    let usage = routed.steps.iter().fold(Usage::default(), |sum, step| sum + step.usage);
    Ending { reply: &routed.reply, usage, cost_usd: routed.cost_usd }
}

fn headers(routing: &Routing) -> AppendHeaders<Vec<(&'static str, String)>> {
    let mut headers = vec![
        ("x-atlas-id", routing.id.clone()),
        ("x-atlas-pair", as_header(&routing.pair().to_string())),
        ("x-atlas-path", routing.path.label().into()),
        ("x-atlas-alpha", routing.alpha.get().to_string()),
    ];
    if !routing.withheld.is_empty() {
        headers.push(("x-atlas-withheld-params", as_header(&routing.withheld.join(", "))));
    }
    if routing.checks.any_failed() {
        headers.push(("x-atlas-failed-checks", routing.checks.failed_labels().join(", ")));
    }
    for (pair, failure) in routing.failures.iter().take(FAILURES_SHOWN) {
        let mut line = as_header(&shorten(&format!("{pair}: {}: {failure}", failure.kind.label()), FAILURE_BYTES));
        // Encoding can make it three times as long.
        line.truncate(2 * FAILURE_BYTES);
        headers.push(("x-atlas-failures", line));
    }
    AppendHeaders(headers)
}

fn as_header(text: &str) -> String {
    utf8_percent_encode(text, CONTROLS).to_string()
}
