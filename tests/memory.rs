//! What a request, a reply or a connection may take of the server's memory and time.
#![cfg(target_os = "linux")]

use crate::{harness::*, openai::post};
use std::process::Stdio;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const SIZE: usize = 8 << 20;

/// The worst shape for a tree: this would take 500 MB as one.
fn dense_json() -> String {
    format!("[{}0]", r#"{"a":0},"#.repeat(SIZE / 8))
}

/// The most that reading may take, in times the size of what is read.
const MOST: f64 = 6.0;
/// rmcp copies a string at each level of a message.
const MOST_OF_A_TOOL: f64 = 9.0;

async fn assert_takes_at_most(times: f64, server: &Server, what: &str, work: impl Future<Output = ()>) {
    let before = server.process.megabytes("VmRSS").unwrap();
    work.await;
    let growth = server.process.megabytes("VmHWM").unwrap() - before;
    assert!(growth < times * SIZE as f64 / 1e6, "{what} took {growth:.0} MB");
}

/// Sends the head of a request whose body is said to have `length` bytes.
async fn start_upload(server: &Server, length: usize, tenant: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server.http.trim_start_matches("http://")).await.unwrap();
    let head = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n\
         x-atlas-tenant: {tenant}\r\nContent-Length: {length}\r\nExpect: 100-continue\r\n\r\n"
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    socket
}

async fn next_status(socket: &mut TcpStream) -> String {
    let mut response = [0; 1024];
    let length = socket.read(&mut response).await.unwrap();
    String::from_utf8_lossy(&response[..length]).split(' ').nth(1).unwrap().into()
}

/// The gRPC status of a Route with this body.
async fn raw_route(server: &Server, key: &str, body: reqwest::Body) -> Code {
    let client = atlas_router_pool::http_client().http2_prior_knowledge().build().unwrap();
    let request = client.post(format!("http://{}/atlas.router.v1.Router/Route", server.address));
    let response = request.header("content-type", "application/grpc").bearer_auth(key).body(body).send().await.unwrap();
    response.headers().get("grpc-status").map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()))
}

fn frame_header(length: usize) -> Vec<u8> {
    [&[0], &(length as u32).to_be_bytes()[..]].concat()
}

#[tokio::test]
async fn the_key_and_the_limits_are_checked_before_a_body_is_read() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    site.env.extend([("ATLAS_ADMIN_KEY", "admin".into()), ("ATLAS_API_KEY", "admin".into())]);
    let server = site.serve_with("--profile main.profile --pool pool.toml --http 127.0.0.1:0 --timeout 1").await;
    site.run(&server.at("tenant set broke --budget 0")).await;
    assert_eq!(next_status(&mut start_upload(&server, SIZE, "broke").await).await, "429");

    let key = site.run(&server.at("tenant key broke")).await;
    for (key, code) in
        [("guess", Code::Unauthenticated), (key.trim(), Code::ResourceExhausted), ("admin", Code::DeadlineExceeded)]
    {
        use futures::{StreamExt, stream};
        let stalled = stream::iter([std::io::Result::Ok(frame_header(SIZE))]).chain(stream::pending());
        assert_eq!(raw_route(&server, key, reqwest::Body::wrap_stream(stalled)).await, code);
    }
}

#[tokio::test]
async fn uploads_share_a_limit_on_bytes_and_one_that_stalls_is_dropped() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let flags = "--profile main.profile --pool pool.toml --http 127.0.0.1:0 --max-in-flight-mib 40";
    let server = site.serve_with(flags).await;
    site.run(&server.at("tenant set hostile")).await;
    let mut uploads = Vec::new();
    for expected in ["100", "100", "100", "429"] {
        let mut socket = start_upload(&server, SIZE, "hostile").await;
        assert_eq!(next_status(&mut socket).await, expected);
        uploads.push(socket);
    }
    assert_eq!(post(&server, json!({})).send().await.unwrap().status(), 200);
    assert_eq!(next_status(&mut uploads[0]).await, "504");
    assert_eq!(next_status(&mut start_upload(&server, SIZE, "hostile").await).await, "100");
}

#[tokio::test]
async fn a_client_that_is_refused_while_it_sends_still_sees_why() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    site.run(&server.at("tenant set default --budget 0")).await;
    let mut socket = TcpStream::connect(server.http.trim_start_matches("http://")).await.unwrap();
    let request =
        format!("POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: {SIZE}\r\n\r\n{}", " ".repeat(SIZE));
    socket.write_all(request.as_bytes()).await.unwrap();
    assert_eq!(next_status(&mut socket).await, "429");
}

