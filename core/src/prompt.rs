//! What a model is asked: a conversation, and how to answer it.

use crate::{Json, Message, Raw, Role, Text, conversation::estimate_list_tokens};
use serde::Serialize;
use std::{borrow::Cow, fmt};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    pub messages: Vec<Message>,
    pub parameters: Parameters,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters {
    pub max_output_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub stop: Vec<String>,
    pub tools: Vec<ToolDefinition>,
    /// The form that the reply must have, unless that is plain text.
    pub response_format: Option<Raw>,
    /// Parameters that the router does not know, by name.
    pub unknown: Vec<(String, Raw)>,
    pub traceparent: Option<String>,
}

/// Something that a model may call.
#[derive(Clone, Debug, PartialEq)]
pub enum ToolDefinition {
    /// One of the pool's, which the router runs.
    Function(Function),
    /// One that the caller runs.
    Callers(Raw),
    /// One that the provider runs, at a price of its own, such as its web search.
    Hosted { kind: Text, definition: Raw },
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
    pub max_output_tokens: Option<u32>,
    pub vision: bool,
    /// The caller runs tools of its own, or is reporting their results.
    pub own_tools: bool,
    pub own_format: bool,
}

impl Prompt {
    pub fn from_query(query: impl Into<Text>) -> Self {
        Self { messages: vec![Message::new(Role::User, query)], parameters: Parameters::default() }
    }

    pub fn estimated_tokens(&self) -> u64 {
        let schemas = self.parameters.tools.iter().map(|tool| match tool {
            ToolDefinition::Function(function) => Json::of(function),
            ToolDefinition::Callers(definition) | ToolDefinition::Hosted { definition, .. } => definition.json.clone(),
        });
        self.messages.iter().map(Message::estimated_tokens).sum::<u64>() + estimate_list_tokens(schemas)
    }

    pub fn is_blank(&self) -> bool {
        self.messages.iter().all(|message| message.attachments() == 0 && message.text().trim().is_empty())
    }

    pub fn has_image(&self) -> bool {
        self.messages.iter().any(Message::has_image)
    }

    pub fn needs(&self) -> Needs {
        let has_tool_result = self.messages.iter().any(|message| message.role == Role::Tool);
        Needs {
            tokens: self.estimated_tokens(),
            max_output_tokens: self.parameters.max_output_tokens,
            vision: self.has_image(),
            own_tools: !self.parameters.tools.is_empty() || has_tool_result,
            own_format: self.parameters.response_format.is_some(),
        }
    }

    pub fn last_user_text(&self) -> Cow<'_, str> {
        self.messages.iter().rfind(|message| message.role == Role::User).map(Message::text).unwrap_or_default()
    }
}
