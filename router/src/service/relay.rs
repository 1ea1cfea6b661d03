//! Passes a reply on to the reader of a stream.

use super::{
    deadline::Deadline,
    response::{Event, Events, Routing},
};
use atlas_router_core::{Delta, Usage};
use atlas_router_policy::planner::AnswerStream;
use atlas_router_pool::Sink;
use parking_lot::Mutex;

pub(super) struct Relay<'a> {
    events: &'a Events,
    shows_reasoning: bool,
    deadline: &'a Deadline,
    /// Until it has been sent, ahead of the first delta.
    announcement: Mutex<Option<Routing>>,
}

impl<'a> Relay<'a> {
    pub fn new(events: &'a Events, routing: Routing, shows_reasoning: bool, deadline: &'a Deadline) -> Self {
        Self { events, shows_reasoning, deadline, announcement: Mutex::new(Some(routing)) }
    }

    pub fn has_begun(&self) -> bool {
        self.announcement.lock().is_none()
    }

    async fn announce_and_send(&self, event: Option<Event>) {
        let announcement = self.announcement.lock().take().map(Event::Answering);
        for event in announcement.into_iter().chain(event) {
            // A send fails only once the reader has gone, which cancels the request.
            self.events.send(Ok(event)).await.ok();
        }
    }
}

#[async_trait::async_trait]
impl Sink for Relay<'_> {
    async fn send(&self, delta: Delta) {
        self.announce_and_send(self.shows(&delta).then_some(Event::Delta(delta))).await;
    }

    async fn begin(&self) {
        self.announce_and_send(None).await;
    }

    fn note_input(&self, usage: Usage) {
        if let Some(routing) = self.announcement.lock().as_mut() {
            routing.usage = usage;
        }
    }

    fn note_sign_of_life(&self) {
        self.deadline.note_sign_of_life();
    }

    fn shows(&self, delta: &Delta) -> bool {
        self.shows_reasoning || !matches!(delta, Delta::Reasoning(_))
    }
}

/// Of the planner's turn, passes on the answer and nothing else.
pub(super) struct AnswerRelay<'a> {
    relay: &'a Relay<'a>,
    stream: Mutex<AnswerStream>,
}

impl<'a> AnswerRelay<'a> {
    pub fn new(relay: &'a Relay<'a>) -> Self {
        Self { relay, stream: Mutex::default() }
    }
}

#[async_trait::async_trait]
impl Sink for AnswerRelay<'_> {
    async fn send(&self, delta: Delta) {
        let Delta::Text(piece) = delta else { return };
        let answer = self.stream.lock().push(&piece);
        if !answer.is_empty() {
            self.relay.send(Delta::Text(answer)).await;
        }
    }

    fn shows(&self, delta: &Delta) -> bool {
        matches!(delta, Delta::Text(_))
    }
}
