//! What a model says, whole and in pieces.

use crate::{Content, Dialect, Failure, Json, Message, Part, Raw, Role, ToolCall, Usage};
use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub text: String,
    /// All else that came with the text, in order, each with how many bytes of the text had come before it.
    pub asides: Vec<(usize, Delta)>,
    pub tool_calls: Vec<ToolCall>,
    pub finish_reason: FinishReason,
    /// Of the one call that wrote it, if one did.
    pub usage: Option<Usage>,
}

/// The next thing that a model has written.
#[derive(Clone, Debug, PartialEq)]
pub enum Delta {
    /// What follows is a new block, which its dialect opened with this.
    Start(Raw),
    Text(String),
    /// Why the model will not answer.
    Refusal(String),
    /// What it thinks before it answers, as far as it shows that.
    Reasoning(String),
    /// A stretch of reasoning, or a use of the provider's own tools, is whole. The model wants it back in this form.
    Reasoned(Raw),
    Citation(Box<Citation>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Citation {
    /// Empty for a source that has no address.
    pub url: String,
    pub title: String,
    /// The characters of the reply's text that rest on it.
    pub span: Range<usize>,
    pub original: Raw,
}

impl Delta {
    /// The words that the model wrote.
    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) | Self::Refusal(text) | Self::Reasoning(text) => text,
            Self::Start(_) | Self::Reasoned(_) | Self::Citation(_) => "",
        }
    }

    /// About what it holds in memory.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(text) | Self::Refusal(text) | Self::Reasoning(text) => text.len(),
            Self::Start(raw) | Self::Reasoned(raw) => raw.json.as_str().len(),
            Self::Citation(citation) => citation.original.json.as_str().len(),
        }
    }
}

