//! The interface of a model back end.

use crate::{Caller, limits::Limiter};
use atlas_router_core::{Chunk, Failure, Prompt};
use futures::stream::BoxStream;
use std::sync::{Arc, atomic::AtomicBool};

#[async_trait::async_trait]
pub(crate) trait Model: Send + Sync {
    /// Starts a call. Dropping the stream cancels it.
    async fn start(&self, call: &Call<'_>) -> Result<Chunks, Failure>;
}

pub(crate) type Chunks = BoxStream<'static, Result<Chunk, Failure>>;

pub(crate) struct Call<'a> {
    pub prompt: &'a Prompt,
    /// How many leading messages are the same in many calls, and so worth caching.
    pub preamble: usize,
    pub stream: bool,
    pub caller: &'a dyn Caller,
    pub large_replies: &'a Limiter,
    /// The back end sets this once the model has the prompt, and clears it if the call is then refused.
    pub billable: Arc<AtomicBool>,
}
