//! Codecs between the wire formats of model APIs and the types of `core`. They know nothing of sockets or routing.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

mod allowance;
pub mod chat;
mod error;
mod pricing;
mod usage;
mod writer;

pub use allowance::{Allowance, MAX_MESSAGES, MAX_STOPS};
