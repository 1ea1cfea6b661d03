//! What atlas-router can call: models, tools, their prices, and running one pair.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

mod endpoint;
mod health;
pub mod hub;
pub mod mcp;
mod meter;
mod model;
mod run;
mod spec;
mod tool;

pub use endpoint::{Endpoint, TextSink};
pub use meter::Meter;
pub use model::Reply;
pub use run::Pool;
pub use spec::{Backend, ModelSpec, PoolSpec, SpecError, ToolSpec};

/// A user's file as text.
pub fn read_text(path: &std::path::Path) -> std::io::Result<String> {
    std::io::read_to_string(atlas_router_core::text::decoded(std::fs::File::open(path)?))
}
