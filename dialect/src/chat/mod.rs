//! OpenAI's Chat Completions, as callers speak it to the router and as the router speaks it to upstreams.

mod messages;
mod reasoning;
mod reply;
mod request;
mod response;
mod task;
mod tool_calls;
mod translate;

pub use messages::{canonical_messages, read_messages, write_messages};
pub use task::TaskParameters;
pub use translate::write_function;

use crate::{CallerError, CallerRequest, Codec, Envelope, ReplyReader, ResponseWriter};
use atlas_router_core::{Dialect, Json, Raw};
use bytes::Bytes;

pub(crate) struct Chat;

impl Codec for Chat {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn read_request(&self, body: Bytes) -> Result<CallerRequest, String> {
        request::read(body)
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::<reply::Reader>::default()
    }

    fn response_writer(&self, envelope: Envelope) -> Box<dyn ResponseWriter> {
        Box::new(response::Completion::new(envelope))
    }

    fn write_error(&self, error: &CallerError) -> Json {
        response::write_error(error)
    }
}

fn raw(json: Json) -> Raw {
    Raw { dialect: Dialect::Chat, json }
}
