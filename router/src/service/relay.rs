//! Passes a reply on to the reader of a stream.

use super::response::{Event, Events, Routing};
use atlas_router_core::Delta;
use atlas_router_pool::Sink;
use parking_lot::Mutex;

pub(super) struct Relay<'a> {
    events: &'a Events,
    shows_reasoning: bool,
    /// Until it has been sent, ahead of the first delta.
    announcement: Mutex<Option<Routing>>,
}

impl<'a> Relay<'a> {
    pub fn new(events: &'a Events, routing: Routing, shows_reasoning: bool) -> Self {
        Self { events, shows_reasoning, announcement: Mutex::new(Some(routing)) }
    }
}

#[async_trait::async_trait]
impl Sink for Relay<'_> {
    async fn send(&self, delta: Delta) {
        let announcement = self.announcement.lock().take();
        // A send fails only once the reader has gone, which cancels the request.
        if let Some(routing) = announcement {
            self.events.send(Ok(Event::Answering(routing))).await.ok();
        }
        if self.shows(&delta) {
            self.events.send(Ok(Event::Delta(delta))).await.ok();
        }
    }

    fn shows(&self, delta: &Delta) -> bool {
        self.shows_reasoning || !matches!(delta, Delta::Reasoning(_))
    }
}
