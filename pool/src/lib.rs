//! What atlas-router can call: models, tools, their prices, and running one pair.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

mod endpoint;
mod failure;
mod health;
pub mod hub;
pub mod mcp;
mod model;
mod pair;
mod prompt;
mod run;
mod spec;
pub mod text;
mod tool;
mod usage;

pub use endpoint::{Endpoint, TextSink};
pub use failure::{Failure, FailureKind};
pub use model::Reply;
pub use pair::Pair;
pub use prompt::{Content, Message, Needs, Prompt, Settings};
pub use run::Pool;
pub use spec::{Abilities, Backend, ModelSpec, PoolSpec, SpecError, ToolSpec};
pub use usage::{Meter, Prices, Usage, estimate_tokens};
