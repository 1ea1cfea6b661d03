//! Anthropic's Messages, as callers speak it to the router and as the router speaks it to upstreams.

mod conversation;
mod reply;
mod request;
mod response;
mod translate;

use crate::{CallerError, CallerRequest, Codec, Envelope, ReplyReader, ResponseWriter};
use atlas_router_core::{Dialect, Json, Raw};
use bytes::Bytes;

pub(crate) struct Anthropic;

impl Codec for Anthropic {
    fn path(&self) -> &'static str {
        "messages"
    }

    fn read_request(&self, body: Bytes) -> Result<CallerRequest, String> {
        request::read(body)
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::<reply::Reader>::default()
    }

    fn response_writer(&self, envelope: Envelope) -> Box<dyn ResponseWriter> {
        Box::new(response::MessageWriter::new(envelope))
    }

    fn write_error(&self, error: &CallerError) -> Json {
        response::write_error(error)
    }
}

fn raw(json: Json) -> Raw {
    Raw { dialect: Dialect::Anthropic, json }
}
