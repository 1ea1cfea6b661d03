//! A conversation and its generation parameters, in OpenAI's shape so that nothing is lost on the way upstream.

use crate::estimate_tokens;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::borrow::Cow;

/// About what hosted models charge for a picture of ordinary size.
const IMAGE_TOKENS: u64 = 800;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: Option<Content>,
    /// Such as `name`, `tool_calls` and `tool_call_id`.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "content must be a string or a list of parts")]
pub enum Content {
    Text(String),
    Parts(Vec<Value>),
}

impl Message {
    pub fn new(role: &str, text: impl Into<String>) -> Self {
        Self { role: role.to_owned(), content: Some(Content::Text(text.into())), extra: Map::new() }
    }

    pub fn is_instruction(&self) -> bool {
        self.role == "system" || self.role == "developer"
    }

    /// The text parts as one string. Parts that would run together get a line break between them.
    pub fn text(&self) -> Cow<'_, str> {
        if let Some(Content::Text(text)) = &self.content {
            return Cow::Borrowed(text);
        }
        let mut joined = String::new();
        for text in self.parts().iter().filter_map(|part| part["text"].as_str()) {
            if joined.ends_with(|c: char| !c.is_whitespace()) && text.starts_with(|c: char| !c.is_whitespace()) {
                joined.push('\n');
            }
            joined.push_str(text);
        }
        Cow::Owned(joined)
    }

    /// How many parts are not text.
    pub fn images(&self) -> usize {
        self.parts().iter().filter(|part| !part["text"].is_string()).count()
    }

    pub fn estimated_tokens(&self) -> u64 {
        let calls = self.extra.get("tool_calls").map_or(0, |calls| estimate_tokens(&calls.to_string()));
        estimate_tokens(&self.text()) + self.images() as u64 * IMAGE_TOKENS + calls
    }

    fn parts(&self) -> &[Value] {
        match &self.content {
            Some(Content::Parts(parts)) => parts,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters {
    pub max_output_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub stop: Vec<String>,
    /// Parameters that the router does not know, for the upstream.
    pub extra: Map<String, Value>,
    pub traceparent: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    pub messages: Vec<Message>,
    pub parameters: Parameters,
}

/// What a request asks of the model that takes it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Needs {
    pub tokens: u64,
    pub max_output_tokens: Option<u32>,
    pub vision: bool,
    pub own_tools: bool,
    pub own_format: bool,
}

impl Prompt {
    pub fn from_query(query: impl Into<String>) -> Self {
        Self { messages: vec![Message::new("user", query)], parameters: Parameters::default() }
    }

    pub fn estimated_tokens(&self) -> u64 {
        let schemas = self.parameters.extra.get("tools").map_or(0, |tools| estimate_tokens(&tools.to_string()));
        self.messages.iter().map(Message::estimated_tokens).sum::<u64>() + schemas
    }

    pub fn is_blank(&self) -> bool {
        self.messages.iter().all(|message| message.images() == 0 && message.text().trim().is_empty())
    }

    pub fn needs(&self) -> Needs {
        Needs {
            tokens: self.estimated_tokens(),
            max_output_tokens: self.parameters.max_output_tokens,
            vision: self.messages.iter().any(|message| message.images() > 0),
            own_tools: self.brings_tools(),
            own_format: self.brings_format(),
        }
    }

    /// The caller runs tools of its own, or is reporting their results.
    fn brings_tools(&self) -> bool {
        self.parameters.extra.get("tools").and_then(Value::as_array).is_some_and(|tools| !tools.is_empty())
            || self.messages.iter().any(|message| message.role == "tool")
    }

    fn brings_format(&self) -> bool {
        self.parameters
            .extra
            .get("response_format")
            .is_some_and(|format| format.is_object() && format["type"] != "text")
    }

    pub fn last_user_text(&self) -> Cow<'_, str> {
        self.messages.iter().rfind(|message| message.role == "user").map(Message::text).unwrap_or_default()
    }
}
