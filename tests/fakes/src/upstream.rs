//! An OpenAI-compatible server on loopback that does what a script says.

use axum::{
    Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

const REQUESTS_KEPT: usize = 1000;

/// What the upstream does with one request.
#[derive(Clone)]
pub enum Act {
    /// Answers, billing 100 prompt and 10 completion tokens.
    Say(String),
    /// Answers with this message and this usage, which may be null.
    Send {
        message: Value,
        usage: Value,
    },
    Refuse {
        status: u16,
        error: Value,
        retry_after: Option<u32>,
    },
    /// Sends this much of a reply, then resets the connection.
    Break(String),
    /// Streams this much of a reply, then closes in good order without a finish reason.
    Trail(String),
    After(Duration, Box<Act>),
    Silence,
}

impl Act {
    pub fn say(text: impl Into<String>) -> Self {
        Self::Say(text.into())
    }

    pub fn billed(text: &str, prompt_tokens: u64, completion_tokens: u64) -> Self {
        let usage = json!({"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens});
        Self::Send { message: json!({"content": text}), usage }
    }

    pub fn call(name: &str, arguments: impl ToString) -> Self {
        let call =
            json!({"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
        Self::Send {
            message: json!({"tool_calls": [call]}),
            usage: json!({"prompt_tokens": 100, "completion_tokens": 10}),
        }
    }

    /// The fault that `name` stands for, or else a plain answer.
    pub fn named(name: &str) -> Self {
        let refuse = |status, code: &str, retry_after| Self::Refuse {
            status,
            error: json!({"message": format!("the upstream says {code}"), "code": code}),
            retry_after,
        };
        match name {
            "500" => refuse(500, "server_error", None),
            "404" => refuse(404, "model_not_found", None),
            "401" => refuse(401, "invalid_api_key", None),
            "400" => refuse(400, "invalid_value", None),
            "429" => refuse(429, "rate_limit_exceeded", Some(30)),
            "quota" => refuse(429, "insufficient_quota", None),
            "too-long" => refuse(400, "context_length_exceeded", None),
            "reset" => Self::Break(String::new()),
            "cut" => Self::Break("The first half".into()),
            "trail" => Self::Trail("The first half".into()),
            "silence" => Self::Silence,
            "empty" => Self::say(""),
            "no-usage" => Self::Send { message: json!({"content": "An answer without usage."}), usage: Value::Null },
            _ => Self::say(format!("Hello from {name}.")),
        }
    }
}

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
}

#[derive(Clone, Copy, Default)]
struct Ledger {
    calls: u64,
    tokens: (u64, u64),
}

impl Upstream {
    /// An upstream whose model names select the fault.
    pub async fn start() -> Self {
        Self::scripted(|request| Act::named(request["model"].as_str().unwrap())).await
    }

    pub async fn scripted(script: impl Fn(&Value) -> Act + Send + Sync + 'static) -> Self {
        let (requests, ledger, open) = Default::default();
        let shared = Arc::new(Shared { script: Box::new(script), requests, ledger, open });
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

    /// The prompt and completion tokens that it has reported for a model.
    pub fn billed(&self, model: &str) -> (u64, u64) {
        self.ledger(model).tokens
    }

    /// How many requests wait for the start of their response.
    pub fn open(&self) -> usize {
        self.shared.open.load(SeqCst)
    }

    fn ledger(&self, model: &str) -> Ledger {
        self.shared.ledger.lock().unwrap().get(model).copied().unwrap_or_default()
    }
}

struct Open<'a>(&'a AtomicUsize);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

async fn complete(State(shared): State<Arc<Shared>>, headers: HeaderMap, Json(request): Json<Value>) -> Response {
    shared.open.fetch_add(1, SeqCst);
    let _open = Open(&shared.open);
    let (model, streamed) = (request["model"].as_str().unwrap().to_owned(), request["stream"] == true);
    let mut act = (shared.script)(&request);
    shared.ledger.lock().unwrap().entry(model.clone()).or_default().calls += 1;
    if let Some(mut requests) = shared.requests.lock().ok().filter(|kept| kept.len() < REQUESTS_KEPT) {
        requests.push((headers, request));
    }
    loop {
        act = match act {
            Act::Silence => std::future::pending().await,
            Act::After(delay, then) => {
                tokio::time::sleep(delay).await;
                *then
            }
            Act::Say(text) => Act::billed(&text, 100, 10),
            Act::Refuse { status, error, retry_after } => {
                let wait = retry_after.map(|seconds| [("retry-after", seconds.to_string())]);
                return (StatusCode::from_u16(status).unwrap(), wait, Json(json!({"error": error}))).into_response();
            }
            Act::Break(text) if streamed => return events(deltas(&json!({"content": text})), true),
            Act::Break(_) => return body("application/json", vec![r#"{"choices":["#.into()], true),
            Act::Trail(text) => return events(deltas(&json!({"content": text})), false),
            Act::Send { message, usage } => {
                let count = |field: &str| usage[field].as_u64().unwrap_or(0);
                let mut ledger = shared.ledger.lock().unwrap();
                let tokens = &mut ledger.entry(model).or_default().tokens;
                *tokens = (tokens.0 + count("prompt_tokens"), tokens.1 + count("completion_tokens"));
                let finish = if message["tool_calls"].is_array() { "tool_calls" } else { "stop" };
                if !streamed {
                    return Json(json!({"choices": [{"message": message, "finish_reason": finish}], "usage": usage}))
                        .into_response();
                }
                let end = [
                    json!({"choices": [{"delta": {}, "finish_reason": finish}]}),
                    json!({"choices": [], "usage": usage}),
                ];
                return events(
                    [deltas(&message), end.map(|event| event.to_string()).into(), vec!["[DONE]".into()]].concat(),
                    false,
                );
            }
        }
    }
}

/// A message as a stream sends it: text a word at a time, and each call's arguments a character at a time.
fn deltas(message: &Value) -> Vec<String> {
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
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
