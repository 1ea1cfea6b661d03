//! What an upstream's error means.
//!
//! A message may quote the prompt. So words in it can only ever lay the blame on the prompt, or raise a doubt that a
//! test call settles. What takes a model out at once is read from the status and the error's code alone.

use crate::chat::string;
use atlas_router_core::{Failure, FailureKind, Json, text::shorten};
use bytes::Bytes;
use std::time::Duration;

/// Enough for a cause, and little enough for a gRPC trailer.
const MAX_MESSAGE_BYTES: usize = 500;
/// For a 429 that names no time.
const DEFAULT_WAIT: Duration = Duration::from_secs(1);
const BILLING_CODES: [&str; 5] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
];
/// Servers agree on no code for a prompt that is too long.
const WINDOW_PHRASES: [&str; 5] =
    ["context_length", "context length", "context size", "context window", "prompt is too long"];
/// OpenAI's 429 for one request that is larger than a whole minute's limit, and OpenRouter's 402 for one that the
/// remaining credit cannot cover.
const OVERSIZE_PHRASES: [&str; 2] = ["request too large", "fewer max_tokens"];
const MODERATION_PHRASES: [&str; 5] = ["content_filter", "content_policy", "moderation", "flagged", "invalid_prompt"];
/// Gemini and xAI refuse a key with a 400, Anthropic an account without credit, and Groq a model that it has retired.
const ACCESS_PHRASES: [&str; 7] = [
    "api key",
    "credit balance",
    "your account",
    "account has been",
    "decommissioned",
    "model_not_found",
    "invalid model",
];
/// A 402 that says one of these may be about the one request.
const REQUEST_PHRASES: [&str; 3] = ["token", "prompt", "request"];

/// Of a response with an error status. `wait` is what its headers ask for.
pub fn read_error(status: u16, wait: Option<Duration>, body: Bytes) -> Failure {
    let Ok(json) = Json::parse(body.clone()) else {
        let start = String::from_utf8_lossy(&body[..body.len().min(2 * MAX_MESSAGE_BYTES)]);
        return Error { message: shorten(start.trim(), MAX_MESSAGE_BYTES), ..Error::default() }.classify(status, wait);
    };
    Error::read(&json.field("error").unwrap_or(json)).classify(status, wait)
}

/// Gateways that have already sent 200 put the error in the body, often with its real status as the code.
pub(crate) fn read_error_in_reply(error: &Json) -> Failure {
    let status = error.field("code").and_then(|code| code.scalar());
    let error = Error::read(error);
    let usual_status = if error.kind == "invalid_request_error" { 400 } else { 500 };
    error.classify(status.unwrap_or(usual_status), None)
}

#[derive(Default)]
struct Error {
    code: String,
    kind: String,
    message: String,
}

impl Error {
    fn read(error: &Json) -> Self {
        let short = |text: &str| shorten(text.trim(), MAX_MESSAGE_BYTES);
        let [code, kind, message] = error.pick(["code", "type", "message"]);
        let message = match message.and_then(|message| message.text()).or_else(|| error.text()) {
            Some(text) => short(&text.to_str()),
            None => short(error.as_str()),
        };
        Self { code: short(&string(code)), kind: short(&string(kind)), message }
    }

    fn classify(&self, status: u16, wait: Option<Duration>) -> Failure {
        let Self { code, kind, message } = self;
        let words = format!("{code} {message}").to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let kind = match (status, wait) {
            _ if BILLING_CODES.contains(&code.as_str()) || BILLING_CODES.contains(&kind.as_str()) => {
                FailureKind::Billing
            }
            // This message often quotes a part of the key.
            (401, _) => return FailureKind::BadKey.because("HTTP 401: the upstream refused the API key"),
            (402 | 429, _) if mentions(&OVERSIZE_PHRASES) => FailureKind::TooLong,
            (402, _) if mentions(&REQUEST_PHRASES) => FailureKind::Denied,
            (402, _) => FailureKind::Billing,
            (429, wait) => FailureKind::RateLimited(wait.unwrap_or(DEFAULT_WAIT)),
            (503, Some(wait)) => FailureKind::RateLimited(wait),
            (400 | 422, _) if mentions(&WINDOW_PHRASES) => FailureKind::TooLong,
            (413, _) => FailureKind::TooLong,
            (400 | 403, _) if mentions(&ACCESS_PHRASES) => FailureKind::Denied,
            _ if mentions(&MODERATION_PHRASES) && (status < 500 || !code.is_empty()) => FailureKind::Rejected,
            (400 | 422, _) => FailureKind::Rejected,
            (404, _) => {
                return FailureKind::Denied.because(format!("HTTP 404 (check base_url and upstream_name): {message}"));
            }
            (300..=399 | 403 | 405, _) => FailureKind::Denied,
            _ => FailureKind::Broken,
        };
        kind.because(format!("HTTP {status}: {message}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use FailureKind::*;
    use serde_json::json;

    #[test]
    fn an_error_is_blamed_on_the_prompt_the_account_or_the_server() {
        for (status, code, message, expected) in [
            (403, "", "Your chosen model requires moderation and your input was flagged", Rejected),
            (403, "", "This key has been disabled", Denied),
            (404, "", "No endpoints found that support tool use", Denied),
            (429, "rate_limit_exceeded", "Request too large for the model", TooLong),
            (429, "rate_limit_exceeded", "Slow down", RateLimited(DEFAULT_WAIT)),
            (429, "insufficient_quota", "", Billing),
            (400, "", "Unknown word: insufficient_quota", Rejected),
            (402, "", "This request requires more credits, or fewer max_tokens", TooLong),
            (402, "", "Prompt tokens limit exceeded", Denied),
            (400, "", "Your credit balance is too low", Denied),
            (400, "model_decommissioned", "", Denied),
            (403, "", "This account has been flagged", Denied),
            (401, "", "", BadKey),
            (500, "", "The moderation service is down", Broken),
        ] {
            let body = json!({"error": {"code": code, "message": message}}).to_string();
            assert_eq!(read_error(status, None, body.into()).kind, expected, "{message}");
        }
        assert_eq!(read_error_in_reply(&Json::of(&json!({"code": "content_filter"}))).kind, Rejected);
    }
}
