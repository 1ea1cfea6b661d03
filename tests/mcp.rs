//! MCP servers that misbehave, and models that misuse them.

use crate::harness::*;

fn stdio(name: &str) -> Value {
    json!({"command": "python3", "args": [repository("tests/mcp_server.py"), name]})
}

/// With the search for tools left to their words, which needs no download.
fn site() -> Site {
    let mut site = Site::empty();
    site.env.extend([("ORT_DYLIB_PATH", "none".into())]);
    site
}

/// The server `web`, and its address.
async fn web(site: &Site) -> (Process, String) {
    let port = free_port();
    let mut python = std::process::Command::new("python3");
    python.args([&repository("tests/mcp_server.py"), "web", &port.to_string()]).current_dir(site.path(""));
    let process = Process::spawn(&mut python);
    eventually("it listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    (process, format!("http://127.0.0.1:{port}/mcp"))
}

fn offered(upstream: &Upstream) -> Vec<String> {
    let tools = upstream.requests().pop().unwrap()["tools"].take();
    tools.as_array().unwrap().iter().map(|tool| tool["function"]["name"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn every_page_of_read_only_tools_is_callable_under_a_legal_name() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    let server = site.serve_kit(&upstream, json!({"a": stdio("a")}), "").await;
    let long = format!("a__{}", "x".repeat(61));
    let results =
        server.results(json!([["a__dotted_name", {}], ["a__dotted_name_2", {}], [long, {}], ["a__write", {}]])).await;
    assert_eq!(
        results[..3],
        ["a ran dotted.name".into(), "a ran dotted_name".into(), format!("a ran {}", "x".repeat(100))]
    );
    assert_has(&results[3], "no tool is named a__write");
    assert_eq!(offered(&upstream).len(), 8);
}

#[tokio::test]
async fn many_tools_are_loaded_in_layers() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    let server = site.serve_kit(&upstream, json!({"a": stdio("a"), "b": stdio("b"), "c": stdio("c")}), "").await;
    let calls = json!([["list_servers", {}], ["list_tools", {"server": "b"}], ["open_tool", {"name": "b__hang"}], ["a__search", {}], ["b__search", {}]]);
    let results = server.results(calls).await;
    assert_eq!((results[0].lines().count(), results[1].lines().count()), (3, 8));
    assert_eq!(results[3..], ["a ran search", "b ran search"]);
    assert!(offered(&upstream).len() <= 13 && offered(&upstream).contains(&"b__hang".into()));
    let found = site.json("tools search 'the orders of b' --pool pool.toml --limit 1").await;
    assert_eq!(found[0]["name"], "orders");
}

#[tokio::test]
async fn a_server_that_is_down_endless_or_dying_takes_no_other_with_it() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    site.write("b.down", "");
    let server =
        site.serve_kit(&upstream, json!({"a": stdio("a"), "b": stdio("b"), "endless": stdio("endless")}), "").await;
    let works = async |name: &str| {
        server.results(json!([[format!("{name}__search"), {}]])).await == [format!("{name} ran search")]
    };
    assert!(works("a").await && !works("b").await && !works("endless").await);
    std::fs::remove_file(site.path("b.down")).unwrap();
    eventually("b is started", async || works("b").await).await;
    assert_has(&server.results(json!([["b__die", {}]])).await[0], "broke");
    assert!(works("a").await);
    eventually("b is restarted", async || works("b").await).await;
}

#[tokio::test]
async fn bad_arguments_hangs_large_results_and_the_budget_are_told_to_the_model() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    let server = site
        .serve_kit(&upstream, json!({"a": stdio("a")}), "timeout_seconds = 2\nmax_result_bytes = 300\nmax_calls = 4")
        .await;
    let calls = json!([["a__search", "{not json"], ["a__search", {"text": 5}], ["a__hang", {}], ["a__orders", {}], ["a__search", {}]]);
    let told = ["not JSON", "bad arguments", "cancelled", "Cut at 300", "all 4 tool calls are used"];
    assert_each_has(&server.results(calls).await, &told);
    eventually("the server hears of it", async || site.read("a.calls").contains("cancelled")).await;
    assert_eq!(site.read("a.calls").replace("cancelled\n", ""), "hang\norders\n");
}

