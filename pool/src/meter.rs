//! What a run uses, as it uses it.

use atlas_router_core::{Usage, text::shorten};

/// Enough for a judge to see what was asked, and what came of it.
const TRACED_CALL_BYTES: usize = 1000;
const TRACED_OUTPUT_BYTES: usize = 2000;

/// What a run has used and done so far. The caller owns it, so it outlives a run that fails or is cancelled.
#[derive(Debug, Default)]
pub struct Meter {
    pub usage: Usage,
    /// Dollars for `usage`. Each call has its own price, since that may depend on its size.
    pub tokens_usd: f64,
    pub tool_calls: u32,
    /// Each tool call and its result, shortened, for a judge to read.
    pub trace: Vec<String>,
    /// Some of the answer has reached the caller, so no other pair can take over.
    pub streamed: bool,
    /// A tool may have changed something, so the work must not be repeated.
    pub wrote: bool,
}

impl Meter {
    pub(crate) fn record(&mut self, call: &str, output: &Result<String, String>) {
        let (verb, text) = match output {
            Ok(result) => ("gave", result),
            Err(error) => ("failed with", error),
        };
        let call = shorten(call, TRACED_CALL_BYTES);
        self.trace.push(format!("{call} {verb} {}", shorten(text, TRACED_OUTPUT_BYTES)));
    }
}
