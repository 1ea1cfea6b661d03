//! What atlas-router can call: models, tools, their prices, and running one pair.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

mod activity;
mod budget;
mod builtin;
mod caller;
mod checks;
mod diagnosis;
mod endpoint;
mod full_text;
mod http;
pub mod hub;
pub mod limits;
pub mod mcp;
mod meter;
mod model;
mod pool;
mod resources;
mod sandbox;
mod spec;
pub mod sqlite;
mod tool;
mod values;
mod variables;

pub use activity::{Activities, Activity, Callee};
pub use budget::{Budget, Reservations, Room, SpendLimit};
pub use caller::{Caller, Charge, Purpose, SoleCaller};
pub use checks::Checker;
pub use diagnosis::Finding;
pub use endpoint::{LONGEST_STREAM, Sink, StandIn};
pub use http::{crypto_provider, http_client};
pub use meter::Meter;
pub use model::{ANTHROPIC_VERSION, Backend, ModelSpec};
pub use pool::Pool;
pub use resources::Embedder;
pub use spec::{AUTO, PoolSpec, SpecError, ToolSpec};

/// A user's file as text.
pub fn read_text(path: &std::path::Path) -> std::io::Result<String> {
    std::io::read_to_string(atlas_router_core::text::decoded(std::fs::File::open(path)?))
}
