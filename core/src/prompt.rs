//! What a model is asked: a conversation, and how to answer it.

use crate::{
    Dialect, Json, Message, Part, Raw, Role, Text, ToolCall,
    conversation::{ATTACHMENT_TOKENS, estimate_list_tokens},
    estimate_tokens,
};
use serde::Serialize;
use std::{borrow::Cow, fmt};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    pub messages: Vec<Message>,
    pub parameters: Parameters,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters {
    /// The caller's. A prompt that came in none counts as one of Chat Completions.
    pub dialect: Dialect,
    pub max_output_tokens: Option<u32>,
    /// The router has lowered that limit, to fit a window or a budget.
    pub is_limit_lowered: bool,
    pub temperature: Option<f64>,
    pub stop: Vec<String>,
    pub tools: Vec<ToolDefinition>,
    /// The form that the reply must have, unless that is plain text.
    pub response_format: Option<Raw>,
    /// Parameters that the router does not know, by name.
    pub unknown: Vec<(String, Raw)>,
    pub traceparent: Option<String>,
    /// The caller's `anthropic-beta` header.
    pub betas: Option<String>,
    /// The caller's name for the conversation.
    pub session: Option<String>,
    /// The caller has chosen the model, so even an empty reply is its answer.
    pub is_model_named: bool,
    /// The caller asks for a summary of the conversation to go on from, in place of an answer.
    pub wants_compaction: bool,
    /// The model has refused instructions anywhere but in one first turn.
    pub needs_one_system_turn: bool,
}

/// Something that a model may call.
#[derive(Clone, Debug, PartialEq)]
pub enum ToolDefinition {
    /// One of the pool's, which the router runs.
    Function(Function),
    /// One that the caller runs.
    Callers(Raw),
    /// One that the caller runs, and has defined in a turn of the conversation.
    InTurn(Raw),
    /// One that the provider runs, at a price of its own, such as its web search.
    Hosted { kind: Text, definition: Raw },
}

/// The provider's tools whose kinds start with these change nothing outside the call.
const HARMLESS_HOSTED_TOOLS: [&str; 8] =
    ["web_search", "web_fetch", "file_search", "tool_search", "code_", "image_generation", "google", "urlContext"];

impl ToolDefinition {
    /// Whether the provider runs it, and it may act on the world, as the tools of an MCP server may.
    pub fn may_write(&self) -> bool {
        matches!(self, Self::Hosted { kind, .. } if !HARMLESS_HOSTED_TOOLS.iter().any(|start| kind.to_str().starts_with(start)))
    }

    /// A tool that the provider defines may have only a type, which then stands for its name.
    pub fn name(&self) -> Option<Text> {
        let definition = self.json();
        let function = definition.field("function").unwrap_or(definition);
        function.field("name").or_else(|| function.field("type"))?.text()
    }

    pub fn json(&self) -> Json {
        match self {
            Self::Function(function) => Json::of(function),
            Self::Callers(definition) | Self::InTurn(definition) | Self::Hosted { definition, .. } => {
                definition.json.clone()
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Function {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Json,
}

/// As JSON, for a model to read.
impl fmt::Display for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Json::of(self).fmt(formatter)
    }
}

/// What a request asks of the model that takes it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Needs {
    pub tokens: u64,
    /// The part of `tokens` that is the user's last turn, without what a harness has wrapped it in.
    pub question_tokens: u64,
    /// The part from the model's first turn after that one on, as a tool loop's calls and results are.
    pub later_tokens: u64,
    pub max_output_tokens: Option<u32>,
    pub images: u32,
    /// The caller runs tools of its own, or is reporting their results.
    pub own_tools: bool,
    /// Some of those are run by the provider.
    pub hosted_tools: bool,
    pub own_format: bool,
    /// The question shows examples that a reply's Python will be run on. Only whoever runs them can say.
    pub has_examples: bool,
}

impl Needs {
    pub fn vision(&self) -> bool {
        self.images > 0
    }

