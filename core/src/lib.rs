//! The vocabulary that the other crates share. Nothing here does I/O.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

mod alpha;
pub mod answer;
mod blocks;
mod checks;
mod conversation;
mod failure;
pub mod image;
mod json;
mod json_writer;
mod mode;
mod model_mark;
mod offer;
mod pair;
mod permission;
pub mod progress;
mod prompt;
pub mod python;
mod reply;
mod scan;
pub mod schema;
mod task;
pub mod text;
mod usage;
mod window;
mod wrapping;

pub use alpha::Alpha;
pub use checks::{Check, Checks};
pub use conversation::{Content, Dialect, Message, Part, Raw, Role, ToolCall};
pub use failure::{Failure, FailureKind, with_causes};
pub use json::Json;
pub use json_writer::JsonWriter;
pub use mode::Mode;
pub use model_mark::ModelMark;
pub use offer::{Abilities, Lack, Offer};
pub use pair::Pair;
pub use permission::Permission;
pub use prompt::{Function, Needs, Parameters, Prompt, ToolDefinition};
pub use reply::{Chunk, Citation, Delta, FinishReason, Reply, ReportedUsage};
pub use text::Text;
pub use usage::{
    CACHE_WRITE_MULTIPLE, LEAST_CACHED_TOKENS, LongContext, MOST_OUTPUT_TOKENS, Prices, Usage, estimate_tokens,
    is_default,
};
pub use window::{LARGEST_WINDOW, PromptSize, TOKENS_PER_MESSAGE, careful_tokens};