#[tokio::test]
async fn a_forgotten_session_is_renewed_and_only_a_safe_call_is_repeated() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    let (_web, url) = web(&site).await;
    let server = site.serve_kit(&upstream, json!({"web": {"url": url}}), "allow = ['write']").await;
    let results = server
        .results(json!([["web__forget", {}], ["web__search", {}], ["web__forget", {}], ["web__write", {}]]))
        .await;
    assert_eq!(results[1], "web ran search");
    assert_has(&results[3], "may or may not have run");
    assert_eq!(site.read("web.calls"), "forget\nsearch\nforget\n");
}

#[tokio::test]
async fn a_lost_session_is_renewed_in_any_form_and_however_often() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    let (_web, url) = web(&site).await;
    let server = site.serve_kit(&upstream, json!({"web": {"url": url}}), "allow = ['write']").await;
    for status in [200, 400, 401, 404, 410, 500] {
        for form in ["page gone", "error session", "error gone", "anonymous gone", "misnamed gone", "event gone"] {
            site.write("web.calls", "");
            let forget = json!(["web__forget", {"text": format!("{status} {form}")}]);
            let calls = json!([forget, ["web__search", {}], forget, ["web__write", {}], ["web__write", {}]]);
            let results = server.results(calls).await;
            assert_eq!(results[1], "web ran search", "{status} {form}");
            assert_has(&results[3], "may or may not have run");
            assert_eq!(site.read("web.calls"), "forget\nsearch\nforget\nwrite\n", "{status} {form}");
        }
    }
    site.write("web.calls", "");
    assert_has(&server.results(json!([["web__search", {"text": "refuse"}]])).await[0], "no such browser session");
    assert_eq!(site.read("web.calls"), "refuse\n");
}

#[tokio::test]
async fn a_server_that_dies_on_the_probe_is_probed_only_once() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    let server = site.serve_kit(&upstream, json!({"old": stdio("old")}), "").await;
    let results = server.results(json!([["old__search", {}], ["old__die", {}]])).await;
    assert_each_has(&results, &["old ran search", "broke"]);
    assert_eq!(site.read("old.calls"), "probed\nsearch\ndie\ndie\n");
}

#[tokio::test]
async fn a_mute_server_holds_up_neither_the_start_nor_its_group_and_a_slow_one_joins_later() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    let servers = json!({"mute": stdio("mute"), "quick": stdio("quick"), "slow": stdio("slow")});
    let server = site.serve_kit(&upstream, servers, "").await;
    assert_eq!(server.results(json!([["quick__search", {}]])).await, ["quick ran search"]);
    assert!(!server.log().contains("is down"), "the mute server was waited for until it was given up");
    let works = async || server.results(json!([["slow__search", {}]])).await == ["slow ran search"];
    eventually("the slow one joins", works).await;
}

