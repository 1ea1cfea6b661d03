//! What one program may use. The router or the kernel enforces each, and never the program's own process.

use std::time::Duration;

/// For each program, not counting the time that it waits for tools or for its turn.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Room for the interpreter and some millions of objects.
pub(super) const MAX_MEMORY_BYTES: u64 = 512 << 20;
/// Scratch files may be held in memory too.
pub(super) const MAX_SCRATCH_BYTES: u64 = 16 << 20;
/// Few enough to be measured many times a second.
pub(super) const MAX_SCRATCH_FILES: usize = 1000;
/// The output goes into a prompt, where this is some 16,000 tokens.
pub(super) const MAX_OUTPUT_BYTES: usize = 64 << 10;
