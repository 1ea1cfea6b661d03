//! Codecs between the wire formats of model APIs and the types of `core`. They know nothing of sockets or routing.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

mod allowance;
mod anthropic;
mod blocks;
mod cache;
mod caller;
pub mod chat;
mod check;
mod codec;
mod error;
mod fields;
mod fit;
#[cfg(test)]
mod golden;
mod history;
mod pricing;
mod responses;
#[cfg(test)]
mod round_trip;
mod setting;
#[cfg(test)]
mod translation;
mod upstream;
mod usage;
mod whole_request;

pub use allowance::{Allowance, MAX_MESSAGES, MAX_STOPS};
pub use cache::asks_for_hour_cache;
pub use check::check_reply;
pub use codec::{COMMENT, CallerError, CallerRequest, Codec, Ending, Envelope, ReplyReader, ResponseWriter};
pub use error::read_error;
pub use fit::CachedPart;
pub use history::{seal, unseal};
pub use upstream::{Rules, Target};
pub use whole_request::WholeRequest;

use atlas_router_core::Dialect;

pub fn codec(dialect: Dialect) -> &'static dyn Codec {
    match dialect {
        Dialect::Chat => &chat::Chat,
        Dialect::Responses => &responses::Responses,
        Dialect::Anthropic => &anthropic::Anthropic,
    }
}

fn translator(dialect: Dialect) -> &'static dyn codec::Translator {
    match dialect {
        Dialect::Chat => &chat::Chat,
        Dialect::Responses => &responses::Responses,
        Dialect::Anthropic => &anthropic::Anthropic,
    }
}
