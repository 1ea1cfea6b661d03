//! A caller that runs the pairs itself, and reports their replies, as the source of an episode's results.

use crate::episode::{Call, CallResult, Environment};
use atlas_router_core::FailureKind;
use parking_lot::Mutex;

/// Each result is given once. The episode halts when it asks for one that has not been reported.
pub struct ReportedCalls {
    /// Each with its pair's position in the profile. `None` once it has been given.
    results: Mutex<Vec<Option<(usize, CallResult)>>>,
    replayed: Mutex<Replayed>,
}

#[derive(Default)]
pub struct Replayed {
    /// For each of the episode's calls, the position of its result among those reported.
    pub used: Vec<Option<usize>>,
    /// The pairs that are to be run next.
    pub wanted: Vec<usize>,
}

impl ReportedCalls {
    pub fn new(results: Vec<(usize, CallResult)>) -> Self {
        Self { results: Mutex::new(results.into_iter().map(Some).collect()), replayed: Mutex::default() }
    }

    pub fn into_replayed(self) -> Replayed {
        self.replayed.into_inner()
    }
}

#[async_trait::async_trait]
impl Environment for ReportedCalls {
    async fn call(&self, call: &Call) -> CallResult {
        let pair = call.route.estimate.pair;
        let (mut results, mut replayed) = (self.results.lock(), self.replayed.lock());
        let position = results.iter().position(|result| result.as_ref().is_some_and(|(own, _)| *own == pair));
        replayed.used.push(position);
        match position.and_then(|position| results[position].take()) {
            Some((_, result)) => result,
            None => {
                replayed.wanted.push(pair);
                CallResult::failed(FailureKind::NotReady.because("the caller has yet to run it"))
            }
        }
    }

    fn is_halted(&self) -> bool {
        !self.replayed.lock().wanted.is_empty()
    }
}
