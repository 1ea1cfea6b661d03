//! A conversation, whichever dialect brought it or will carry it.

use crate::{Json, ModelMark, Text, estimate_tokens, usage::ASCII_CHARS_PER_TOKEN};
use serde::{Deserialize, Serialize};
use std::{borrow::Cow, ops::Deref};

/// About what hosted models charge for a picture of ordinary size. It stands in for other attachments too.
pub(crate) const ATTACHMENT_TOKENS: u64 = 800;
/// Room for the JSON around a message or a part: its names, its role or type, an id, and white space.
const FRAME_BYTES: usize = 96;
/// About half of a reasoning block is its signature, which no model reads.
const REASONING_BYTES_PER_READ_BYTE: usize = 2;
/// Begins the block by which Claude Code names itself. It is meant for no model, and Anthropic discards any block that
/// begins so.
const ATTRIBUTION: &str = "x-anthropic-billing-header:";
const MEDIA: [&str; 5] = ["image", "audio", "video", "file", "document"];

/// A way of writing conversations on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// OpenAI's Chat Completions.
    #[default]
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Anthropic,
}

impl Dialect {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Anthropic];

    pub fn label(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Anthropic => "anthropic",
        }
    }
}

/// JSON that has a meaning in one dialect, and is passed on only to that dialect.
#[derive(Clone, Debug, PartialEq)]
pub struct Raw {
    pub dialect: Dialect,
    pub json: Json,
}

impl Raw {
    /// Stands where a turn had reasoning that no model gets. It adds nothing to a turn in any dialect.
    pub fn no_reasoning() -> Self {
        Self { dialect: Dialect::Chat, json: Json::object([]) }
    }

    /// The JSON, if it is in `dialect`.
    pub fn of(&self, dialect: Dialect) -> Option<&Json> {
        (self.dialect == dialect).then_some(&self.json)
    }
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

impl Part {
    pub fn is_attribution(&self) -> bool {
        let Self::Text(text) = self else { return false };
        text.as_written().trim_start_matches('"').starts_with(ATTRIBUTION) && !text.to_str().trim_end().contains('\n')
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: Text,
    pub name: Text,
    /// Meant to be a JSON object, though models make mistakes.
    pub arguments: Text,
    /// The whole call as it was written, with any fields that the router does not know.
    pub original: Option<Raw>,
}

impl ToolCall {
    /// As a log holds it, with no id.
    pub fn new(name: &str, arguments: &str) -> Self {
        Self { id: Text::default(), name: name.into(), arguments: arguments.into(), original: None }
    }

    /// `None` unless they are JSON. Some servers write nothing for a function that takes nothing.
    pub fn parsed_arguments(&self) -> Option<Json> {
        let written = self.arguments.to_str();
        if written.trim().is_empty() { Some(Json::object([])) } else { Json::parse(written.into_owned()).ok() }
    }

    /// All that a model may read of it.
    pub fn json(&self) -> Json {
        match &self.original {
            Some(original) => original.json.clone(),
            None => Json::of(&[self.name.to_str(), self.arguments.to_str()]),
        }
    }
}

/// One turn, and how it was written. Its content is read through `Deref`, and only this type's methods change it, so that
/// the two stay in step.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    content: Content,
    original: Vec<Raw>,
}

/// What the router understands of a turn.
#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub role: Role,
    pub parts: Vec<Part>,
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's turn answers.
    pub tool_call_id: Option<Text>,
    /// What the model did before it answered, in the form in which that model wants it back.
    pub reasoning: Vec<Raw>,
    /// Asks for all up to the end of the part at this position to be cached. Past the last part, it is for the whole turn.
    pub cache_markers: Vec<(usize, Raw)>,
}

impl Content {
    pub fn new(role: Role, parts: Vec<Part>) -> Self {
        Self {
            role,
            parts,
            tool_calls: Vec::new(),
            tool_call_id: None,
            reasoning: Vec::new(),
            cache_markers: Vec::new(),
        }
    }
}

impl Deref for Message {
    type Target = Content;

    fn deref(&self) -> &Content {
        &self.content
    }
}

