//! A queue for a few places, in which callers take turns however many requests each has waiting.

use super::HELD_PER_FREE;
use crate::Caller;
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct FairQueue {
    places: Arc<Semaphore>,
    /// The most places that one caller among several may hold.
    share: usize,
    lanes: Mutex<BTreeMap<Arc<str>, Arc<Lane>>>,
}

/// One caller's own queue.
struct Lane {
    /// Only the request that holds this waits for a place, so the places go round the callers.
    front: tokio::sync::Mutex<()>,
    share: Arc<Semaphore>,
}

/// Gives its place up when it is dropped.
pub struct Turn {
    _place: Option<OwnedSemaphorePermit>,
    _share: Option<OwnedSemaphorePermit>,
}

impl FairQueue {
    pub fn new(places: usize) -> Self {
        let share = (places * HELD_PER_FREE / (HELD_PER_FREE + 1)).max(1);
        Self { places: Arc::new(Semaphore::new(places)), share, lanes: Mutex::default() }
    }

    pub async fn wait(&self, caller: &dyn Caller) -> Turn {
        let new_lane = || Arc::new(Lane { front: Default::default(), share: Arc::new(Semaphore::new(self.share)) });
        let lane = self.lanes.lock().entry(caller.name().clone()).or_insert_with(new_lane).clone();
        let _front = lane.front.lock().await;
        // Acquiring fails only on a closed semaphore, and these are never closed.
        let share = if caller.is_sharing() { lane.share.clone().acquire_owned().await.ok() } else { None };
        Turn { _place: self.places.clone().acquire_owned().await.ok(), _share: share }
    }

    /// Runs blocking work in a place, which it keeps until it ends even if its caller has left.
    pub async fn run<T: Send + 'static>(
        &self,
        caller: &dyn Caller,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, tokio::task::JoinError> {
        let turn = self.wait(caller).await;
        let work_in_turn = move || {
            let _turn = turn;
            work()
        };
        tokio::task::spawn_blocking(work_in_turn).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::Sharer;
    use futures::{FutureExt, future::join_all};
    use std::time::Duration;

    #[tokio::test(start_paused = true)]
    async fn a_late_caller_does_not_wait_for_a_whole_flood() {
        let queue = FairQueue::new(1);
        let order = Mutex::new(String::new());
        let work = async |name: &str| {
            let _turn = queue.wait(&Sharer(name.into())).await;
            order.lock().push_str(name);
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        join_all(["a", "a", "a", "a", "b", "b"].map(work)).await;
        assert_eq!(*order.lock(), "ababaa");
    }

    #[tokio::test]
    async fn one_caller_leaves_a_place_free() {
        let queue = FairQueue::new(3);
        let turns = ["a", "a", "a", "b"].map(|name| queue.wait(&Sharer(name.into())).now_or_never());
        assert_eq!(turns.each_ref().map(Option::is_some), [true, true, false, true]);
    }
}
