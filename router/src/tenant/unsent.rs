//! Answers that wait in memory for a tenant's clients to read them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Room for the largest reply. It is each tenant's own, so that one that does not read holds up no other.
const MAX_UNSENT_BYTES: usize = 64 << 20;
/// About what a response takes besides its text: its steps, and the stream that it is sent on.
const RESPONSE_OVERHEAD_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Backlog(Arc<AtomicUsize>);

/// Counts toward the backlog until it is dropped.
pub struct Unsent {
    backlog: Arc<AtomicUsize>,
    bytes: usize,
}

impl Backlog {
    /// An answer that has been paid for is never refused. The requests that follow it are.
    pub fn add(&self, text_bytes: usize) -> Arc<Unsent> {
        let bytes = text_bytes + RESPONSE_OVERHEAD_BYTES;
        self.0.fetch_add(bytes, Relaxed);
        Arc::new(Unsent { backlog: self.0.clone(), bytes })
    }

    pub fn is_full(&self) -> bool {
        self.0.load(Relaxed) >= MAX_UNSENT_BYTES
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.backlog.fetch_sub(self.bytes, Relaxed);
    }
}
