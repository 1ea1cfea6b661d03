//! A provider on loopback that speaks all three dialects, and refuses what the real ones refuse.

mod anthropic;
mod chat;
mod model;
mod responses;
mod rules;

pub use model::{CITED, REFUSAL, SOURCE_TITLE, SOURCE_URL, THOUGHT};

use axum::{
    Json, Router,
    body::Body,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use model::{Ending, HALF, Reading, Reply};
use rules::Checked;
use serde_json::Value;
use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

/// The only key that it takes.
pub const KEY: &str = "provider-key";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    Chat,
    Responses,
    Anthropic,
}

impl Dialect {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Anthropic];

    /// As a pool writes it.
    pub fn name(self) -> &'static str {
        self.pick(["chat", "responses", "anthropic"])
    }

    pub fn path(self) -> &'static str {
        self.pick(["/v1/chat/completions", "/v1/responses", "/v1/messages"])
    }

    /// Its own of three things, which are in the order of `ALL`.
    pub fn pick<T>(self, each: [T; 3]) -> T {
        each.into_iter().nth(self as usize).unwrap()
    }
}

/// How one dialect is read and written.
trait Wire {
    fn is_authorized(&self, headers: &HeaderMap) -> bool {
        headers.get("authorization").is_some_and(|value| *value == format!("Bearer {KEY}"))
    }
    fn read(&self, headers: &HeaderMap, request: &Value) -> Checked<Reading>;
    fn whole(&self, reply: &Reply) -> Value;
    fn events(&self, reply: &Reply, request: &Value) -> Vec<Value>;
    fn error(&self, status: StatusCode, message: &str) -> Value;
    fn error_event(&self, message: &str) -> Value {
        self.error(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

#[derive(Clone)]
pub struct Provider {
    /// Without `/v1`.
    pub origin: String,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
struct Record {
    last_request: Value,
    refusals: Vec<String>,
}

impl Provider {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let provider = Self { origin: format!("http://{}", listener.local_addr().unwrap()), record: Arc::default() };
        let mut app = Router::new();
        for dialect in Dialect::ALL {
            let provider = provider.clone();
            let handler = async move |headers, Json(request)| provider.respond(dialect, &headers, &request);
            app = app.route(dialect.path(), post(handler));
        }
        tokio::spawn(axum::serve(listener.tap_io(|socket| socket.set_nodelay(true).unwrap()), app).into_future());
        provider
    }

    pub fn last_request(&self) -> Value {
        self.record.lock().unwrap().last_request.clone()
    }

    /// Why it has refused requests, each with its request. Failover could hide these from a caller.
    pub fn refusals(&self) -> Vec<String> {
        self.record.lock().unwrap().refusals.clone()
    }

    fn respond(&self, dialect: Dialect, headers: &HeaderMap, request: &Value) -> Response {
        self.record.lock().unwrap().last_request = request.clone();
        let wire = dialect.pick::<&dyn Wire>([&chat::Chat, &responses::Responses, &anthropic::Anthropic]);
        let refuse = |status, reason: &str| {
            self.record.lock().unwrap().refusals.push(format!("{reason}: {request}"));
            (status, Json(wire.error(status, reason))).into_response()
        };
        if !wire.is_authorized(headers) {
            return refuse(StatusCode::UNAUTHORIZED, "the key is missing or wrong");
        }
        match wire.read(headers, request).and_then(Reading::reply) {
            Err(reason) => refuse(StatusCode::BAD_REQUEST, &reason),
            Ok(reply) if request["stream"] == true => stream_reply(dialect, wire, &reply, request),
            Ok(reply) => Json(wire.whole(&reply)).into_response(),
        }
    }
}

fn stream_reply(dialect: Dialect, wire: &dyn Wire, reply: &Reply, request: &Value) -> Response {
    let mut events = wire.events(reply, request);
    if let Some(first_text) = events.iter().position(|event| event.to_string().contains(HALF)) {
        match reply.ending {
            Ending::Stalled => events.truncate(first_text),
            Ending::Broken => {
                events.truncate(first_text + 1);
                events.push(wire.error_event("the model fell over"));
            }
            Ending::Finished | Ending::OutOfTokens => {}
        }
    }
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    let mut frames: Vec<_> = events.iter().map(frame).collect();
    if dialect == Dialect::Chat && matches!(reply.ending, Ending::Finished | Ending::OutOfTokens) {
        frames.push("data: [DONE]\n\n".into());
    }
    let silence = stream::pending().take(usize::from(reply.ending == Ending::Stalled));
    let body = Body::from_stream(stream::iter(frames).chain(silence).map(Ok::<_, Infallible>));
    ([("content-type", "text/event-stream")], body).into_response()
}

/// As a stream sends a text: a word at a time, and JSON in pieces that are no JSON.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive([' ', ':'])
}

/// An object with `fields` laid over it.
pub fn with(object: &Value, fields: Value) -> Value {
    let mut merged = object.as_object().unwrap().clone();
    merged.extend(fields.as_object().unwrap().clone());
    merged.into()
}
