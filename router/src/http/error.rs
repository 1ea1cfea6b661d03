//! Refusals, in the shape of the caller's dialect.

use super::response::json;
use crate::refusal::{Cause, Refusal, Result};
use atlas_router_core::Dialect;
use atlas_router_dialect::{CallerError, codec};
use axum::{
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};

/// For a route that is not of one dialect.
pub(super) fn dialect_of(headers: &HeaderMap) -> Dialect {
    if headers.contains_key("anthropic-version") { Dialect::Anthropic } else { Dialect::Chat }
}

pub(super) fn or_refusal(result: Result<Response>, dialect: Dialect) -> Response {
    result.unwrap_or_else(|refusal| {
        let wait = refusal.retry_after.map(|wait| [("retry-after", wait.as_secs_f64().ceil().to_string())]);
        // Clients retry every 429 and 5xx unless told not to.
        let is_futile = matches!(refusal.cause, Cause::BudgetSpent | Cause::NotReady | Cause::Aborted);
        let retry = is_futile.then_some([("x-should-retry", "false")]);
        let (status, _) = status_and_type(refusal.cause);
        let body = codec(dialect).write_error(&for_caller(&refusal));
        (status, wait, retry, json(body.to_bytes().into(), refusal.cost_usd)).into_response()
    })
}

pub(super) fn for_caller(Refusal { cause, message, cost_usd, .. }: &Refusal) -> CallerError<'_> {
    let (status, kind) = status_and_type(*cause);
    CallerError { status: status.as_u16(), kind, code: cause.label(), message, cost_usd: *cost_usd }
}

fn status_and_type(cause: Cause) -> (StatusCode, &'static str) {
    match cause {
        Cause::Invalid | Cause::TooLarge | Cause::TooLong | Cause::TooExpensive => {
            (StatusCode::BAD_REQUEST, "invalid_request_error")
        }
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
