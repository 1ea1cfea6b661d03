//! What a run uses, as it uses it.

use atlas_router_core::Usage;

/// What a run has used and done so far. The caller owns it, so it outlives a run that fails or is cancelled.
#[derive(Debug, Default)]
pub struct Meter {
    pub usage: Usage,
    pub tool_calls: u32,
    /// Each tool call and its result, shortened, for a judge to read.
    pub trace: Vec<String>,
    /// Some of the answer has reached the caller, so no other pair can take over.
    pub streamed: bool,
    /// A tool may have changed something, so the work must not be repeated.
    pub wrote: bool,
}
