//! An OpenAI-compatible server on loopback that does what a script says.

use crate::{
    Act,
    bill::{charge, count_tokens, prompt_tokens},
};
use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json, value::RawValue};
use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

/// A benchmark makes too many to keep.
const REQUESTS_KEPT: usize = 1000;
/// A larger parameter is made to exhaust memory, and must not exhaust that of the tests.
const MAX_PARAMETER_BYTES: usize = 1 << 20;

/// The text of a request's last message.
pub fn last_text(request: &Value) -> &str {
    request["messages"].as_array().and_then(|messages| messages.last()?["content"].as_str()).unwrap_or_default()
}

#[derive(Clone)]
pub struct Upstream {
    pub base_url: String,
    shared: Arc<Shared>,
}

struct Shared {
    script: Box<dyn Fn(&Value) -> Act + Send + Sync>,
    requests: Mutex<Vec<(HeaderMap, Value)>>,
    ledger: Mutex<BTreeMap<String, Ledger>>,
    open: AtomicUsize,
    cut_off: AtomicUsize,
}

#[derive(Clone, Copy, Default)]
struct Ledger {
    calls: u64,
    tokens: u64,
}

impl Upstream {
    /// An upstream whose model names select the fault.
    pub async fn start() -> Self {
        Self::scripted(|request| Act::named(request["model"].as_str().unwrap())).await
    }

    pub async fn scripted(script: impl Fn(&Value) -> Act + Send + Sync + 'static) -> Self {
        let shared = Arc::new(Shared {
            script: Box::new(script),
            requests: Mutex::default(),
            ledger: Mutex::default(),
            open: AtomicUsize::new(0),
            cut_off: AtomicUsize::new(0),
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base_url = format!("http://{}/v1", listener.local_addr().unwrap());
        let app = Router::new().route("/v1/chat/completions", post(complete)).layer(DefaultBodyLimit::disable());
        let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
        tokio::spawn(axum::serve(listener, app.with_state(shared.clone())).into_future());
        Self { base_url, shared }
    }

    /// The first requests' bodies.
    pub fn requests(&self) -> Vec<Value> {
        self.shared.requests.lock().unwrap().iter().map(|(_, body)| body.clone()).collect()
    }

    pub fn last_header(&self, name: &str) -> Option<String> {
        Some(self.shared.requests.lock().unwrap().last()?.0.get(name)?.to_str().unwrap().to_owned())
    }

    pub fn calls(&self, model: &str) -> u64 {
        self.ledger(model).calls
    }

    /// The tokens that it has charged for a model.
    pub fn bill(&self, model: &str) -> u64 {
        self.ledger(model).tokens
    }

    /// How many requests wait for the start of their response.
    pub fn open(&self) -> usize {
        self.shared.open.load(SeqCst)
    }

    /// How many callers left before their response began.
    pub fn cut_off(&self) -> usize {
        self.shared.cut_off.load(SeqCst)
    }

    fn ledger(&self, model: &str) -> Ledger {
        self.shared.ledger.lock().unwrap().get(model).copied().unwrap_or_default()
    }
}

/// A request that waits for the start of its response.
struct Open<'a> {
    shared: &'a Shared,
    is_answered: bool,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.shared.open.fetch_sub(1, SeqCst);
        self.shared.cut_off.fetch_add(usize::from(!self.is_answered), SeqCst);
    }
}

fn parse(body: &[u8]) -> Value {
    if body.len() <= MAX_PARAMETER_BYTES {
        return serde_json::from_slice(body).unwrap();
    }
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(body).unwrap();
    let read =
        fields.into_iter().filter(|(name, value)| name == "messages" || value.get().len() <= MAX_PARAMETER_BYTES);
    read.map(|(name, value)| (name, serde_json::from_str::<Value>(value.get()).unwrap())).collect()
}