#[tokio::test]
async fn collecting_waits_for_every_server_of_a_group() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    drop(site.serve_kit(&upstream, json!({"quick": stdio("quick"), "slow": stdio("slow")}), "").await);
    site.write("queries.jsonl", lines([json!({"query": r#"[["slow__search", {}]]"#, "reference": "none"})]));
    site.run("collect --pool pool.toml --queries queries.jsonl --out out.jsonl").await;
    assert_eq!(site.read("slow.calls"), "search\nsearch\n");
}

#[tokio::test]
async fn variables_are_filled_in_and_an_unusable_entry_spoils_only_itself() {
    let (mut site, upstream) = (site(), Upstream::scripted(puppet).await);
    let (_web, url) = web(&site).await;
    std::fs::create_dir(site.path("inner")).unwrap();
    site.env.extend([
        ("PYTHON", "python3".into()),
        ("SCRIPT", repository("tests/mcp_server.py")),
        ("FOLDER", "inner".into()),
        ("ADDRESS", url.clone()),
        ("KEY", "right-key".into()),
        ("WRONG", "sk-secret".into()),
    ]);
    let servers = json!({
        "a": {"command": "${PYTHON}", "args": ["${SCRIPT}", "a"], "cwd": "${FOLDER}", "env": {"WORD": "${env:KEY}"}},
        "web": {"type": "http", "url": "${ADDRESS}", "headers": {"x-key": "${KEY}"}},
        "events": {"type": "sse", "url": url},
        "untyped": {"url": url.replace("/mcp", "/sse")},
        "keyless": {"url": url, "headers": {"x-key": "${ATLAS_UNSET}"}},
        "refused": {"url": "${ADDRESS}?key=${WRONG}", "headers": {"x-key": "${WRONG}"}},
        "absent": {"url": format!("http://127.0.0.1:{}/mcp", free_port())},
        "lost": {"command": "python3", "cwd": "nowhere"},
    });
    let server = site.serve_kit(&upstream, servers, "").await;
    let results = server.results(json!([["a__search", {"text": "where"}], ["web__search", {}]])).await;
    assert_eq!(results, [r#"{"place":"inner right-key"}"#, "web ran search"]);
    for cause in [
        "cannot be used: the transport sse is not supported",
        "ends in /sse, and the transport sse is not supported",
        "ATLAS_UNSET is not set",
        "HTTP 401",
        "Connection refused",
        "nowhere is not a folder",
    ] {
        eventually(cause, async || server.log().contains(cause)).await;
    }
    assert!(!server.log().contains("sk-secret"), "{}", server.log());
}

#[tokio::test]
async fn variables_are_filled_in_unless_they_are_a_shells_own_and_a_vs_code_file_is_read() {
    let mut site = site();
    site.env.extend([("SCRIPT", repository("tests/mcp_server.py")), ("own", "the router's".into())]);
    std::fs::create_dir_all(site.path("project/.vscode")).unwrap();
    std::fs::copy(repository("tests/mcp_server.py"), site.path("project/server.py")).unwrap();
    let file = r#"{
        // For the whole team.
        "servers": {
            "editor": {"type": "stdio", "command": "python3", "args": ["${workspaceFolder}/server.py", "editor"],},
            "asks": {"command": "python3", "env": {"KEY": "${input:key}"}},
        },
    }"#;
    site.write("project/.vscode/mcp.json", format!("\u{feff}{}", file.replace('\n', "\r\n")));
    let pool = r#"
        mcp_servers = ".vscode/mcp.json"
        models.a = { input_price = 1, output_price = 1 }
        tools.keyless = { command = "python3", env = { KEY = "${ATLAS_UNSET}" } }
        tools.table = { command = "python3", args = ["${SCRIPT}", "table"] }
        [tools.shell]
        command = "sh"
        args = ["-c", 'test -f mcp.json && exec python3 "${own}" shell']
        env = { own = "${SCRIPT}" }
        cwd = ".vscode"
    "#;
    site.write("project/pool.toml", pool);
    let found = site.json("tools search orders --pool project/pool.toml --limit 3").await;
    let mut servers = [0, 1, 2].map(|rank| found[rank]["server"].as_str());
    servers.sort();
    assert_eq!(servers, [Some("editor"), Some("shell"), Some("table")]);
}

#[tokio::test]
async fn once_a_tool_may_have_written_no_other_pair_runs() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    let server = site.serve_kit(&upstream, json!({"a": stdio("a")}), "allow = ['write']").await;
    let result = server.route(query(&json!([["a__write", {}], "500"]).to_string())).await;
    assert_refused(result, Code::Aborted, "may have changed something");
    assert_eq!((site.read("a.calls"), upstream.calls("large")), ("write\n".into(), 0));
    site.write("queries.jsonl", r#"{"query": "[]", "reference": "none"}"#);
    let collect = "collect --pool pool.toml --queries queries.jsonl --out out.jsonl";
    assert_has(&site.fails(collect).await, "--allow-writes");
    assert_eq!(site.json(&format!("{collect} --allow-writes")).await["outcomes"], 4);
}

#[tokio::test]
#[ignore = "needs a kernel with Landlock"]
async fn a_program_keeps_its_variables_and_large_results_stay_out_of_the_prompt() {
    let (site, upstream) = (site(), Upstream::scripted(puppet).await);
    let server = site.serve_kit(&upstream, json!({"a": stdio("a")}), "programs = true").await;
    let programs =
        ["orders = a__orders()", "print(sum(order['total'] for order in orders))", "a__order()", "a__search(txet='')"];
    let results = server.results(programs.iter().map(|code| json!(["run_python", {"code": code}])).collect()).await;
    assert_eq!(results[1].trim(), "46995");
    assert_has(&results[2], "a__orders");
    assert_has(&results[3], "takes (text)");
    assert!(!json!(upstream.requests()).to_string().contains("customer"));
}
