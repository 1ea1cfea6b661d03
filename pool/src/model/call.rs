//! The interface of a model back end.

use super::spec::Place;
use crate::{Caller, limits::Limiter};
use atlas_router_core::{Chunk, Failure, Prompt};
use bytes::Bytes;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use std::{
    borrow::Cow,
    sync::{Arc, atomic::AtomicBool},
};

#[async_trait::async_trait]
pub(crate) trait Model: Send + Sync {
    /// Starts a call. Nothing has been charged by the time that this returns. Dropping the stream cancels the call.
    async fn start(&self, call: &Call<'_>) -> Result<Chunks, Failure>;
}

pub(crate) type Chunks = BoxStream<'static, Result<Chunk, Failure>>;

pub(crate) struct Call<'a> {
    pub prompt: &'a Prompt,
    /// Takes the place of the prompt's own limit on output, so that the call fits a window or a budget.
    pub lowered_limit: Option<u32>,
    /// How many leading messages are the same in many calls, and so worth caching.
    pub preamble: usize,
    pub stream: bool,
    /// For one of several calls with the same prompt.
    pub shared_body: Option<&'a SharedBody>,
    pub caller: &'a dyn Caller,
    pub large_replies: &'a Limiter,
    /// The back end sets this once the model has the prompt, and clears it if the call is then refused.
    pub billable: Arc<AtomicBool>,
}

impl Call<'_> {
    /// The prompt as the model gets it.
    pub fn limited_prompt(&self) -> Cow<'_, Prompt> {
        let mut prompt = Cow::Borrowed(self.prompt);
        if self.lowered_limit.is_some() {
            let parameters = &mut prompt.to_mut().parameters;
            parameters.max_output_tokens = self.lowered_limit;
            parameters.is_limit_lowered = true;
        }
        prompt
    }
}

/// The body that was last written for a prompt, so that the samples of a vote hold one copy of it between them.
#[derive(Default)]
pub(crate) struct SharedBody(Mutex<Option<Written>>);

struct Written {
    place: Place,
    lowered_limit: Option<u32>,
    slices: Vec<Bytes>,
}

impl SharedBody {
    pub(super) fn get_or_write(
        &self,
        place: &Place,
        lowered_limit: Option<u32>,
        write: impl FnOnce() -> Result<Vec<Bytes>, Failure>,
    ) -> Result<Vec<Bytes>, Failure> {
        let mut last = self.0.lock();
        let fitting = last.take().filter(|last| last.place == *place && last.lowered_limit == lowered_limit);
        let written = match fitting {
            Some(written) => written,
            None => Written { place: place.clone(), lowered_limit, slices: write()? },
        };
        Ok(last.insert(written).slices.clone())
    }
}