/// A turn that the router writes itself.
impl From<Content> for Message {
    fn from(content: Content) -> Self {
        Self { content, original: Vec::new() }
    }
}

impl Message {
    pub fn new(role: Role, text: impl Into<Text>) -> Self {
        Self::with_parts(role, vec![Part::Text(text.into())])
    }

    pub fn with_parts(role: Role, parts: Vec<Part>) -> Self {
        Content::new(role, parts).into()
    }

    pub fn tool_result(call_id: Text, result: impl Into<Text>) -> Self {
        Content { tool_call_id: Some(call_id), ..Content::new(Role::Tool, vec![Part::Text(result.into())]) }.into()
    }

    /// Several turns of instructions as one system turn.
    pub fn joined_instructions(turns: impl IntoIterator<Item = Self>) -> Self {
        let mut system = Content::new(Role::System, Vec::new());
        for turn in turns {
            let markers = &turn.cache_markers;
            for (at, part) in turn.parts.iter().enumerate().filter(|(_, part)| !part.is_attribution()) {
                let marker_at = |at| markers.binary_search_by_key(&at, |(marked, _)| *marked).ok();
                let is_last = at + 1 == turn.parts.len();
                let found = marker_at(at).or(marker_at(at + 1).filter(|_| is_last));
                system.cache_markers.extend(found.map(|found| (system.parts.len(), markers[found].1.clone())));
                system.parts.push(part.clone());
            }
        }
        // Parts are kept apart only where they must be, since some servers take nothing but a string here.
        let texts =
            system.parts.iter().map(|part| if let Part::Text(text) = part { Some(text.to_str()) } else { None });
        if system.cache_markers.is_empty()
            && system.parts.len() > 1
            && let Some(texts) = texts.collect::<Option<Vec<_>>>()
        {
            system.parts = vec![Part::Text(texts.join("\n\n").into())];
        }
        system.into()
    }

    /// A turn whose `content` was read from `original`.
    pub fn as_written(content: Content, original: Vec<Raw>) -> Self {
        Self { content, original }
    }

    /// The turn as it was written: a message, or its blocks or items. Its own dialect gets this, and so loses nothing
    /// that the router does not know. It is empty if the router wrote the turn, or has changed it.
    pub fn original(&self) -> &[Raw] {
        &self.original
    }

    /// From now on, every dialect writes the turn from its content.
    pub fn edit(&mut self) -> &mut Content {
        self.original.clear();
        &mut self.content
    }

    /// Adds what was written next in the same turn. It is for the readers of a dialect, whose every piece has its original.
    pub fn append(&mut self, next: Self) {
        let parts_before = self.parts.len();
        let markers = next.content.cache_markers.into_iter().map(|(at, marker)| (parts_before + at, marker));
        self.content.cache_markers.extend(markers);
        self.content.parts.extend(next.content.parts);
        self.content.tool_calls.extend(next.content.tool_calls);
        self.content.reasoning.extend(next.content.reasoning);
        self.original.extend(next.original);
    }

    /// The ids of its calls, or that of the call which it answers.
    pub fn call_ids(&self) -> impl Iterator<Item = &Text> {
        self.tool_calls.iter().map(|call| &call.id).chain(&self.tool_call_id)
    }

    /// Takes a new id for each of `call_ids`. All else stays as it was written.
    pub fn replace_call_ids(&mut self, new_ids: Vec<String>) {
        let Content { tool_calls, tool_call_id, .. } = &mut self.content;
        let ids = tool_calls.iter_mut().map(|call| &mut call.id).chain(tool_call_id);
        let mut changes = Vec::new();
        for (id, new_id) in ids.zip(new_ids) {
            let new_json = Json::of(&new_id);
            match std::mem::replace(id, new_id.into()) {
                Text::Quoted(old_json) => changes.push((old_json, new_json)),
                // An id that was left out has no place to be written in.
                Text::Plain(_) => self.original.clear(),
            }
        }
        // Ids are in the order of the pieces that hold them.
        let mut changes = changes.into_iter().peekable();
        for Raw { json: piece, .. } in &mut self.original {
            let within = std::iter::from_fn(|| changes.next_if(|(old, _)| piece.range_of(old).is_some()));
            *piece = piece.with_parts_replaced(within.collect());
        }
    }