impl Reply {
    pub fn from_text(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn add(&mut self, delta: Delta) {
        let at = self.text.len();
        let previous = self.asides.last_mut().filter(|(after, _)| *after == at).map(|(_, aside)| aside);
        match (previous, delta) {
            // A reply that comes whole is not copied.
            (_, Delta::Text(text)) if at == 0 => self.text = text,
            (_, Delta::Text(more)) => self.text += &more,
            (Some(Delta::Refusal(text)), Delta::Refusal(more)) => *text += &more,
            (Some(Delta::Reasoning(text)), Delta::Reasoning(more)) => *text += &more,
            (_, aside) => self.asides.push((at, aside)),
        }
    }

    /// Gives a source for the whole of its text.
    pub fn cite(&mut self, url: &str, title: &str) {
        let span = 0..self.text.chars().count();
        let source = serde_json::json!({"url": url, "title": title, "start_index": span.start, "end_index": span.end});
        let json = Json::of(&serde_json::json!({"type": "url_citation", "url_citation": source}));
        let original = Raw { dialect: Dialect::Chat, json };
        self.add(Delta::Citation(Box::new(Citation { url: url.into(), title: title.into(), span, original })));
    }

    /// What `add` was given, in as few pieces as keep its order.
    pub fn deltas(&self) -> Vec<Delta> {
        let text = |range: Range<usize>| (!range.is_empty()).then(|| Delta::Text(self.text[range].into()));
        let mut deltas = Vec::new();
        let mut start = 0;
        for (at, aside) in &self.asides {
            deltas.extend(text(start..*at));
            deltas.push(aside.clone());
            start = *at;
        }
        deltas.extend(text(start..self.text.len()));
        deltas
    }

    pub fn refusal(&self) -> String {
        self.words_of(|aside| matches!(aside, Delta::Refusal(_)))
    }

    pub fn reasoning(&self) -> String {
        self.words_of(|aside| matches!(aside, Delta::Reasoning(_)))
    }

    fn words_of(&self, is_wanted: fn(&Delta) -> bool) -> String {
        self.asides.iter().map(|(_, aside)| aside).filter(|aside| is_wanted(aside)).map(Delta::text).collect()
    }

    /// Its reasoning, as its model wants it back.
    pub fn reasoned(&self) -> impl Iterator<Item = &Raw> {
        self.asides.iter().filter_map(|(_, aside)| if let Delta::Reasoned(raw) = aside { Some(raw) } else { None })
    }

    /// Whether it has a summary of the conversation, for the caller to go on from.
    pub fn has_compaction(&self) -> bool {
        self.reasoned().any(|raw| raw.json.field("type").is_some_and(|kind| kind.as_str() == r#""compaction""#))
    }

    pub fn citations(&self) -> impl Iterator<Item = &Citation> {
        self.asides
            .iter()
            .filter_map(|(_, aside)| if let Delta::Citation(cited) = aside { Some(&**cited) } else { None })
    }

    /// About what it holds in memory.
    pub fn bytes(&self) -> usize {
        let asides = self.asides.iter().map(|(_, aside)| aside.bytes());
        let calls = self.tool_calls.iter().map(|call| call.json().as_str().len());
        self.text.len() + asides.chain(calls).sum::<usize>()
    }

    /// As a turn of the conversation that goes on from it.
    pub fn into_message(self) -> Message {
        let reasoning = self.reasoned().cloned().collect();
        let parts = if self.text.is_empty() { Vec::new() } else { vec![Part::Text(self.text.into())] };
        Content { tool_calls: self.tool_calls, reasoning, ..Content::new(Role::Assistant, parts) }.into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum FinishReason {
    #[default]
    Stop,
    /// It wrote this one of the caller's stop texts. Not every upstream tells.
    StopSequence(String),
    Length,
    /// It had filled its context window. Only Anthropic's dialect tells that from `Length`.
    FullWindow,
    ToolCalls,
    ContentFilter,
    /// A word of the upstream's own. Such a reply may not be finished.
    Other(String),
}

/// How servers say that they gave up on a reply.
#[rustfmt::skip]
const INTERRUPTIONS: [&str; 10] = [
    "error", "network_error", "abort", "aborted", "cancelled", "canceled", "interrupted", "timeout", "overloaded",
    "insufficient_system_resource",
];

impl FinishReason {
    /// From the word of any server of Chat Completions.
    pub fn named(name: &str) -> Self {
        match name.to_lowercase().as_str() {
            "stop" | "eos" | "eos_token" | "end" | "end_turn" | "stop_sequence" | "complete" | "completed" => {
                Self::Stop
            }
            "length" | "max_tokens" | "model_length" => Self::Length,
            "model_context_window_exceeded" => Self::FullWindow,
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::ToolCalls,
            "content_filter" | "safety" | "sensitive" | "recitation" => Self::ContentFilter,
            _ => Self::Other(name.into()),
        }
    }

    /// Whether the reply reached its limit on output, or the end of the window.
    pub fn is_out_of_room(&self) -> bool {
        matches!(self, Self::Length | Self::FullWindow)
    }

    /// The word for it, if the server has given up on the reply.
    pub fn interruption(&self) -> Option<&'static str> {
        INTERRUPTIONS.into_iter().find(|word| word.eq_ignore_ascii_case(self.label()))
    }

    pub fn label(&self) -> &str {
        match self {
            Self::Stop | Self::StopSequence(_) => "stop",
            Self::Length | Self::FullWindow => "length",
            Self::ToolCalls => "tool_calls",
            Self::ContentFilter => "content_filter",
            Self::Other(name) => name,
        }
    }
}

/// A piece of a reply, or all of one.
#[derive(Debug, Default)]
pub struct Chunk {
    pub deltas: Vec<Delta>,
    /// What this piece adds to the names and arguments of tool calls. It is only counted.
    pub tool_call_text: String,
    /// What else of this piece its reader holds on to, such as a signature.
    pub held_bytes: usize,
    /// The calls that are now whole.
    pub tool_calls: Vec<ToolCall>,
    pub usage: Option<ReportedUsage>,
    /// The server sent this in place of the rest of the reply.
    pub error: Option<Failure>,
    /// The reply is whole once a chunk has this.
    pub finish_reason: Option<FinishReason>,
    /// Nothing follows, even if the server keeps the connection open.
    pub is_last: bool,
    /// Bytes have come that are no event, such as a comment. They show only that the stream is alive.
    pub is_heartbeat: bool,
}

impl Chunk {
    /// An empty text is no news, and is left out.
    pub fn write(&mut self, kind: fn(String) -> Delta, text: String) {
        if !text.is_empty() {
            self.deltas.push(kind(text));
        }
    }

    /// About what stays in memory of it.
    pub fn bytes(&self) -> usize {
        self.deltas.iter().map(Delta::bytes).sum::<usize>() + self.tool_call_text.len() + self.held_bytes
    }
}

/// Token counts as a model's server gave them, before anyone has asked whether they can be true.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReportedUsage {
    /// Includes what was read from the cache, and written to it.
    pub input_tokens: Option<u64>,
    /// Includes reasoning.
    pub output_tokens: Option<u64>,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    /// The part of `cache_write_tokens` that is kept for an hour, at a higher price. Not every gateway tells.
    pub hour_cache_write_tokens: Option<u64>,
    /// The part of the output that is said to be reasoning, which may be hidden.
    pub reasoning_tokens: u64,
    /// The upstream's own figure for the call.
    pub cost_usd: Option<f64>,
    /// Some count was not written as a whole number.
    pub is_malformed: bool,
}
