//! What an upstream's error response means.

use atlas_router_core::{Failure, FailureKind, text::shorten};
use reqwest::header::HeaderMap;
use serde_json::Value;
use std::time::{Duration, SystemTime};

const LONGEST_WAIT: Duration = Duration::from_secs(3600);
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

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let number =
        |name, per_second: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? / per_second).ok();
    let date = || httpdate::parse_http_date(header("retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
    let wait = number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(date)?;
    Some(wait.min(LONGEST_WAIT))
}

pub(super) fn classify(status: u16, wait: Option<Duration>, body: &[u8]) -> Failure {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let error = json.get("error").unwrap_or(&json);
    let message =
        error["message"].as_str().or(error.as_str()).map_or_else(|| String::from_utf8_lossy(body), Into::into);
    let message = shorten(message.trim(), 500);
    let codes = [&error["code"], &error["type"]].map(|code| code.as_str().unwrap_or_default());
    let about_window = || {
        let text = format!("{} {message}", codes[0]).to_lowercase();
        WINDOW_PHRASES.iter().any(|phrase| text.contains(phrase))
    };
    let kind = match (status, wait) {
        _ if status == 402 || codes.iter().any(|code| BILLING_CODES.contains(code)) => FailureKind::Billing,
        (429, wait) => FailureKind::RateLimited(wait.unwrap_or(Duration::from_secs(1))),
        (503, Some(wait)) => FailureKind::RateLimited(wait),
        // This message often quotes a part of the key.
        (401, _) => return FailureKind::Denied.because("HTTP 401: the upstream refused the API key"),
        (404, _) => {
            return FailureKind::Denied.because(format!("HTTP 404 (check base_url and upstream_name): {message}"));
        }
        (300..=399 | 403 | 405, _) => FailureKind::Denied,
        (400 | 422, _) if about_window() => FailureKind::TooLong,
        (413, _) => FailureKind::TooLong,
        (400 | 422, _) => FailureKind::Rejected,
        _ => FailureKind::Broken,
    };
    kind.because(format!("HTTP {status}: {message}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_comes_from_milliseconds_seconds_or_a_date() {
        let wait = |headers: &[(&'static str, &str)]| {
            retry_after(&headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect())
        };
        assert_eq!(wait(&[("retry-after", "30"), ("retry-after-ms", "250")]), Some(Duration::from_millis(250)));
        assert_eq!(wait(&[("retry-after", "30")]), Some(Duration::from_secs(30)));
        assert_eq!(wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")]), Some(LONGEST_WAIT));
        assert_eq!([wait(&[("retry-after", "-1")]), wait(&[("retry-after", "NaN")])], [None, None]);
    }
}