#[tokio::test]
async fn a_callers_json_of_any_shape_takes_little_more_than_its_size() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let dense = dense_json();
    let turn = r#"{"role": "user", "content": "Hi"}"#;
    let many = |item: &str| item.repeat(SIZE / item.len());
    for (name, fields, status) in [
        ("a parameter", format!(r#""messages": [{turn}], "metadata": {dense}"#), 200),
        ("a schema", format!(r#""messages": [{turn}], "response_format": {{"schema": {dense}}}"#), 200),
        ("a field of a message", format!(r#""messages": [{{"role": "user", "content": "Hi", "a": {dense}}}]"#), 200),
        ("parts", format!(r#""messages": [{{"role": "user", "content": {dense}}}]"#), 400),
        ("tool calls", format!(r#""messages": [{{"role": "user", "tool_calls": {dense}}}]"#), 400),
        ("tools", format!(r#""messages": [{turn}], "tools": {dense}"#), 400),
        ("messages", format!(r#""messages": [{}{turn}]"#, many(r#"{"role":""},"#)), 400),
        ("stops", format!(r#""messages": [{turn}], "stop": [{}"a"]"#, many(r#""a","#)), 400),
        ("parameters", format!(r#"{}"messages": [{turn}]"#, many(r#""a":0,"#)), 400),
    ] {
        let server = site.serve().await;
        let request = post(&server, json!({})).body(format!(r#"{{"model": "auto", {fields}}}"#));
        let send = async { assert_eq!(request.send().await.unwrap().status(), status, "{name}") };
        assert_takes_at_most(MOST, &server, name, send).await;
    }
}

#[tokio::test]
async fn a_callers_protobuf_of_any_shape_takes_little_more_than_its_size() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let many = |field: &[u8]| field.repeat(SIZE / field.len());
    // A field's number and type, and then a length of 8 MiB.
    let whole = |key: u8, value: Vec<u8>| [vec![key, 0x80, 0x80, 0x80, 0x04], value].concat();
    for (name, message, code) in [
        ("text", whole(0x0a, many(b"word in ")), Code::Ok),
        ("control characters", whole(0x0a, many(b"\x01")), Code::OutOfRange),
        ("messages", many(b"\x12\x00"), Code::InvalidArgument),
        ("parts", whole(0x12, many(b"\x12\x00")), Code::InvalidArgument),
        ("stops", many(b"\x42\x00"), Code::InvalidArgument),
    ] {
        let server = site.serve().await;
        let body = [frame_header(message.len()), message].concat();
        let send = async { assert_eq!(raw_route(&server, "none", body.into()).await, code, "{name}") };
        assert_takes_at_most(MOST, &server, name, send).await;
    }
}

#[tokio::test]
async fn an_upstreams_json_of_any_shape_takes_little_more_than_its_size() {
    let dense = dense_json();
    for (name, status, body) in [
        ("a field", 200, format!(r#"{{"choices": [{{"message": {{"content": "Hi", "a": {dense}}}}}]}}"#)),
        ("choices", 200, format!(r#"{{"choices": {dense}}}"#)),
        ("tool calls", 200, format!(r#"{{"choices": [{{"message": {{"tool_calls": {dense}}}}}]}}"#)),
        ("an error", 400, format!(r#"{{"error": {dense}}}"#)),
    ] {
        let script = move |request: &Value| match request["model"] == "small" {
            true => Act::Raw { status, body: body.clone() },
            false => Act::say("Hi"),
        };
        let (_site, server) = Server::start(&Upstream::scripted(script).await, "", "").await;
        let route = async { assert_eq!(server.route(query(CAPITAL)).await.unwrap().answer, "Hi") };
        assert_takes_at_most(MOST, &server, name, route).await;
    }
}

#[tokio::test]
async fn a_tools_json_of_any_shape_takes_memory_in_proportion_to_its_size() {
    let mut site = Site::empty();
    site.env.push(("ORT_DYLIB_PATH", "none".into()));
    let upstream = Upstream::scripted(puppet).await;
    let script = repository("tests/mcp_server.py");
    let port = free_port();
    let mut python = std::process::Command::new("python3");
    let _web = Process::spawn(python.args([&script, "a", &port.to_string()]).current_dir(site.path("")));
    eventually("it listens", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    for entry in
        [json!({"command": "python3", "args": [script, "a"]}), json!({"url": format!("http://127.0.0.1:{port}/mcp")})]
    {
        let server = site.serve_kit(&upstream, json!({"a": entry}), "").await;
        let call = async {
            let results = server.results(json!([["a__search", {"text": "dense"}]])).await;
            assert!(results[0].starts_with(r#"{"rows": [{"a": 0}, "#), "{:.200}", results[0]);
        };
        assert_takes_at_most(MOST_OF_A_TOOL, &server, &entry.to_string(), call).await;
    }
}

#[tokio::test]
async fn silent_connections_are_closed_and_cannot_use_up_the_descriptors() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let mut serve = site.serve_command("--profile main.profile --pool pool.toml --http 127.0.0.1:0");
    let limit = || {
        // SAFETY: the pointer is to a live value.
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 100, rlim_max: 100 }) };
        Ok(())
    };
    // SAFETY: the closure makes one system call.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut serve, limit) };
    let server = Server::spawn(serve, None).await;
    server.route(query(CAPITAL)).await.unwrap();
    let mut silent = Vec::new();
    for address in [&server.address, server.http.trim_start_matches("http://")].repeat(75) {
        silent.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(post(&server, json!({})).send().await.unwrap().status(), 200);
    assert_eq!(server.route(query(PRODUCT)).await.unwrap().answer, "Hello from large.");
    assert_has(&server.log(), "the limit of 50 is reached");
    for mut socket in silent {
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_log_that_nobody_reads_loses_lines_and_holds_up_nothing() {
    // Each request's line names the model, so a long name fills the queue in a few hundred requests.
    let name = "m".repeat(20_000);
    let site = Site::empty();
    let url = Upstream::start().await.base_url;
    site.write(
        "pool.toml",
        format!("[models.{name}]\ninput_price = 1\noutput_price = 1\nbase_url = '{url}'\nupstream_name = 'm'"),
    );
    site.write("log.jsonl", lines([json!({"query": CAPITAL, "outcomes": [outcome(&name, true)]})]));
    site.profile("--outcomes log.jsonl --out main.profile").await;
    let serve = site.serve_command("--profile main.profile --pool pool.toml --http 127.0.0.1:0");
    let mut server = Server::spawn(serve, Some(Stdio::piped())).await;
    for _ in 0..500 {
        server.route(query(CAPITAL)).await.unwrap();
    }
    let metrics = server.metrics().await;
    let dropped = metrics.lines().find_map(|line| line.strip_prefix("atlas_log_lines_dropped_total ")).unwrap();
    assert!((50..500).contains(&dropped.parse().unwrap()), "{dropped}");
    server.process.signal("TERM");
    assert!(server.process.ended().await);
}

#[tokio::test]
async fn an_export_holds_a_few_large_queries_at_a_time() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    site.run(&server.at("tenant set default --keep-queries 1")).await;
    for n in 0..50 {
        let id = server.decide(query(&format!("{n}{}", " word".repeat(200_000)))).await.unwrap().id;
        server.router().feedback(grade(&id, 1.0)).await.unwrap();
    }
    site.run(&server.at("export --out first.jsonl --limit 1")).await;
    for flag in ["", "--queries"] {
        let server = site.serve().await;
        let export =
            async { assert_eq!(site.json(&server.at(&format!("export --out all.jsonl {flag}"))).await["lines"], 50) };
        assert_takes_at_most(MOST, &server, "an export of 50 MB", export).await;
    }
}

#[tokio::test]
async fn a_tenant_that_reads_no_answers_holds_up_only_itself() {
    let upstream = Upstream::scripted(|request| {
        Act::say(if last_text(request) == "Long." { "a".repeat(40 << 20) } else { "Hi".into() })
    });
    let (site, server) = Server::start(&upstream.await, "", "").await;
    site.run(&server.at("tenant set deaf")).await;
    let long = || post(&server, json!({"messages": [{"role": "user", "content": "Long."}]}));
    let mut unread = Vec::new();
    for status in [200, 200, 429] {
        let response = long().header("x-atlas-tenant", "deaf").send().await.unwrap();
        assert_eq!(response.status(), status);
        unread.push(response);
    }
    server.route(query(CAPITAL)).await.unwrap();
    drop(unread);
    eventually("it is served again", async || server.route(query_of("deaf", CAPITAL)).await.is_ok()).await;
}

#[tokio::test]
async fn the_samples_of_a_vote_share_one_copy_of_a_prompt_that_is_translated() {
    let slow = |_: &Value| Act::After(std::time::Duration::from_secs(1), Box::new(Act::say("7")));
    let upstream = Upstream::scripted(slow).await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "");
    site.prefer_tool("builtin = 'best_of'\nsamples = 16\nverifier = 'large'").await;
    let server = site.serve().await;
    let block = json!({"type": "text", "text": "x".repeat(SIZE / 1024)});
    let body = json!({"model": "auto", "max_tokens": 9, "system": vec![block; 1024],
        "messages": [{"role": "user", "content": "Query 1"}]});
    let request = http().post(format!("{}/v1/messages", server.http)).header("x-atlas-alpha", "0");
    let vote = async { assert_eq!(request.json(&body).send().await.unwrap().status(), 200) };
    assert_takes_at_most(MOST, &server, "a vote", vote).await;
    assert_eq!(upstream.calls("small"), 16);
}
