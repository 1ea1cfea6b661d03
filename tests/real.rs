//! Real models, encoders, servers and clients.

use crate::harness::*;
use std::process::Stdio;
use tokio::process::Command;

#[tokio::test]
#[ignore = "needs the starter's models, grpcurl and grpcio"]
async fn the_starter_answers_the_command_line_grpcurl_and_the_example_clients() {
    let site = Site::empty();
    let server = site.serve_with("").await;
    let product = site.json(&server.at("route 'What is 347 times 29?'")).await;
    assert!(
        product["answer"] == "10063" && product["pair"]["tool"].is_string() && product["path"] == "fast",
        "{product}"
    );
    let capital = site.json("route 'What is the capital of Japan?'").await;
    assert!(capital["answer"].to_string().contains("Tokyo") && capital["pair"]["tool"].is_null(), "{capital}");
    let novel = site.json(&server.at("route 'Work out 15% of 2480, plus 37.' --max-output-tokens 24")).await;
    assert_eq!(novel["path"], "policy");

    let mut grpcurl = Command::new(installed("TEST_CONDA_BIN") + "/grpcurl");
    grpcurl.args([
        "-plaintext",
        "-d",
        r#"{"query": "What is 347 times 29?"}"#,
        &server.address,
        "atlas.router.v1.Router/Route",
    ]);
    let mut python = Command::new(installed("TEST_PYTHON"));
    python.args([&repository("examples/client.py"), &server.address]);
    let mut rust =
        Command::new(std::path::Path::new(env!("CARGO_BIN_EXE_atlas-router")).with_file_name("examples/client"));
    rust.arg(&server.address);
    for client in [&mut grpcurl, &mut python, &mut rust] {
        assert_has(&stdout_of(client).await, "10063");
    }
}

#[tokio::test]
#[ignore = "needs both encoders and ONNX Runtime"]
async fn both_encoders_route_by_meaning_and_the_static_one_needs_no_onnx_runtime() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    let profile = "profile --pool pool.toml --outcomes log.jsonl --clusters 2";
    site.run(&format!("{profile} --encoder transformer --out slow.profile")).await;
    let chosen = site.json(&format!("{profile} --out auto.profile")).await;
    assert!(
        chosen["encoder"].to_string().contains("static") && chosen["encoder_comparison"][1]["encoder"] == "transformer"
    );
    for file in ["slow.profile", "auto.profile"] {
        let server = site.serve_with(&format!("--profile {file}")).await;
        for (text, expected) in [("Name Peru's capital city", "small"), ("12 times 931 is what", "large")] {
            let request = v1::RouteRequest { mode: v1::Mode::Fast.into(), ..query(text) };
            assert_eq!(model(&server.decide(request).await.unwrap().pair), expected, "{file}");
        }
        site.env.push(("ORT_DYLIB_PATH", "none".into()));
    }
    assert_has(&site.fails("serve --listen 127.0.0.1:0 --profile slow.profile").await, "ORT_DYLIB_PATH");
}

fn npm_program(name: &str) -> String {
    format!("{}/{name}", installed("TEST_NPM_BIN"))
}

