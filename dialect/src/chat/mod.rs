//! OpenAI's Chat Completions, as callers speak it to the router and as the router speaks it to upstreams.

mod messages;
mod reply;
mod request;
mod response;
mod task;
mod tool_calls;

pub use crate::error::read_error;
pub use crate::pricing::{check_allowed_params, withheld_parameters};
pub use messages::{canonical_messages, read_messages, write_messages};
pub use reply::{StreamReader, read_reply};
pub use request::{CallerRequest, UpstreamRequest, read_request, write_function};
pub use response::{Envelope, write_error};
pub use task::Task;

use atlas_router_core::{Dialect, Json, Raw};

/// Follows the base URL.
pub const PATH: &str = "chat/completions";

fn raw(json: Json) -> Raw {
    Raw { dialect: Dialect::Chat, json }
}

/// What `raw` holds, which must be in this dialect.
fn own(raw: &Raw) -> &Json {
    match raw.dialect {
        Dialect::Chat => &raw.json,
    }
}

/// The text of a field that should be a string, and otherwise nothing.
pub(crate) fn string(value: Option<Json>) -> String {
    value.and_then(|value| value.text()).map(|text| text.to_str().into_owned()).unwrap_or_default()
}
