//! MCP servers as tools.

mod catalog;
mod connect;
mod dense;
mod file;
mod http;
mod listing;
mod program;
mod result;
mod search;
mod server;
mod servers;
mod spec;
mod stdio;
mod supervisor;
mod toolbox;
mod transport;
mod turns;

pub use catalog::{Catalog, Entry};
pub use listing::{ServerListing, ToolListing};
pub use turns::first_prompt;

pub(crate) use file::read_servers_file;
pub(crate) use spec::ServerTable;
pub(crate) use toolbox::Toolbox;
pub(crate) use transport::ServerSpec;
