//! MCP servers as tools.

mod catalog;
mod dense;
mod http;
mod listing;
mod program;
mod search;
mod server;
mod servers;
mod spec;
mod stdio;
mod toolbox;
mod turns;

pub use catalog::{Catalog, Entry};
pub use listing::{ServerListing, ToolListing};
pub use turns::first_prompt;

pub(crate) use spec::{ServerTable, Transport, read_servers_file};
pub(crate) use toolbox::Toolbox;
