//! What each dialect implements.

use crate::setting::{Fields, FunctionTool, Setting};
use atlas_router_core::{Chunk, Delta, Failure, Json, JsonWriter, Message, Prompt, Reply, Usage};
use bytes::Bytes;

/// A server-sent event that every client ignores.
pub const COMMENT: &[u8] = b": keep-alive\n\n";

pub trait Codec: Sync {
    /// Follows the base URL.
    fn path(&self) -> &'static str;

    /// The result shares the bytes of `body`.
    fn read_request(&self, body: Bytes) -> Result<CallerRequest, String>;

    /// For one reply of an upstream.
    fn reply_reader(&self) -> Box<dyn ReplyReader>;

    /// For one answer to a caller.
    fn response_writer(&self, envelope: Envelope) -> Box<dyn ResponseWriter>;

    fn write_error(&self, error: &CallerError) -> Json;
}

/// The steps by which `Target` writes a request for an upstream.
pub(crate) trait Translator: Sync {
    /// The parameters that the router reads or writes itself. No caller's spelling of one is passed on.
    fn own_parameters(&self) -> &'static [&'static str];

    /// What a parameter in this dialect means, if the other dialects may have it too.
    fn read_setting(&self, name: &str, value: &Json) -> Option<Vec<Setting>>;

    /// `None` if this dialect cannot say it.
    fn write_setting(&self, setting: &Setting) -> Option<Vec<(&'static str, Json)>>;

    /// `None` for a tool that is more than a function.
    fn read_function(&self, tool: &Json) -> Option<FunctionTool>;

    fn write_function(&self, function: FunctionTool) -> Json;

    /// What a turn in this dialect has that no other dialect is told, and that leaves its meaning alone.
    fn hints_in(&self, _original: &Json) -> Vec<&'static str> {
        Vec::new()
    }

    /// Adds or takes away what the dialect's servers insist on.
    fn complete(&self, prompt: &Prompt, stream: bool, fields: &mut Fields);

    /// As fields of the request. No part is in another dialect.
    fn write_conversation(&self, writer: &mut JsonWriter, messages: &[Message]);
}

pub struct CallerRequest {
    pub model: String,
    pub prompt: Prompt,
    pub stream: bool,
    /// Only Chat Completions leaves usage out of a stream unless it is asked for.
    pub include_usage: bool,
}

pub trait ReplyReader: Send {
    /// A reply that is not a stream.
    fn read_whole(&mut self, body: Bytes) -> Result<Chunk, Failure>;

    /// The data of one server-sent event.
    fn read_event(&mut self, data: String) -> Result<Chunk, Failure>;
}

/// What a response begins with.
#[derive(Default)]
pub struct Envelope {
    pub id: String,
    pub model: String,
    /// Seconds since 1970.
    pub created: i64,
    pub include_usage: bool,
    /// What is known or guessed of the input, for a stream that tells it at its start.
    pub usage: Usage,
}

/// What a response ends with.
pub struct Ending<'a> {
    pub reply: &'a Reply,
    pub usage: Usage,
    pub cost_usd: f64,
}

pub struct CallerError<'a> {
    pub status: u16,
    /// In OpenAI's words, such as `invalid_request_error`.
    pub kind: &'a str,
    pub code: &'a str,
    pub message: &'a str,
    pub cost_usd: f64,
}

/// Writes a response whole, or as server-sent events with their framing.
pub trait ResponseWriter: Send {
    fn whole(&mut self, ending: &Ending) -> Vec<u8>;

    fn opening(&mut self) -> Vec<u8>;

    /// For a stream that was opened before it was known which model answers. Only one of Responses is.
    fn set_model(&mut self, _model: &str) {}

    fn delta(&mut self, delta: Delta) -> Vec<u8>;

    /// Shows a reader that the stream is alive. Some clients count only events, and no comments.
    fn keep_alive(&mut self) -> Vec<u8> {
        COMMENT.into()
    }

    /// What follows the deltas: the tool calls, and the end.
    fn closing(&mut self, ending: &Ending) -> Vec<u8>;

    /// Ends a stream that has failed.
    fn failure(&mut self, error: &CallerError) -> Vec<u8>;
}