async fn complete(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Response {
    shared.open.fetch_add(1, SeqCst);
    let mut open = Open { shared: &shared, is_answered: false };
    let request = parse(&body);
    let act = (shared.script)(&request);
    {
        let mut requests = shared.requests.lock().unwrap();
        if requests.len() < REQUESTS_KEPT {
            requests.push((headers, request.clone()));
        }
        let mut ledgers = shared.ledger.lock().unwrap();
        let ledger = ledgers.entry(request["model"].as_str().unwrap().into()).or_default();
        ledger.calls += 1;
        ledger.tokens += charge(&act, &request);
    }
    let response = respond(act, &request).await;
    open.is_answered = true;
    response
}

async fn respond(mut act: Act, request: &Value) -> Response {
    let is_stream = request["stream"] == true;
    let mut linger = Duration::ZERO;
    loop {
        act = match act {
            Act::Silence => std::future::pending().await,
            Act::After(delay, then) => {
                tokio::time::sleep(delay).await;
                *then
            }
            Act::Linger(delay, then) => {
                linger = delay;
                *then
            }
            Act::Say(text) => Act::plainly_billed(&text),
            Act::Metered(text) => Act::billed(&text, prompt_tokens(request), count_tokens(&text)),
            Act::Refuse { status, error, retry_after } => {
                let wait = retry_after.map(|seconds| [("retry-after", seconds.to_string())]);
                return (StatusCode::from_u16(status).unwrap(), wait, Json(json!({"error": error}))).into_response();
            }
            Act::Raw { status, body } => return (StatusCode::from_u16(status).unwrap(), body).into_response(),
            Act::RefuseInStream(error) => return events(vec![json!({"error": error}).to_string()], false),
            Act::Break(text) if is_stream => return events(deltas(&json!({"content": text})), true),
            Act::Break(_) => return body("application/json", vec![r#"{"choices":["#.into()], true),
            Act::Trail(text) => return events(deltas(&json!({"content": text})), false),
            Act::Send { message, usage } => return reply(&message, &usage, is_stream, linger),
        }
    }
}

fn reply(message: &Value, usage: &Value, is_stream: bool, linger: Duration) -> Response {
    let finish = if message["tool_calls"].is_array() { "tool_calls" } else { "stop" };
    if !is_stream {
        return Json(json!({"choices": [{"message": message, "finish_reason": finish}], "usage": usage}))
            .into_response();
    }
    let ending = [
        json!({"choices": [{"delta": {}, "finish_reason": finish}]}).to_string(),
        json!({"choices": [], "usage": usage}).to_string(),
        "[DONE]".into(),
    ];
    if linger.is_zero() {
        return events(deltas(message).into_iter().chain(ending).collect(), false);
    }
    let ending = stream::once(tokio::time::sleep(linger)).flat_map(move |()| stream::iter(ending.clone()));
    let pieces = stream::iter(deltas(message)).chain(ending).map(|data| io::Result::Ok(format!("data: {data}\n\n")));
    ([("content-type", "text/event-stream")], Body::from_stream(pieces)).into_response()
}

/// A message as a stream sends it: text a word at a time, and each call's arguments a character at a time.
fn deltas(message: &Value) -> Vec<String> {
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    deltas.extend(message.get("reasoning_content").map(|thought| json!({"reasoning_content": thought})));
    deltas.extend(
        message["content"].as_str().unwrap_or_default().split_inclusive(' ').map(|word| json!({"content": word})),
    );
    for (index, call) in message["tool_calls"].as_array().into_iter().flatten().enumerate() {
        let function = json!({"name": call["function"]["name"], "arguments": ""});
        deltas.push(
            json!({"tool_calls": [{"index": index, "id": call["id"], "type": "function", "function": function}]}),
        );
        let arguments = call["function"]["arguments"].as_str().unwrap().chars();
        deltas.extend(arguments.map(|c| json!({"tool_calls": [{"index": index, "function": {"arguments": c}}]})));
    }
    deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]}).to_string()).collect()
}

fn events(data: Vec<String>, reset: bool) -> Response {
    body("text/event-stream", data.iter().map(|data| format!("data: {data}\n\n")).collect(), reset)
}

fn body(content_type: &'static str, pieces: Vec<String>, reset: bool) -> Response {
    let reset = stream::iter(reset.then_some(())).then(|()| async {
        // What was sent must leave before the connection goes.
        tokio::time::sleep(Duration::from_millis(5)).await;
        Err(io::Error::from(io::ErrorKind::ConnectionReset))
    });
    ([("content-type", content_type)], Body::from_stream(stream::iter(pieces).map(Ok).chain(reset))).into_response()
}
