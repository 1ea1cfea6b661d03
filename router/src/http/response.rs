//! Whole answers in the caller's dialect, and the headers of any answer.

use crate::service::{Routed, Routing};
use atlas_router_core::{Dialect, text::shorten};
use atlas_router_dialect::{Ending, Envelope, ResponseWriter, codec};
use axum::{
    Extension,
    http::header::CONTENT_TYPE,
    response::{AppendHeaders, IntoResponse, Response},
};
use percent_encoding::{CONTROLS, utf8_percent_encode};

const COST_HEADER: &str = "x-atlas-cost-usd";
/// Together they keep the headers well within the 4 KiB that proxies allow by default.
const FAILURES_SHOWN: usize = 4;
const FAILURE_BYTES: usize = 240;

pub(super) fn whole(routed: &Routed, dialect: Dialect) -> Response {
    let body = writer(&routed.routing, dialect, true).whole(&ending(routed));
    (headers(&routed.routing), Extension(routed.unsent.clone()), json(body, routed.cost_usd)).into_response()
}

pub(super) fn json(body: Vec<u8>, cost_usd: f64) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], [(COST_HEADER, cost_usd.to_string())], body)
}

pub(super) fn writer(routing: &Routing, dialect: Dialect, include_usage: bool) -> Box<dyn ResponseWriter> {
    let created = jiff::Timestamp::now().as_second();
    let model = routing.pair().model.clone();
    let envelope = Envelope { id: routing.id.clone(), model, created, include_usage, usage: routing.usage };
    codec(dialect).response_writer(envelope)
}

/// Agents take the usage for the size of their conversation, so it is that of one call. The cost is that of all.
pub(super) fn ending(routed: &Routed) -> Ending<'_> {
    Ending { reply: &routed.reply, usage: routed.routing.usage, cost_usd: routed.cost_usd }
}

pub(super) fn headers(routing: &Routing) -> AppendHeaders<Vec<(&'static str, String)>> {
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
