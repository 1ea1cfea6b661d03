//! The vocabulary that the other crates share. Nothing here does I/O.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

mod alpha;
pub mod answer;
mod failure;
mod offer;
mod pair;
pub mod progress;
mod prompt;
pub mod text;
mod usage;

pub use alpha::Alpha;
pub use failure::{Failure, FailureKind, with_causes};
pub use offer::{Abilities, Offer};
pub use pair::Pair;
pub use prompt::{Content, Message, Needs, Parameters, Prompt};
pub use usage::{Prices, Usage, estimate_tokens};