    /// All that the request holds besides its question: system prompt, history, tool schemas and tool results.
    pub fn context_tokens(&self) -> u64 {
        self.tokens - self.question_tokens
    }
}

impl Prompt {
    pub fn from_query(query: impl Into<Text>) -> Self {
        Self { messages: vec![Message::new(Role::User, query)], parameters: Parameters::default() }
    }

    pub fn estimated_tokens(&self) -> u64 {
        self.messages.iter().map(Message::estimated_tokens).sum::<u64>() + self.schema_tokens()
    }

    fn schema_tokens(&self) -> u64 {
        estimate_list_tokens(self.parameters.tools.iter().map(ToolDefinition::json))
    }

    /// The turns of instructions that it starts with.
    pub fn instructions(&self) -> &[Message] {
        &self.messages[..Message::leading_instructions(&self.messages)]
    }

    /// Of those and the tools, which providers put first.
    pub fn instruction_tokens(&self) -> u64 {
        self.instructions().iter().map(Message::estimated_tokens).sum::<u64>() + self.schema_tokens()
    }

    pub fn is_blank(&self) -> bool {
        let mut parts = self.messages.iter().flat_map(|message| &message.parts);
        parts.all(|part| matches!(part, Part::Text(text) if text.is_blank()))
    }

    pub fn has_image(&self) -> bool {
        self.messages.iter().any(Message::has_image)
    }

    pub fn needs(&self) -> Needs {
        let words = self.users_words().next();
        let question = words.as_ref().map_or_else(|| self.question_position(), |words| words.position);
        let mut has_model_begun = false;
        let mut needs = Needs {
            tokens: self.schema_tokens(),
            max_output_tokens: self.parameters.max_output_tokens,
            own_tools: !self.parameters.tools.is_empty(),
            hosted_tools: self.parameters.tools.iter().any(|tool| matches!(tool, ToolDefinition::Hosted { .. })),
            own_format: self.parameters.response_format.is_some(),
            ..Needs::default()
        };
        for (at, message) in self.messages.iter().enumerate() {
            let tokens = message.estimated_tokens();
            needs.tokens += tokens;
            needs.images += message.parts.iter().filter(|part| matches!(part, Part::Image(_))).count() as u32;
            needs.own_tools |= message.role == Role::Tool;
            has_model_begun |= at > question && matches!(message.role, Role::Assistant | Role::Tool);
            if at == question {
                needs.question_tokens = tokens;
            } else if has_model_begun {
                needs.later_tokens += tokens;
            }
        }
        if let Some(words) = words.filter(|words| words.was_wrapped) {
            let attachment_tokens = self.messages[question].attachments() as u64 * ATTACHMENT_TOKENS;
            needs.question_tokens = needs.question_tokens.min(estimate_tokens(&words.text) + attachment_tokens);
        }
        needs
    }

    /// The user's last turn, or else the last turn of all.
    pub fn question_position(&self) -> usize {
        let last = self.messages.len().saturating_sub(1);
        self.messages.iter().rposition(|message| message.role == Role::User).unwrap_or(last)
    }

    /// The calls that the model's last turn made. While there are any, a tool loop is under way.
    pub fn open_tool_calls(&self) -> &[ToolCall] {
        let last_reply = self.messages.iter().rfind(|message| message.role == Role::Assistant);
        last_reply.map_or(&[], |reply| &reply.tool_calls)
    }

    /// The prompt with no reasoning but that of the turns that `keeps` holds for.
    pub fn keeping_reasoning(&self, keeps: impl Fn(&Message) -> bool) -> Cow<'_, Self> {
        let mut prompt = Cow::Borrowed(self);
        for (at, message) in self.messages.iter().enumerate() {
            if message.has_reasoning() && !keeps(message) {
                prompt.to_mut().messages[at].replace_reasoning(Raw::no_reasoning());
            }
        }
        prompt
    }

    pub fn last_user_text(&self) -> Cow<'_, str> {
        self.messages.iter().rfind(|message| message.role == Role::User).map(Message::text).unwrap_or_default()
    }
}
