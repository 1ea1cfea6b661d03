//! What the runs of all pairs share on this machine. It outlives reloads, so that no limit is forgotten.

use crate::limits::{FairQueue, Limiter, cores};
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc};
use tokio::task::JoinSet;

/// An interpreter that waits for its model or a tool takes memory, but no processor.
const INTERPRETERS_PER_CORE: usize = 4;
/// Room for two replies of the largest size. Replies of ordinary size do not count.
const LARGE_REPLY_BYTES: usize = 128 << 20;
/// Each holds a connection. This is as many as one model may have calls, by default.
const OVERDUE_CALLS: usize = 256;

pub trait Embedder: Send + Sync {
    /// A unit vector, or `None` where the encoder cannot be had. May block.
    fn embed(&self, text: &str) -> Option<Vec<f32>>;
}

pub(crate) struct Resources {
    /// For whatever keeps a core busy: a program, a calculation, a search among tools.
    pub processor: FairQueue,
    /// For interpreters that keep their variables from turn to turn.
    pub interpreters: FairQueue,
    pub large_replies: Limiter,
    /// The test calls to models that are in doubt.
    pub tests: Background,
    /// The calls that are read to their end only for their bills.
    pub abandoned: Background,
    /// For those of them that are past their models' timeouts.
    pub overdue_calls: Limiter,
    pub embedder: Option<Arc<dyn Embedder>>,
    /// By model, including those that have left the pool and may return.
    calls: Mutex<BTreeMap<String, Limiter>>,
}

impl Resources {
    pub fn new(embedder: Option<Arc<dyn Embedder>>) -> Self {
        Self {
            // One more than the cores, so that a caller who fills them still leaves a place.
            processor: FairQueue::new(cores() + 1),
            interpreters: FairQueue::new(cores() * INTERPRETERS_PER_CORE),
            large_replies: Limiter::new(LARGE_REPLY_BYTES),
            tests: Background::default(),
            abandoned: Background::default(),
            overdue_calls: Limiter::new(OVERDUE_CALLS),
            embedder,
            calls: Mutex::default(),
        }
    }

    /// The limit on a model's calls, which counts those that earlier pools have in flight.
    pub fn calls_to(&self, model: &str, max_concurrency: usize) -> Limiter {
        self.calls.lock().entry(model.into()).or_insert_with(|| Limiter::new(0)).with_capacity(max_concurrency)
    }
}

/// Tasks that outlive the requests that start them.
#[derive(Default)]
pub(crate) struct Background(Mutex<JoinSet<()>>);

impl Background {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.0.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }

    pub fn is_idle(&self) -> bool {
        let mut tasks = self.0.lock();
        while tasks.try_join_next().is_some() {}
        tasks.is_empty()
    }

    /// Ends once every task has been dropped.
    pub async fn cancel(&self) {
        let mut tasks = std::mem::take(&mut *self.0.lock());
        tasks.shutdown().await;
    }
}
