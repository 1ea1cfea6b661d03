//! The names that programs written against a release rely on. Later releases may only add to them.

use crate::{harness::*, openai::post};
use std::collections::BTreeSet;

/// One name a line, each after its kind.
#[derive(Default)]
struct Surface(BTreeSet<String>);

impl Surface {
    /// The flags of a command and of those below it.
    async fn add_flags(&mut self, site: &Site, command: &str) {
        let help = site.run(&format!("{command} -h")).await;
        let mut section = "";
        for line in help.lines() {
            let first = line.split_whitespace().find(|word| !word.ends_with(',')).unwrap_or_default();
            if !line.starts_with(' ') {
                section = line;
            } else if section == "Commands:" && first != "help" {
                Box::pin(self.add_flags(site, &format!("{command} {first}"))).await;
            } else if section == "Options:" && first.starts_with("--") {
                self.0.insert(format!("flag{command} {first}"));
            }
        }
    }

    fn add_keys(&mut self, path: &str, value: &Value) {
        for item in value.as_array().into_iter().flatten() {
            self.add_keys(&format!("{path}[]"), item);
        }
        for (key, inner) in value.as_object().into_iter().flatten() {
            self.0.insert(format!("json {path}.{key}"));
            self.add_keys(&format!("{path}.{key}"), inner);
        }
    }

    async fn add_response(&mut self, name: &str, request: reqwest::RequestBuilder) {
        let response = request.send().await.unwrap();
        let name = format!("{name} {}", response.status().as_u16());
        self.0.extend(response.headers().keys().map(|header| format!("header {name} {header}")));
        for line in response.text().await.unwrap().lines() {
            self.add_keys(
                &format!("{name} "),
                &serde_json::from_str(line.trim_start_matches("data: ")).unwrap_or_default(),
            );
        }
    }

    /// Each with the names of its labels.
    fn add_metrics(&mut self, metrics: &str) {
        for line in metrics.lines().filter(|line| line.starts_with("atlas_")) {
            let (series, _value) = line.rsplit_once(' ').unwrap();
            self.0.insert(format!("metric {}", series.split('"').step_by(2).collect::<String>().replace('=', "")));
        }
    }
}

fn script(request: &Value) -> Act {
    match last_text(request) {
        "Fail." => Act::named("429"),
        _ if request["tools"].is_array() => Act::call("weather", "{}"),
        text if text.starts_with('{') => Act::say(r#"{"queries": ["When?"]}"#),
        _ => Act::say("42"),
    }
}

async fn add_commands(surface: &mut Surface, site: &Site, server: &Server) {
    site.write("queries.jsonl", lines([json!({"query": CAPITAL, "reference": 42})]));
    let tool = format!("[tools.a]\ncommand = 'python3'\nargs = ['{}', 'a']", repository("tests/mcp_server.py"));
    site.write("tools.toml", site.read("pool.toml") + &tool);
    for command in [
        "collect --pool pool.toml --queries queries.jsonl --out collected.jsonl",
        "profile --pool pool.toml --outcomes log.jsonl --encoder static:encoder --out next.profile",
        "train --profile main.profile --outcomes log.jsonl --updates 1 --out main.profile",
        "inspect --profile main.profile",
        "eval --profile main.profile --outcomes log.jsonl",
        "tune --profile main.profile --outcomes log.jsonl --budget 5",
        "tools search time --pool tools.toml",
        "synthesize --pool tools.toml --tool a --model large --count 1 --out written.jsonl",
        &server.at("publish --profile main.profile"),
        &server.at("rollback --to 1"),
        &server.at("tenant set default --keep-queries 1"),
        &server.at("tenant get default"),
        &server.at("tenant list"),
        &server.at("route Hello --mode policy"),
        &server.at("export --queries --out exported.jsonl"),
        &server.at("export --live-profile --out live.profile"),
    ] {
        let name: Vec<_> = command.split(' ').take_while(|word| !word.starts_with('-')).collect();
        surface.add_keys(&format!("{} ", name.join(" ")), &site.json(command).await);
    }
    for file in ["collected.jsonl", "written.jsonl", "exported.jsonl"] {
        surface.add_keys(&format!("{file} "), &site.records(file)[0]);
    }
}

async fn add_http(surface: &mut Surface, site: &Site, server: &Server) {
    let tools = json!([{"type": "function", "function": {"name": "weather"}}]);
    let stream = json!({"stream": true, "stream_options": {"include_usage": true}, "tools": tools});
    let failing = json!({"messages": [{"role": "user", "content": "Fail."}]});
    let client = http();
    for path in ["/healthz", "/v1/models", "/v1/models/auto"] {
        surface.add_response(path, client.get(format!("{}{path}", server.http))).await;
    }
    site.run(&server.at("tenant set broke --budget 0")).await;
    surface.add_response("chat", post(server, json!({"tools": tools}))).await;
    surface.add_response("stream", post(server, stream)).await;
    surface.add_response("chat", post(server, json!({})).header("x-atlas-tenant", "broke")).await;
    // A request's header is known to be read if a bad value of it is refused.
    for header in ["x-atlas-alpha", "x-atlas-mode", "x-atlas-max-cost-usd"] {
        surface.add_response(header, post(server, json!({})).header(header, "bad")).await;
    }
    surface.add_response("chat", post(server, failing)).await;
}

#[tokio::test]
async fn every_flag_json_key_header_and_metric_of_the_first_release_is_still_there() {
    let mut site = Site::new(&Upstream::scripted(script).await, "", "").await;
    site.env.push(("ORT_DYLIB_PATH", "none".into()));
    site.profile("--outcomes log.jsonl --out main.profile --clusters 2").await;
    let server = site.serve_with("--pool pool.toml --http 127.0.0.1:0").await;
    let mut surface = Surface::default();
    surface.add_flags(&site, "").await;
    surface.add_keys("serve ", &server.announcement);
    add_commands(&mut surface, &site, &server).await;
    add_http(&mut surface, &site, &server).await;
    let trailers = server.route(query("")).await.unwrap_err().metadata().clone().into_headers();
    surface.0.extend(trailers.keys().map(|name| format!("trailer {name}")));
    surface.add_metrics(&server.metrics().await);
    surface.add_keys("tenant remove ", &site.json(&server.at("tenant remove broke")).await);
    surface.add_keys("tenant key ", &site.json(&server.at("tenant key default --force")).await);
    let released = std::fs::read_to_string(repository("tests/fixtures/surface-c4414d4.txt")).unwrap();
    let missing: Vec<_> = released.lines().filter(|name| !surface.0.contains(*name)).collect();
    assert!(released.lines().count() > 500 && missing.is_empty(), "{missing:#?}");
}

#[tokio::test]
#[ignore = "needs buf"]
async fn the_protos_break_nothing_of_the_first_release() {
    let mut buf = tokio::process::Command::new(installed("TEST_CONDA_BIN") + "/buf");
    stdout_of(buf.args(["breaking", &repository("proto"), "--against", &repository("tests/fixtures/proto-c4414d4")]))
        .await;
}
