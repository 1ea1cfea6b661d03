//! OpenAI's Responses, as callers speak it to the router and as the router speaks it to upstreams.

mod conversation;
mod output;
mod reply;
mod request;
mod response;
mod translate;

use crate::{CallerError, CallerRequest, Codec, Envelope, ReplyReader, ResponseWriter};
use atlas_router_core::{Dialect, Json, Raw};
use bytes::Bytes;

pub(crate) struct Responses;

impl Codec for Responses {
    fn path(&self) -> &'static str {
        "responses"
    }

    fn read_request(&self, body: Bytes) -> Result<CallerRequest, String> {
        request::read(body)
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::<reply::Reader>::default()
    }

    fn response_writer(&self, envelope: Envelope) -> Box<dyn ResponseWriter> {
        Box::new(response::Response::new(envelope))
    }

    fn write_error(&self, error: &CallerError) -> Json {
        crate::chat::Chat.write_error(error)
    }
}

fn raw(json: Json) -> Raw {
    Raw { dialect: Dialect::Responses, json }
}
