//! The interface of a model back end.

mod generate;
mod local;
mod refusal;
mod remote;
mod wire;

use crate::Backend;
use atlas_router_core::{Failure, Prompt, Usage};
use futures::stream::BoxStream;
use serde_json::Value;

#[async_trait::async_trait]
pub(crate) trait Model: Send + Sync {
    /// Starts a call. Dropping the stream cancels it. A reply is whole once a chunk has a `finish_reason`.
    async fn start(&self, call: &Call<'_>) -> Result<Chunks, Failure>;
}

pub(crate) type Chunks = BoxStream<'static, Result<Chunk, Failure>>;

pub(crate) async fn load(backend: &Backend) -> Result<Box<dyn Model>, Failure> {
    Ok(match backend {
        Backend::Remote(remote) => Box::new(remote::RemoteModel::new(remote)?),
        Backend::Local(source) => Box::new(local::LocalModel::load(source).await?),
    })
}

pub(crate) struct Call<'a> {
    pub prompt: &'a Prompt,
    /// How many leading messages are the same in many calls, and so worth caching.
    pub preamble: usize,
    pub stream: bool,
}

/// A piece of a reply, or all of one.
#[derive(Debug, Default)]
pub(crate) struct Chunk {
    pub text: String,
    /// Billed, and not part of the answer.
    pub reasoning: String,
    /// Whole calls, or fragments with an `index`.
    pub tool_calls: Vec<Value>,
    pub usage: Option<Usage>,
    pub finish_reason: Option<String>,
    /// Nothing follows, even if the server keeps the connection open.
    pub last: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub text: String,
    /// In OpenAI's shape, as the upstream sent them.
    pub tool_calls: Vec<Value>,
    pub finish_reason: String,
}

impl Reply {
    pub(crate) fn from_text(text: String) -> Self {
        Self { text, tool_calls: Vec::new(), finish_reason: "stop".into() }
    }

    pub(crate) fn add_tool_call(&mut self, mut fragment: Value) {
        let index = fragment.as_object_mut().and_then(|fields| fields.shift_remove("index")).and_then(|i| i.as_u64());
        // Some servers give every call the index 0, and tell them apart by id alone.
        let id = fragment["id"].as_str().filter(|id| !id.is_empty());
        let started = index.and_then(|index| self.tool_calls.get_mut(index as usize));
        match started.filter(|call| id.is_none_or(|id| call["id"] == id)) {
            Some(call) => {
                let more = fragment["function"]["arguments"].as_str().unwrap_or_default();
                if let Some(function) = call.get_mut("function").and_then(Value::as_object_mut) {
                    match function.entry("arguments").or_insert(Value::Null) {
                        Value::String(arguments) => arguments.push_str(more),
                        other => *other = more.into(),
                    }
                }
            }
            None => self.tool_calls.push(fragment),
        }
    }
}
