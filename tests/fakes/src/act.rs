//! What the fake upstream can be told to do.

use serde_json::{Value, json};
use std::time::Duration;

/// What the upstream does with one request.
#[derive(Clone)]
pub enum Act {
    /// Answers, billing 100 prompt and 10 completion tokens.
    Say(String),
    /// Answers, billing the tokens that it counts itself.
    Metered(String),
    /// Answers with this message and this usage, which may be null.
    Send {
        message: Value,
        usage: Value,
    },
    Refuse {
        status: u16,
        error: Value,
        retry_after: Option<u32>,
    },
    /// Sends this JSON, unbilled.
    Raw {
        status: u16,
        body: String,
    },
    /// Starts a stream, and sends this error in place of a reply.
    RefuseInStream(Value),
    /// Sends this much of a reply, then resets the connection.
    Break(String),
    /// Streams this much of a reply, then closes in good order without a finish reason.
    Trail(String),
    After(Duration, Box<Act>),
    /// Does this, but in a stream waits before it sends the finish reason and the token counts.
    Linger(Duration, Box<Act>),
    Silence,
}

impl Act {
    pub fn say(text: impl Into<String>) -> Self {
        Self::Say(text.into())
    }

    pub(crate) fn plainly_billed(text: &str) -> Self {
        Self::billed(text, 100, 10)
    }

    pub fn billed(text: &str, prompt_tokens: u64, completion_tokens: u64) -> Self {
        let usage = json!({"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens});
        Self::Send { message: json!({"content": text}), usage }
    }

    pub fn call(name: &str, arguments: impl ToString) -> Self {
        let call =
            json!({"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
        Self::Send {
            message: json!({"tool_calls": [call]}),
            usage: json!({"prompt_tokens": 100, "completion_tokens": 10}),
        }
    }

    /// The fault that `name` stands for, or else a plain answer.
    pub fn named(name: &str) -> Self {
        let refuse = |status, code: &str, retry_after| Self::Refuse {
            status,
            error: json!({"message": format!("the upstream says {code}"), "code": code}),
            retry_after,
        };
        match name {
            "500" => refuse(500, "server_error", None),
            "404" => refuse(404, "model_not_found", None),
            "403" => refuse(403, "forbidden", None),
            "flagged" => refuse(403, "input_flagged", None),
            "filtered" => Self::RefuseInStream(json!({"code": "content_filter", "message": "filtered"})),
            "401" => refuse(401, "invalid_api_key", None),
            "400" => refuse(400, "invalid_value", None),
            "429" => refuse(429, "rate_limit_exceeded", Some(30)),
            "quota" => refuse(429, "insufficient_quota", None),
            "too-long" => refuse(400, "context_length_exceeded", None),
            "reset" => Self::Break(String::new()),
            "cut" => Self::Break("The first half".into()),
            "trail" => Self::Trail("The first half".into()),
            "silence" => Self::Silence,
            "empty" => Self::say(""),
            "no-usage" => Self::Send { message: json!({"content": "An answer without usage."}), usage: Value::Null },
            _ => Self::say(format!("Hello from {name}.")),
        }
    }
}
