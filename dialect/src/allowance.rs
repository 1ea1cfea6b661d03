//! How many pieces a request or a reply may come apart into, so that its memory stays in proportion to its size.

use atlas_router_core::{Failure, FailureKind};

/// Far past the longest agent's run that fits a context window.
pub const MAX_MESSAGES: usize = 10_000;
/// Four times what OpenAI takes.
pub const MAX_STOPS: usize = 16;
/// Enough for any small request.
const FREE_PIECES: usize = 1000;
/// A tool is held again in another dialect, where it may be much longer.
const PIECES_PER_TOOL: usize = 4;
/// A piece takes about a hundred bytes of memory, and the shortest text part takes 26 as JSON.
const BYTES_PER_PIECE: usize = 24;
/// Far more blocks and citations than a model writes in one reply.
const MAX_REPLY_PIECES: usize = 10_000;

/// Is drawn on while a request is read, so that one past a limit is refused before it has cost much.
pub struct Allowance {
    messages: usize,
    pieces: usize,
}

impl Allowance {
    pub fn for_request(bytes: usize) -> Self {
        Self { messages: MAX_MESSAGES, pieces: FREE_PIECES + bytes / BYTES_PER_PIECE }
    }

    /// For a user's own files.
    pub fn unlimited() -> Self {
        Self { messages: usize::MAX, pieces: usize::MAX }
    }

    /// A message comes with one piece, for its text.
    pub fn take_message(&mut self) -> Result<(), String> {
        let over = || format!("`messages` is over the limit of {MAX_MESSAGES}");
        self.messages = self.messages.checked_sub(1).ok_or_else(over)?;
        self.pieces = self.pieces.saturating_add(1);
        Ok(())
    }

    pub fn take_tool(&mut self) -> Result<(), String> {
        (0..PIECES_PER_TOOL).try_for_each(|_| self.take_piece())
    }

    /// For a part, a tool call, a tool or a parameter.
    pub fn take_piece(&mut self) -> Result<(), String> {
        let over = || {
            format!(
                "the request has too many parts, tool calls, tools and parameters: \
                 the limit is {FREE_PIECES}, and one more for every {BYTES_PER_PIECE} bytes of its size"
            )
        };
        self.pieces = self.pieces.checked_sub(1).ok_or_else(over)?;
        Ok(())
    }
}

/// Counts the blocks, items and citations of one reply.
#[derive(Default)]
pub(crate) struct ReplyPieces(usize);

impl ReplyPieces {
    pub fn take(&mut self) -> Result<(), Failure> {
        self.0 += 1;
        if self.0 <= MAX_REPLY_PIECES {
            return Ok(());
        }
        Err(FailureKind::Broken.because(format!("the reply is over the limit of {MAX_REPLY_PIECES} blocks")))
    }
}