fn time_server() -> Value {
    json!({"command": installed("TEST_PYTHON"), "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]})
}

#[tokio::test]
#[ignore = "needs real MCP servers"]
async fn a_task_runs_across_real_mcp_servers_on_both_transports() {
    let (site, upstream, port) = (Site::empty(), Upstream::scripted(puppet).await, free_port());
    let mut web = std::process::Command::new(npm_program("mcp-server-everything"));
    let _web = Process::spawn(
        web.arg("streamableHttp").env("PORT", port.to_string()).stdout(Stdio::null()).stderr(Stdio::null()),
    );
    eventually("it listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    site.write("zone.txt", "Asia/Tokyo");
    let servers = json!({
        "web": {"url": format!("http://127.0.0.1:{port}/mcp")},
        "piped": {"command": npm_program("mcp-server-everything")},
        "files": {"command": npm_program("mcp-server-filesystem"), "args": [site.path("")]},
        "time": time_server(),
    });
    let server = site.serve_kit(&upstream, servers, "allow = ['echo']").await;
    // On a busy machine, a server may join after the first request has gone on without it.
    let one_of_each =
        json!([["time__get_current_time", {}], ["piped__echo", {}], ["files__get_file_info", {}], ["web__echo", {}]]);
    let have_joined = async || !server.results(one_of_each.clone()).await.concat().contains("no tool is named");
    eventually("every server has joined", have_joined).await;
    let calls = json!([
        ["files__read_text_file", {"path": site.path("zone.txt")}],
        ["time__convert_time", {"source_timezone": "UTC", "time": "03:00", "target_timezone": "$LAST"}],
        ["web__echo", {"message": "over HTTP"}],
        ["piped__echo", {"message": "over stdio"}],
        ["files__write_file", {"path": site.path("zone.txt"), "content": ""}],
    ]);
    let expected = ["Asia/Tokyo", "12:00:00+09:00", "Echo: over HTTP", "Echo: over stdio", "no tool is named"];
    assert_each_has(&server.results(calls).await, &expected);
    let found = site.json("tools search 'What does the clock say in Lima?' --pool pool.toml").await;
    assert_eq!(found[0]["server"], "time");
}

/// Writes queries, answers them with the tool if it has one, and as a judge prefers answers that rest on the tool.
fn scripted_model(request: &Value) -> Act {
    let last = last_text(request);
    let data: Value = serde_json::from_str(last).unwrap_or_default();
    if let Some(earlier) = data["earlier"].as_array() {
        let queries: Value =
            (earlier.len()..).take(10).map(|hour| format!("When is {hour:02}:{} UTC in Tokyo?", 30 + hour)).collect();
        return Act::say(json!({"queries": queries}).to_string());
    }
    match (data["attempts"].as_array(), last.strip_prefix("When is ")) {
        (Some(attempts), _) => {
            let scores: Value =
                attempts.iter().map(|attempt| u8::from(attempt.to_string().contains("+09:00"))).collect();
            Act::say(json!({"scores": scores}).to_string())
        }
        (_, Some(time)) if request["tools"].is_array() => Act::call(
            "time__convert_time",
            json!({"source_timezone": "UTC", "time": time[..5], "target_timezone": "Asia/Tokyo"}),
        ),
        _ => Act::say(data["target"]["datetime"].as_str().unwrap_or("I have no clock.")),
    }
}

#[tokio::test]
#[ignore = "needs real MCP servers"]
async fn naming_a_server_is_enough_to_learn_when_to_use_it() {
    let (site, upstream) = (Site::empty(), Upstream::scripted(scripted_model).await);
    site.write_pool(&upstream, "", "");
    site.write(
        "pool.toml",
        format!(
            "{}[tools.time]\ncommand = {}\nargs = {}",
            site.read("pool.toml"),
            time_server()["command"],
            time_server()["args"]
        ),
    );
    site.run("synthesize --pool pool.toml --tool time --model large --count 20 --out queries.jsonl").await;
    assert_eq!(
        site.json("collect --pool pool.toml --queries queries.jsonl --judge large --out log.jsonl").await["outcomes"],
        80
    );
    site.profile("--outcomes log.jsonl --out main.profile").await;
    site.run("train --profile main.profile --outcomes log.jsonl --out main.profile").await;
    let server = site.serve().await;
    for mode in ["fast", "policy"] {
        let response = site.json(&server.at(&format!("route 'When is 05:30 UTC in Tokyo?' --mode {mode}"))).await;
        assert_has(response["answer"].as_str().unwrap(), "14:30:00+09:00");
        assert_eq!(response["pair"], json!({"model": "small", "tool": "time"}));
    }
}
