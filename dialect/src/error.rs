//! What an upstream's error means.
//!
//! A message may quote the prompt. So words in it can only ever lay the blame on the prompt, or raise a doubt that a
//! test call settles. What takes a model out at once is read from the status and the error's code alone.

use crate::fields::string;
use atlas_router_core::{Failure, FailureKind, Json, text::shorten};
use bytes::Bytes;
use std::time::Duration;

/// Enough for a cause, and little enough for a gRPC trailer.
const MAX_MESSAGE_BYTES: usize = 500;
/// For a 429 that names no time.
const DEFAULT_WAIT: Duration = Duration::from_secs(1);
const BILLING_CODES: [&str; 7] = [
    "billing_error",
    "billing_hard_limit_reached",
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
];
/// How Anthropic, DeepSeek, OpenRouter, xAI and others say that there is no credit, under any status.
const CREDIT_PHRASES: [&str; 7] = [
    "credit balance",
    "insufficient balance",
    "insufficient credits",
    "out of credits",
    "any credits",
    "available credits",
    "api usage limits",
];
/// Errors that a stream sends have no status, but these types and codes stand for one.
const STATUS_OF_CODES: [(&str, u16); 8] = [
    ("invalid_request_error", 400),
    ("context_length_exceeded", 400),
    ("authentication_error", 401),
    ("permission_error", 403),
    ("not_found_error", 404),
    ("request_too_large", 413),
    ("rate_limit_error", 429),
    ("rate_limit_exceeded", 429),
];
/// Those that some models refuse. Only a name from this list may reach a log.
#[rustfmt::skip]
const PARAMETERS: [&str; 21] = [
    "temperature", "top_p", "top_k", "stop_sequences", "stop", "seed", "presence_penalty", "frequency_penalty",
    "reasoning_effort", "reasoning", "thinking", "max_completion_tokens", "max_output_tokens", "max_tokens",
    "stream_options", "parallel_tool_calls", "tool_choice", "tools", "response_format", "output_config", "include",
];
/// With the two lists of codes above, the only ones that may reach a log. Any other may be the upstream's own text.
#[rustfmt::skip]
const OTHER_CODES: [&str; 14] = [
    "invalid_api_key", "model_not_found", "model_decommissioned", "unsupported_parameter", "unsupported_value",
    "invalid_value", "invalid_prompt", "content_filter", "content_policy_violation", "server_error", "api_error",
    "overloaded_error", "service_unavailable", "timeout_error",
];
/// Servers agree on no code for a prompt that is too long.
#[rustfmt::skip]
const WINDOW_PHRASES: [&str; 23] = [
    "context_length", "context length", "context size", "context window", "context limit", "prompt is too long",
    "prompt too long", "prompt_too_long", "input is too long", "input too long", "maximum prompt length",
    "input token count", "maximum allowed input length", "range of input length", "model token limit",
    "reduce the length of the messages", "maximum model length", "max_model_len", "exceed the configured limit",
    "prompt exceeds max length", "`inputs` tokens + `max_new_tokens`", "`inputs` must have less than", "too many tokens:",
];
/// How vLLM and Cohere refuse a limit on output that is too high for any prompt. They use the words above for it too.
const OUTPUT_LIMIT_PHRASES: [&str; 2] = ["cannot be greater than max_model_len", "max tokens must be less than"];
/// How servers and chat templates refuse a turn of instructions that is not the first.
const INSTRUCTION_PHRASES: [&str; 3] = ["system", "developer", "roles must alternate"];
/// OpenAI's 429 for one request that is larger than a whole minute's limit, and OpenRouter's 402 for one that the
/// remaining credit cannot cover.
const OVERSIZE_PHRASES: [&str; 2] = ["request too large", "fewer max_tokens"];
const MODERATION_PHRASES: [&str; 5] = ["content_filter", "content_policy", "moderation", "flagged", "invalid_prompt"];
/// Gemini and xAI refuse a key with a 400, and Groq a model that it has retired.
const ACCESS_PHRASES: [&str; 6] =
    ["api key", "your account", "account has been", "decommissioned", "model_not_found", "invalid model"];
/// How OpenAI, Anthropic and Gemini refuse reasoning that they cannot verify.
const REASONING_PHRASES: [&str; 3] = ["encrypted_content", "encrypted content", "signature"];
/// A 402 that says one of these may be about the one request.
const REQUEST_PHRASES: [&str; 3] = ["token", "prompt", "request"];

/// Of a response with an error status. `wait` is what its headers ask for.
pub fn read_error(status: u16, wait: Option<Duration>, body: Bytes) -> Failure {
    let Ok(json) = Json::parse(body.clone()) else {
        let start = String::from_utf8_lossy(&body[..body.len().min(2 * MAX_MESSAGE_BYTES)]);
        return Error { message: shorten(start.trim(), MAX_MESSAGE_BYTES), ..Error::default() }.classify(status, wait);
    };
    // Gemini puts its error in a list.
    let json = json.items().next().unwrap_or(json);
    Error::read(&json.field("error").unwrap_or(json)).classify(status, wait)
}

/// Gateways that have already sent 200 put the error in the body, often with its real status as the code.
pub(crate) fn read_error_in_reply(error: &Json) -> Failure {
    let status = error.field("code").and_then(|code| code.scalar());
    let error = Error::read(error);
    let named = STATUS_OF_CODES.iter().find(|(name, _)| error.kind == *name || error.code == *name);
    error.classify(status.or(named.map(|(_, status)| *status)).unwrap_or(500), None)
}

