//! The server's CPU for HTTP calls, beside that of Switchyard's route that decides nothing.

use crate::{
    data,
    harness::*,
    meter::{cpu, drive},
};
use axum::{body::Body, extract::DefaultBodyLimit, response::IntoResponse, routing::post, serve::ListenerExt};
use bytes::Bytes;
use futures::{StreamExt, stream};
use std::{
    convert::Infallible,
    fs,
    process::{Command, Stdio},
};

const WIDTH: usize = 16;
/// The servers take turns, so that a change in the machine's speed falls on both.
const TURNS: usize = 3;
const CHUNKS: usize = 1000;
const SERVE: &str = "import sys, time; from switchyard_rust.server import Server; \
                     server = Server(sys.argv[1], int(sys.argv[2])); time.sleep(3600)";

/// An upstream, by its path, our name for its dialect, and Switchyard's.
type Target = [&'static str; 3];
const CHAT: Target = ["whole", "chat", "openai_chat"];
const ANTHROPIC: Target = ["whole", "anthropic", "anthropic_messages"];
const STREAM: Target = ["stream", "chat", "openai_chat"];

pub async fn run() {
    let Ok(python) = std::env::var("SWITCHYARD_PYTHON") else { return println!("SWITCHYARD_PYTHON is not set") };
    let (site, queries, origin) = (Site::empty(), crate::queries(), start_upstream().await);
    let (pool, log) = (data("tools/pool.toml"), data("tools/train.jsonl"));
    site.run(&format!("profile --pool '{pool}' --outcomes '{log}' --encoder static --out main.profile")).await;
    let question = |query: &String, stream: bool| json!({"model": "auto", "messages": [{"role": "user", "content": query}], "stream": stream});
    let agents: Vec<Value> = (0..WIDTH).map(|first| agent_request(&queries[first..])).collect();
    let cases = [
        ("a short question", CHAT, queries.iter().map(|query| question(query, false)).collect(), 10_000),
        ("an agent's request", CHAT, agents.clone(), 1500),
        ("the same, translated", ANTHROPIC, agents, 1000),
        ("a stream", STREAM, queries.iter().map(|query| question(query, true)).collect(), 160),
    ];
    let client = http();
    for (name, target, requests, count) in cases {
        let server = own_server(&site, &origin, target).await;
        let (switchyard, base) = switchyard(&python, &site, &origin, target).await;
        let bodies: Vec<Bytes> = requests.iter().map(|request| request.to_string().into()).collect();
        let mut ticks = [0.0; 2];
        for turn in 0..2 * TURNS {
            let (process, base) = [(&server.process, &server.http), (&switchyard, &base)][turn % 2];
            let before = cpu(process);
            drive(count, WIDTH, async |at| {
                let request =
                    client.post(format!("{base}/v1/chat/completions")).body(bodies[at % bodies.len()].clone());
                let response = request.header("content-type", "application/json").send().await.unwrap();
                let text = response.error_for_status().unwrap().text().await.unwrap();
                assert!(text.matches("Hello").count() == if target == STREAM { CHUNKS } else { 1 }, "{text}");
            })
            .await;
            ticks[turn % 2] += cpu(process) - before;
        }
        let [own, peer] = ticks;
        println!("Server CPU over Switchyard's, for {name} of {} bytes: {:.2}", bodies[0].len(), own / peer);
    }
}

/// It reads no request, so that the two cores are left to the servers.
async fn start_upstream() -> String {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": CHUNKS, "total_tokens": 100 + CHUNKS});
    let chat = |kind: &str, choice: Value, usage: &Value| json!({"id": "c", "object": kind, "created": 1, "model": "any", "choices": [choice], "usage": usage});
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"});
    let completion = chat("chat.completion", choice, &usage);
    let message = json!({
        "id": "m", "type": "message", "role": "assistant", "model": "any", "stop_reason": "end_turn",
        "content": [{"type": "text", "text": "Hello"}], "usage": {"input_tokens": 100, "output_tokens": 1},
    });
    let event = |choice: Value, usage: &Value| {
        Bytes::from(format!("data: {}\n\n", chat("chat.completion.chunk", choice, usage)))
    };
    let mut events = vec![event(json!({"index": 0, "delta": {"content": " Hello"}}), &Value::Null); CHUNKS];
    events.push(event(json!({"index": 0, "delta": {}, "finish_reason": "stop"}), &usage));
    events.push("data: [DONE]\n\n".into());
    // Each chunk is written by itself, as a model's are.
    let streamed = async move |_: Bytes| {
        let events = stream::iter(events.clone()).then(async |event| {
            tokio::task::yield_now().await;
            Ok::<_, Infallible>(event)
        });
        ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
    };
    let app = axum::Router::new()
        .route("/whole/v1/chat/completions", post(async move |_: Bytes| axum::Json(completion.clone())))
        .route("/whole/v1/messages", post(async move |_: Bytes| axum::Json(message.clone())))
        .route("/stream/v1/chat/completions", post(streamed))
        .layer(DefaultBodyLimit::disable());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
    tokio::spawn(async { axum::serve(listener, app).await });
    origin
}

/// About 200 KB: a system prompt, 20 tool schemas and 40 tool turns, whose results are source code and JSON in turn.
fn agent_request(texts: &[String]) -> Value {
    let mut texts = texts.iter().cycle();
    let mut prose = |bytes: usize| {
        let mut text = String::new();
        while text.len() < bytes {
            text += &format!("{}\n", texts.next().unwrap());
        }
        text
    };
    let mut tools = Vec::new();
    for tool in 0..20 {
        let properties = (0..5).map(|at| (format!("field_{at}"), json!({"type": "string", "description": "A value."})));
        let parameters = json!({"type": "object", "properties": Value::from_iter(properties)});
        let function = json!({"name": format!("tool_{tool}"), "description": prose(400), "parameters": parameters});
        tools.push(json!({"type": "function", "function": function}));
    }
    let mut messages =
        vec![json!({"role": "system", "content": prose(15_000)}), json!({"role": "user", "content": prose(1)})];
    for turn in 0..40 {
        let id = format!("call_{turn}");
        let function = json!({"name": "tool_0", "arguments": json!({"field_0": format!("src/{turn}.py")}).to_string()});
        let code = (0..48).map(|line| {
            format!("    if row[\"kind\"] == \"k{line}\":\n        print(f\"{{row['id']}}\\n\", end=\"\")\n")
        });
        let rows = (0..50).map(|row| json!({"id": row, "customer": format!("customer {row}"), "total": 7 * row}));
        let result: String = if turn % 2 == 0 { code.collect() } else { format!("{:#}", Value::from_iter(rows)) };
        messages
            .push(json!({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": result}));
    }
    json!({"model": "auto", "messages": messages, "tools": tools, "max_tokens": 4096})
}

async fn own_server(site: &Site, origin: &str, [path, dialect, _]: Target) -> Server {
    let pool = fs::read_to_string(data("tools/pool.toml")).unwrap();
    let back_end = format!("\nbase_url = '{origin}/{path}/v1'\ndialect = '{dialect}'\ninput_price");
    site.write("pool.toml", pool.replace("\ninput_price", &back_end).split("[tools.").next().unwrap());
    site.serve().await
}

async fn switchyard(python: &str, site: &Site, origin: &str, [path, _, format]: Target) -> (Process, String) {
    let config = format!(
        "schema_version = 1\n\
         llm_clients.fake = {{ format = '{format}', base_url = '{origin}/{path}/v1' }}\n\
         targets.only = {{ id = 'any', llm_client = 'fake' }}\n\
         routes.default = {{ id = 'auto', type = 'passthrough', target = 'only' }}"
    );
    site.write("switchyard.toml", config);
    let port = free_port();
    let mut command = Command::new(python);
    command.args(["-c", SERVE]).arg(site.path("switchyard.toml")).arg(port.to_string());
    let process = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
    eventually("Switchyard listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    (process, format!("http://127.0.0.1:{port}"))
}
