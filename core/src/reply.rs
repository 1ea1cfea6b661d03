//! What a model says, whole and in pieces.

use crate::{Failure, Message, Part, Role, ToolCall};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub text: String,
    /// What the model thought before it answered, as far as it shows that.
    pub reasoning: String,
    pub tool_calls: Vec<ToolCall>,
    pub finish_reason: FinishReason,
}

impl Reply {
    pub fn from_text(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    /// As a turn of the conversation that goes on from it.
    pub fn into_message(self) -> Message {
        let parts = if self.text.is_empty() { Vec::new() } else { vec![Part::Text(self.text.into())] };
        Message { tool_calls: self.tool_calls, ..Message::with_parts(Role::Assistant, parts) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum FinishReason {
    #[default]
    Stop,
    Length,
    ToolCalls,
    ContentFilter,
    /// A word of the upstream's own.
    Other(String),
}

impl FinishReason {
    pub fn named(name: &str) -> Self {
        let known = [Self::Stop, Self::Length, Self::ToolCalls, Self::ContentFilter];
        known.into_iter().find(|reason| reason.label() == name).unwrap_or_else(|| Self::Other(name.into()))
    }

    pub fn label(&self) -> &str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
            Self::ContentFilter => "content_filter",
            Self::Other(name) => name,
        }
    }
}

/// A piece of a reply, or all of one.
#[derive(Debug, Default)]
pub struct Chunk {
    pub text: String,
    pub reasoning: String,
    /// What this piece adds to the names and arguments of tool calls. It is only counted.
    pub tool_call_text: String,
    /// The calls that are now whole.
    pub tool_calls: Vec<ToolCall>,
    pub usage: Option<ReportedUsage>,
    /// The server sent this in place of the rest of the reply.
    pub error: Option<Failure>,
    /// The reply is whole once a chunk has this.
    pub finish_reason: Option<FinishReason>,
    /// Nothing follows, even if the server keeps the connection open.
    pub is_last: bool,
}

/// Token counts as a model's server gave them, before anyone has asked whether they can be true.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReportedUsage {
    pub input_tokens: Option<u64>,
    /// Includes reasoning.
    pub output_tokens: Option<u64>,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    /// Some of the output is said to be reasoning, which may be hidden.
    pub has_reasoning: bool,
    /// Some count was not written as a whole number.
    pub is_malformed: bool,
}