#[derive(Default)]
struct Error {
    code: String,
    kind: String,
    message: String,
    param: String,
}

impl Error {
    fn read(error: &Json) -> Self {
        let short = |text: &str| shorten(text.trim(), MAX_MESSAGE_BYTES);
        let [code, kind, message, param, metadata] = error.pick(["code", "type", "message", "param", "metadata"]);
        let mut message = match message.and_then(|message| message.text()).or_else(|| error.text()) {
            Some(text) => short(&text.to_str()),
            None => short(error.as_str()),
        };
        // OpenRouter's own message says only that the provider gave an error.
        if let Some(cause) = metadata.and_then(|metadata| metadata.field("raw")) {
            message = format!("{message}: {}", short(&cause.text().unwrap_or_else(|| cause.into_source()).to_str()));
        }
        Self { code: short(&string(code)), kind: short(&string(kind)), message, param: short(&string(param)) }
    }

    fn classify(&self, status: u16, wait: Option<Duration>) -> Failure {
        let known = || BILLING_CODES.into_iter().chain(STATUS_OF_CODES.map(|(code, _)| code)).chain(OTHER_CODES);
        let codes = match [&self.code, &self.kind].into_iter().find(|code| known().any(|known| known == *code)) {
            Some(code) => format!("HTTP {status} {code}"),
            None => format!("HTTP {status}"),
        };
        let failure = self.blame(status, wait);
        let parameter = if failure.kind == FailureKind::Rejected { self.parameter() } else { None };
        Failure { codes, parameter, ..failure }
    }

    /// The one that the error names, or else the first that its message does.
    fn parameter(&self) -> Option<&'static str> {
        let words = format!("{} {}", self.code, self.message).to_lowercase();
        if REASONING_PHRASES.iter().any(|phrase| words.contains(phrase)) {
            return Some(Failure::EARLIER_REASONING);
        }
        let is_between_words = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        let words = self.param.split(is_between_words).chain(self.message.split(is_between_words));
        let mut named = words.filter_map(|word| PARAMETERS.into_iter().find(|parameter| *parameter == word));
        let Some(first) = named.next() else {
            let message = self.message.to_lowercase();
            return INSTRUCTION_PHRASES
                .iter()
                .any(|phrase| message.contains(phrase))
                .then_some(Failure::LATER_INSTRUCTIONS);
        };
        // A model that takes no tools while it reasons names both, and it is the reasoning that can be changed.
        Some(named.find(|other| first == "tools" && other.starts_with("reasoning")).unwrap_or(first))
    }

    fn blame(&self, status: u16, wait: Option<Duration>) -> Failure {
        let Self { code, kind, message, .. } = self;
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
            _ if mentions(&CREDIT_PHRASES) => FailureKind::Unpaid,
            (429, wait) => FailureKind::RateLimited(wait.unwrap_or(DEFAULT_WAIT)),
            (503, Some(wait)) => FailureKind::RateLimited(wait),
            (400 | 422 | 500, _) if mentions(&OUTPUT_LIMIT_PHRASES) => FailureKind::Rejected,
            (400 | 422 | 500, _) if mentions(&WINDOW_PHRASES) => FailureKind::TooLong,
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
            (400, "", "Your credit balance is too low", Unpaid),
            (429, "", "Insufficient balance: recharge", Unpaid),
            (403, "billing_error", "", Billing),
            (400, "model_decommissioned", "", Denied),
            (403, "", "This account has been flagged", Denied),
            (401, "", "", BadKey),
            (400, "", "The input token count (9100) exceeds the maximum number of tokens allowed (8000).", TooLong),
            (400, "", "This model's maximum prompt length is 8000 but the request contains 9100 tokens.", TooLong),
            (400, "", "Input length 9100 exceeds the maximum allowed input length of 8000 tokens.", TooLong),
            (400, "", "Input is too long for requested model.", TooLong),
            (500, "", "the request exceeds the available context size", TooLong),
            (422, "", "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192.", TooLong),
            (422, "", "Input validation error: `inputs` must have less than 4096 tokens. Given: 4545", TooLong),
            (400, "", "too many tokens: size limit exceeded by 11326 tokens.", TooLong),
            (400, "", "too many tokens: max tokens must be less than or equal to 4096", Rejected),
            (400, "", "max_tokens=32000 cannot be greater than max_model_len=max_total_tokens=8192.", Rejected),
            (500, "", "The moderation service is down", Broken),
        ] {
            let body = json!({"error": {"code": code, "message": message}}).to_string();
            assert_eq!(read_error(status, None, body.into()).kind, expected, "{message}");
        }
        assert_eq!(read_error_in_reply(&Json::of(&json!({"code": "content_filter"}))).kind, Rejected);
    }

    #[test]
    fn the_real_cause_reaches_the_caller_and_only_known_words_reach_a_log() {
        let cause = "'temperature' does not support 0.2 for: my secret";
        let body = json!({"error": {"code": "my_secret", "message": "Provider error", "metadata": {"raw": cause}}});
        let failure = read_error(400, None, body.to_string().into());
        assert_eq!(failure.reason, format!("HTTP 400: Provider error: {cause}"));
        assert_eq!(failure.summary(), "rejected HTTP 400 temperature");
    }
}