    /// The model that wrote it, which only the ids of tool calls can tell.
    pub fn author(&self) -> Option<ModelMark> {
        ModelMark::on(&self.tool_calls.first()?.id.to_str())
    }

    /// Whether it has reasoning that some model may get.
    pub fn has_reasoning(&self) -> bool {
        self.reasoning.iter().any(|reasoning| reasoning.json.as_str() != "{}")
    }

    /// The other dialects keep their pieces, since what is not reasoning in them is still of use.
    pub fn replace_reasoning(&mut self, reasoning: Raw) {
        self.content.reasoning = vec![reasoning];
        self.original.retain(|piece| piece.dialect != Dialect::Chat);
    }

    /// How many of `turns` are the instructions that they start with.
    pub fn leading_instructions(turns: &[Self]) -> usize {
        turns.iter().take_while(|turn| turn.is_instruction()).count()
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

    pub fn has_media(&self) -> bool {
        self.has_image() || self.parts.iter().any(|part| matches!(part, Part::Unknown(part) if is_media(&part.json)))
    }

    /// How many parts are not text.
    pub fn attachments(&self) -> usize {
        self.parts.iter().filter(|part| !matches!(part, Part::Text(_))).count()
    }

    pub fn estimated_tokens(&self) -> u64 {
        let calls = estimate_list_tokens(self.tool_calls.iter().map(ToolCall::json));
        let text = match self.parts.as_slice() {
            [Part::Text(only)] => only.estimated_tokens(),
            _ => estimate_tokens(&self.text()),
        };
        text + self.attachments() as u64 * ATTACHMENT_TOKENS + calls + self.unread_tokens()
    }

    /// Of what the upstream is sent besides the parts and calls, such as `reasoning_content`, which a model may read.
    pub(crate) fn unread_tokens(&self) -> u64 {
        let bytes = match self.chat_original() {
            Some(original) => self.bytes_beside_parts(original),
            None => self.bytes_of_unknown_parts_and_reasoning(),
        };
        (bytes / ASCII_CHARS_PER_TOKEN) as u64
    }

    /// Servers of this dialect pass on fields that no schema has. Those of the others refuse them.
    pub(crate) fn chat_original(&self) -> Option<&Json> {
        self.original.first()?.of(Dialect::Chat)
    }

    fn bytes_of_unknown_parts_and_reasoning(&self) -> usize {
        let part_bytes = self.parts.iter().map(|part| match part {
            Part::Unknown(unknown) if !is_media(&unknown.json) => unknown.json.as_str().len(),
            _ => 0,
        });
        let reasoning_bytes: usize = self.reasoning.iter().map(|reasoning| reasoning.json.as_str().len()).sum();
        part_bytes.sum::<usize>() + reasoning_bytes / REASONING_BYTES_PER_READ_BYTE
    }

    fn bytes_beside_parts(&self, original: &Json) -> usize {
        let part_bytes = self.parts.iter().map(|part| match part {
            Part::Text(text) | Part::Image(text) => text.as_written().len() + FRAME_BYTES,
            Part::Unknown(unknown) if is_media(&unknown.json) => unknown.json.as_str().len(),
            Part::Unknown(_) => 0,
        });
        let call_bytes = self.tool_calls.iter().map(|call| call.json().as_str().len());
        let read_bytes = FRAME_BYTES + part_bytes.chain(call_bytes).sum::<usize>();
        original.as_str().len().saturating_sub(read_bytes)
    }
}

/// Its bytes are no text, and say little of its tokens.
pub(crate) fn is_media(part: &Json) -> bool {
    let kind = part.field("type").and_then(|kind| kind.text());
    kind.is_some_and(|kind| MEDIA.iter().any(|medium| kind.to_str().contains(medium)))
}

/// Of tool calls or schemas, which a model reads as compact JSON.
pub(crate) fn estimate_list_tokens(items: impl ExactSizeIterator<Item = Json>) -> u64 {
    if items.len() == 0 { 0 } else { estimate_tokens(Json::list(items).compact().as_str()) }
}
