//! Streamed answers, which are never silent for long.

use super::{
    error::for_caller,
    response::{ending, headers, writer},
};
use crate::{
    refusal::{Cause, Result},
    service::{Event, Routing},
};
use atlas_router_core::Dialect;
use atlas_router_dialect::{COMMENT, Envelope, ResponseWriter, codec};
use atlas_router_pool::AUTO;
use axum::{
    body::Body,
    http::header::{CACHE_CONTROL, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, future::ready, stream};
use std::{convert::Infallible, time::Duration};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

/// Proxies and clients give up on a stream that is silent for half a minute.
const LONGEST_WAIT_FOR_HEADERS: Duration = Duration::from_secs(15);
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(5);
/// Events that come within this of the last write share the next one. No reader can tell, and a write costs more than
/// all else that an event takes.
const GATHER_TIME: Duration = Duration::from_millis(2);
/// A larger write would save nothing more.
const MOST_GATHERED_BYTES: usize = 16 << 10;

/// Waits a while for a pair to answer, so that the headers can name it and an early failure has its own status.
pub(super) async fn streamed(
    events: mpsc::Receiver<Result<Event>>,
    id: String,
    dialect: Dialect,
    include_usage: bool,
) -> Result<Response> {
    let mut stream = Stream { events, id, dialect, include_usage, writer: None, last_sent: Instant::now() };
    let (routed_headers, first) =
        match timeout_at(stream.last_sent + LONGEST_WAIT_FOR_HEADERS, stream.next_shown()).await {
            Err(_) => (None, stream.keep_alive()),
            Ok(None) => return Err(Cause::Internal.because("the request ended without a result")),
            // Codex knows a full window only from an event, as OpenAI sends it.
            Ok(Some(Err(refusal))) if !(dialect == Dialect::Responses && refusal.cause == Cause::TooLong) => {
                return Err(refusal);
            }
            Ok(Some(event)) => (routing_in(&event).map(headers), stream.write(event)),
        };
    stream.last_sent = Instant::now();
    let rest = stream::unfold(stream, async |mut stream| Some((stream.next_piece().await?, stream)));
    let pieces = stream::iter([first]).chain(rest).filter(|piece| ready(!piece.is_empty()));
    let body = Body::from_stream(pieces.map(Ok::<_, Infallible>));
    let kind = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")];
    Ok((routed_headers, kind, body).into_response())
}

fn routing_in(event: &Result<Event>) -> Option<&Routing> {
    match event {
        Ok(Event::Answering(routing)) => Some(routing),
        Ok(Event::Done(routed)) => Some(&routed.routing),
        _ => None,
    }
}

struct Stream {
    events: mpsc::Receiver<Result<Event>>,
    /// The request's.
    id: String,
    dialect: Dialect,
    include_usage: bool,
    /// Once the stream has been opened.
    writer: Option<Box<dyn ResponseWriter>>,
    last_sent: Instant,
}

impl Stream {
    /// Only gRPC shows the steps of an episode.
    async fn next_shown(&mut self) -> Option<Result<Event>> {
        loop {
            match self.events.recv().await? {
                Ok(Event::Step(_)) => {}
                event => return Some(event),
            }
        }
    }

    async fn next_piece(&mut self) -> Option<Vec<u8>> {
        let mut piece = match timeout_at(self.last_sent + KEEP_ALIVE_AFTER, self.next_shown()).await {
            Ok(event) => self.write(event?),
            Err(_) => self.keep_alive(),
        };
        timeout_at(self.last_sent + GATHER_TIME, self.gather(&mut piece)).await.ok();
        if !piece.is_empty() {
            self.last_sent = Instant::now();
        }
        Some(piece)
    }

    async fn gather(&mut self, piece: &mut Vec<u8>) {
        while piece.len() < MOST_GATHERED_BYTES
            && let Some(event) = self.next_shown().await
        {
            piece.extend(self.write(event));
        }
    }

    fn keep_alive(&mut self) -> Vec<u8> {
        match &mut self.writer {
            Some(writer) => writer.keep_alive(),
            // Codex counts no comments, and OpenAI's packages take no event before the opening.
            None if self.dialect == Dialect::Responses => {
                let created = jiff::Timestamp::now().as_second();
                let envelope = Envelope { id: self.id.clone(), model: AUTO.into(), created, ..Envelope::default() };
                self.writer.insert(codec(self.dialect).response_writer(envelope)).opening()
            }
            None => COMMENT.into(),
        }
    }

    fn write(&mut self, event: Result<Event>) -> Vec<u8> {
        let mut opening = Vec::new();
        let writer = self.writer.get_or_insert_with(|| {
            let mut writer = match routing_in(&event) {
                Some(routing) => writer(routing, self.dialect, self.include_usage),
                None => codec(self.dialect).response_writer(Envelope::default()),
            };
            opening = writer.opening();
            writer
        });
        if let Some(routing) = routing_in(&event) {
            writer.set_model(&routing.pair().model);
        }
        let rest = match event {
            Ok(Event::Delta(delta)) => writer.delta(delta),
            Ok(Event::Done(routed)) => writer.closing(&ending(&routed)),
            Ok(Event::Step(_) | Event::Answering(_)) => Vec::new(),
            Err(refusal) => writer.failure(&for_caller(&refusal)),
        };
        if opening.is_empty() { rest } else { [opening, rest].concat() }
    }
}
