//! A conversation, whichever dialect brought it or will carry it.

use crate::{Json, Text, estimate_tokens, usage::ASCII_CHARS_PER_TOKEN};
use std::borrow::Cow;

/// About what hosted models charge for a picture of ordinary size. It stands in for other attachments too.
pub(crate) const ATTACHMENT_TOKENS: u64 = 800;
/// Room for the JSON around a message or a part: its names, its role or type, an id, and white space.
const FRAME_BYTES: usize = 96;
const MEDIA: [&str; 5] = ["image", "audio", "video", "file", "document"];

/// A way of writing conversations on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// OpenAI's Chat Completions.
    Chat,
}

/// JSON that has a meaning in one dialect, and is passed on only to that dialect.
#[derive(Clone, Debug, PartialEq)]
pub struct Raw {
    pub dialect: Dialect,
    pub json: Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
    /// The result of a tool call.
    Tool,
    /// Logs may hold other roles. Requests may not.
    Other,
}

impl Role {
    const KNOWN: [Self; 5] = [Self::System, Self::Developer, Self::User, Self::Assistant, Self::Tool];

    pub fn named(name: &str) -> Self {
        Self::KNOWN.into_iter().find(|role| role.label() == name).unwrap_or(Self::Other)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Developer => "developer",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
            Self::Other => "other",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(Text),
    /// An `https:` or `data:` URL.
    Image(Text),
    /// Such as a file or a recording.
    Unknown(Raw),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: Text,
    pub name: Text,
    /// Meant to be a JSON object, though models make mistakes.
    pub arguments: Text,
    /// The whole call as it was written, with any fields that the router does not know.
    pub original: Raw,
}

/// One turn. A turn that was read from the wire is never edited, since `original` would no longer match it.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    pub parts: Vec<Part>,
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's turn answers.
    pub tool_call_id: Option<Text>,
    /// The whole turn as it was written. Its own dialect gets this, and so loses nothing that the router does not know.
    pub original: Option<Raw>,
}

impl Message {
    pub fn new(role: Role, text: impl Into<Text>) -> Self {
        Self::with_parts(role, vec![Part::Text(text.into())])
    }

    pub fn with_parts(role: Role, parts: Vec<Part>) -> Self {
        Self { role, parts, tool_calls: Vec::new(), tool_call_id: None, original: None }
    }

    pub fn is_instruction(&self) -> bool {
        matches!(self.role, Role::System | Role::Developer)
    }

    /// The text parts as one string. Parts that would run together get a line break between them.
    pub fn text(&self) -> Cow<'_, str> {
        if let [Part::Text(only)] = self.parts.as_slice() {
            return only.to_str();
        }
        let mut joined = String::new();
        for part in &self.parts {
            let Part::Text(text) = part else { continue };
            let text = text.to_str();
            if joined.ends_with(|c: char| !c.is_whitespace()) && text.starts_with(|c: char| !c.is_whitespace()) {
                joined.push('\n');
            }
            joined.push_str(&text);
        }
        Cow::Owned(joined)
    }

    pub fn has_image(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Image(_)))
    }

    pub(crate) fn has_media(&self) -> bool {
        self.has_image() || self.parts.iter().any(|part| matches!(part, Part::Unknown(part) if is_media(&part.json)))
    }

    /// How many parts are not text.
    pub fn attachments(&self) -> usize {
        self.parts.iter().filter(|part| !matches!(part, Part::Text(_))).count()
    }

    pub fn estimated_tokens(&self) -> u64 {
        let calls = estimate_list_tokens(self.tool_calls.iter().map(|call| call.original.json.clone()));
        let text = match self.parts.as_slice() {
            [Part::Text(only)] => only.estimated_tokens(),
            _ => estimate_tokens(&self.text()),
        };
        text + self.attachments() as u64 * ATTACHMENT_TOKENS + calls + self.unread_tokens()
    }

    /// Of what the upstream is sent besides the parts and calls, such as `reasoning_content`, which a model may read.
    pub(crate) fn unread_tokens(&self) -> u64 {
        let Some(original) = &self.original else { return 0 };
        let part_bytes = self.parts.iter().map(|part| match part {
            Part::Text(text) | Part::Image(text) => text.as_written().len() + FRAME_BYTES,
            Part::Unknown(unknown) if is_media(&unknown.json) => unknown.json.as_str().len(),
            Part::Unknown(_) => 0,
        });
        let call_bytes = self.tool_calls.iter().map(|call| call.original.json.as_str().len());
        let read_bytes = FRAME_BYTES + part_bytes.chain(call_bytes).sum::<usize>();
        (original.json.as_str().len().saturating_sub(read_bytes) / ASCII_CHARS_PER_TOKEN) as u64
    }
}

/// Its bytes are no text, and say little of its tokens.
fn is_media(part: &Json) -> bool {
    let kind = part.field("type").and_then(|kind| kind.text());
    kind.is_some_and(|kind| MEDIA.iter().any(|medium| kind.to_str().contains(medium)))
}

/// Of tool calls or schemas, which a model reads as compact JSON.
pub(crate) fn estimate_list_tokens(items: impl ExactSizeIterator<Item = Json>) -> u64 {
    if items.len() == 0 { 0 } else { estimate_tokens(Json::list(items).compact().as_str()) }
}
