//! MCP servers as tools.

mod catalog;
mod program;
mod search;
mod server;
mod spec;
mod toolbox;
mod turns;

pub use catalog::{Catalog, Entry, ServerListing, ToolListing};
pub use search::Embedder;
pub use spec::McpSpec;
pub use toolbox::Toolbox;
pub use turns::first_prompt;

pub(crate) use program::ProgramSession;
pub(crate) use spec::{Listing, ToolTable};
pub(crate) use turns::TurnSession;
