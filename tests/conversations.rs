//! Requests with a system prompt, a history or tools.

use crate::{harness::*, openai::post};
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

pub fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

fn system_prompt(words: usize) -> Value {
    said("system", &"rule ".repeat(words))
}

pub fn tools() -> Value {
    json!([{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}])
}

/// The model that answered, and its message.
async fn answer(request: reqwest::RequestBuilder) -> (String, Value) {
    let body: Value = request.send().await.unwrap().json().await.unwrap();
    (body["model"].as_str().unwrap_or_else(|| panic!("{body}")).into(), body["choices"][0]["message"].clone())
}

pub async fn model_for(server: &Server, messages: Value) -> String {
    answer(post(server, json!({"messages": messages}))).await.0
}

#[tokio::test]
async fn context_changes_no_choice_whether_or_not_the_profiled_queries_had_it() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let bare = site.json("inspect --profile main.profile").await;
    let with_context = two_kinds().into_iter().map(|row| {
        let mut outcomes = row["outcomes"].clone();
        outcomes[0]["input_tokens"] = 5100.into();
        outcomes[1]["input_tokens"] = 5100.into();
        json!({"messages": [system_prompt(4000), said("user", row["query"].as_str().unwrap())], "outcomes": outcomes})
    });
    site.write("long.jsonl", lines(with_context));
    let long = site.profile("--outcomes long.jsonl --out long.profile --clusters 2 --nearest 1 --false-alarms 0").await;
    assert!((long["cost_scale"].as_f64().unwrap() / bare["cost_scale"].as_f64().unwrap() - 1.0).abs() < 1e-3);
    std::fs::copy(repository("tests/fixtures/format-1.profile"), site.path("released.profile")).unwrap();

    for profile in ["main", "long", "released"] {
        let server = site.serve_with(&format!("--profile {profile}.profile --pool pool.toml --http 127.0.0.1:0")).await;
        for words in [1, 750, 15_000] {
            for (question, expected) in [(PRODUCT, "large"), (CAPITAL, "small")] {
                let messages = json!([system_prompt(words), said("user", question)]);
                assert_eq!(model_for(&server, messages).await, expected, "{profile}, {words} words");
            }
        }
    }
}

#[tokio::test]
async fn a_tool_loop_keeps_its_model_on_any_replica_until_that_fails_or_is_full() {
    let large_refuses = Arc::new(AtomicBool::new(true));
    let refuses = large_refuses.clone();
    let script = move |request: &Value| match request["model"] == "large" && refuses.load(SeqCst) {
        true => Act::named("400"),
        false => Act::call("look", "{}"),
    };
    let upstream = Upstream::scripted(script).await;
    let site = Site::new(&upstream, "context_window = 2000", "").await;
    let replicas = [site.serve().await, site.serve().await];
    site.run(&replicas[1].at("tenant set default --exploration 1")).await;
    let mut messages = vec![said("user", PRODUCT)];
    let mut models = Vec::new();
    for step in 0..12 {
        let request = post(&replicas[step % 2], json!({"messages": messages, "tools": tools()}));
        let (model, message) = answer(request.header("x-atlas-alpha", ["0", "0", "1"][step % 3])).await;
        large_refuses.store(false, SeqCst);
        let result = "row ".repeat(if step == 5 { 3000 } else { 10 + step });
        let result = json!({"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result});
        messages.extend([message, result]);
        models.push(model);
    }
    assert_eq!(models, [["small"; 6], ["large"; 6]].concat());
    let sent = upstream.requests().pop().unwrap();
    assert_eq!([&sent["messages"][1]["tool_calls"][0]["id"], &sent["messages"][2]["tool_call_id"]], ["call_1"; 2]);
}

#[tokio::test]
async fn a_tool_loop_whose_client_makes_its_own_ids_keeps_its_model() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let opening = [said("user", CAPITAL)];
    let call = json!({"id": "own", "type": "function", "function": {"name": "look", "arguments": "{}"}});
    let step = |rows: usize| {
        let result = json!({"role": "tool", "tool_call_id": "own", "content": "row ".repeat(rows)});
        json!({"messages": [opening[0], {"role": "assistant", "tool_calls": [call]}, result], "tools": tools()})
    };
    let server = site.serve().await;
    assert_eq!(answer(post(&server, step(9000))).await.0, "small");
    site.run(&server.at("tenant set default --models large")).await;
    assert_eq!(answer(post(&server, json!({"messages": opening, "tools": tools()}))).await.0, "large");
    site.run(&server.at("tenant set default --models *")).await;
    assert_eq!(answer(post(&server, step(10))).await.0, "large");
}

#[tokio::test]
#[ignore = "needs the openai-agents package"]
async fn a_tool_loop_of_the_agents_sdk_stays_on_one_model() {
    let script = |request: &Value| match request["messages"].as_array().unwrap().len() {
        ..10 => Act::Send {
            message: json!({"tool_calls": [{
                "id": format!("call_{}", request["messages"].as_array().unwrap().len()),
                "type": "function",
                "function": {"name": "look", "arguments": "{}"},
            }]}),
            usage: Value::Null,
        },
        _ => Act::say("10063"),
    };
    let upstream = Upstream::scripted(script).await;
    let site = Site::new(&upstream, "", "").await;
    let replicas = [site.serve().await, site.serve().await];
    let mut python = tokio::process::Command::new(installed("TEST_PYTHON"));
    python.arg(repository("tests/agents_client.py")).args(replicas.iter().map(|replica| &replica.http));
    assert_eq!(stdout_of(&mut python).await, "10063\n10063\n");
    assert_eq!((upstream.calls("large"), upstream.calls("small")), (10, 0));
}

#[tokio::test]
async fn a_model_that_has_the_conversation_cached_is_left_only_for_a_gain_worth_more() {
    let upstream = Upstream::start().await;
    let (site, server) = Server::start(&upstream, "cache_write_price = 1.25", "cached_input_price = 0.5").await;
    site.run(&server.at("tenant set other")).await;
    let turns = |first: &str, second: &str| {
        json!([system_prompt(4000), said("user", first), said("assistant", "So."), said("user", second)])
    };
    let opening = |question: &str| json!([system_prompt(4000), said("user", question)]);
    let in_session = async |messages: Value, header: &str, name: &str| {
        answer(post(&server, json!({"messages": messages})).header(header, name)).await.0
    };

    assert_eq!(model_for(&server, turns(PRODUCT, CAPITAL)).await, "small");
    assert_eq!(model_for(&server, opening(PRODUCT)).await, "large");
    assert_eq!(model_for(&server, turns(PRODUCT, "Which city is the capital of country 8?")).await, "large");
    assert_eq!(in_session(turns(PRODUCT, CAPITAL), "x-atlas-tenant", "other").await, "small");
    assert_eq!(in_session(turns(PRODUCT, CAPITAL), "x-session-id", "another").await, "small");
    assert_eq!(model_for(&server, opening(CAPITAL)).await, "small");
    assert_eq!(model_for(&server, turns(CAPITAL, PRODUCT)).await, "large");

    answer(post(&server, json!({"messages": opening(PRODUCT), "prompt_cache_key": "named"}))).await;
    assert_eq!(in_session(opening(CAPITAL), "x-atlas-session", "named").await, "large");
}

#[tokio::test]
async fn what_the_log_had_cached_is_not_credited_to_a_model_that_has_seen_nothing() {
    let site = Site::new(&Upstream::start().await, "cached_input_price = 0", "").await;
    let cached =
        json!({"model": "small", "correct": true, "input_tokens": 5010, "output_tokens": 1, "cached_tokens": 5000});
    site.write(
        "log.jsonl",
        lines([json!({"messages": [system_prompt(4000), said("user", CAPITAL)], "outcomes": [cached]})]),
    );
    site.profile("--outcomes log.jsonl --out main.profile").await;
    let decided = site.serve().await.decide(query(&"word ".repeat(4000))).await.unwrap();
    assert!(decided.candidates[0].expected_cost_usd > 0.0049, "{decided:?}");
}

#[tokio::test]
async fn a_kept_request_is_read_as_it_was_served_where_a_users_own_row_is_refused() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let mut rows = two_kinds();
    rows[0]["tools"] = json!(["calculator"]);
    rows[1]["response_format"] = "json".into();
    let profile = "profile --pool pool.toml --encoder static:encoder --outcomes log.jsonl --out other.profile";
    for (odd, cause) in ["line 1: each of `tools`", "line 2: `response_format`"].into_iter().enumerate() {
        site.write("log.jsonl", lines(rows.clone()));
        assert_has(&site.fails(profile).await, cause);
        rows[odd]["id"] = format!("01700000-0000-7000-8000-00000000000{odd}.acme").into();
        rows[odd]["tenant"] = "acme".into();
    }
    site.write("log.jsonl", lines(rows.clone()));
    assert_eq!(site.json(profile).await["queries"], rows.len());
}

#[tokio::test]
async fn tokens_written_to_a_cache_are_billed_at_their_price() {
    let details = json!({"cached_tokens": 600, "cache_write_tokens": 300});
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": details});
    let upstream = Upstream::scripted(move |_| Act::Send { message: json!({"content": "Hi"}), usage: usage.clone() });
    let (_site, server) = Server::start(&upstream.await, "cached_input_price = 0.1\ncache_write_price = 2", "").await;
    assert_near(server.route(query(CAPITAL)).await.unwrap().cost_usd, (60.0 + 600.0 + 100.0 + 10.0) / 1e6);
}

#[tokio::test]
async fn numbers_are_counted_with_care_and_a_generous_limit_is_lowered() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, "context_window = 1000", "context_window = 5000").await;
    let cheapest = |text: &str| v1::RouteRequest { alpha: Some(1.0), ..query(text) };
    assert_eq!(model(&server.route(cheapest(&"the big cat ".repeat(200))).await.unwrap().pair), "small");
    assert_eq!(model(&server.route(cheapest(&"1024,3.5,77\n".repeat(200))).await.unwrap().pair), "large");
    let generous = v1::RouteRequest { max_output_tokens: Some(32_000), ..cheapest(CAPITAL) };
    assert_eq!(model(&server.route(generous).await.unwrap().pair), "small");
    let limit = upstream.requests()[2]["max_completion_tokens"].as_u64().unwrap();
    assert!((950..990).contains(&limit), "{limit}");
}

#[tokio::test]
async fn pairs_that_are_too_slow_come_last_and_an_old_profile_ignores_the_limit() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let within = |most| v1::RouteRequest { max_latency_ms: Some(most), ..query(PRODUCT) };
    let untimed = site.serve().await.decide(within(1.0)).await.unwrap();
    assert_eq!((model(&untimed.pair), untimed.candidates[0].expected_latency_ms), ("large", None));

    let mut rows = two_kinds();
    for row in &mut rows {
        row["outcomes"][0]["latency_ms"] = 200.into();
        row["outcomes"][1]["latency_ms"] = 3000.into();
    }
    site.write("log.jsonl", lines(rows));
    let overview = site.profile("--outcomes log.jsonl --out main.profile --clusters 2 --nearest 1").await;
    assert_eq!([&overview["pairs"][0]["latency_ms"], &overview["pairs"][1]["latency_ms"]], [3000.0, 200.0]);
    let evaluation = site.json("eval --profile main.profile --outcomes log.jsonl --mode fast").await;
    assert_eq!(evaluation["points"][14]["latency_ms"], 1600.0);

    let server = site.serve().await;
    for (most, expected, latency_ms) in [(5000.0, "large", 3000.0), (1000.0, "small", 200.0), (50.0, "small", 200.0)] {
        let decided = server.decide(within(most)).await.unwrap();
        assert_eq!((model(&decided.pair), decided.candidates.len()), (expected, 2));
        assert_near(decided.candidates[0].expected_latency_ms.unwrap(), latency_ms);
    }
    site.run(&server.at("tenant set default --max-latency-ms 1000")).await;
    let request = || post(&server, json!({"messages": [said("user", PRODUCT)]}));
    assert_eq!(answer(request()).await.0, "small");
    assert_eq!(answer(request().header("x-atlas-max-latency-ms", "5000")).await.0, "large");
    assert_refused(server.decide(within(f64::NAN)).await, Code::InvalidArgument, "`max_latency_ms`");
}

#[tokio::test]
async fn a_kept_request_is_collected_whole_and_timed() {
    let slow_call = |_: &Value| Act::After(Duration::from_millis(30), Box::new(Act::call("look", r#"{"at": 7}"#)));
    let upstream = Upstream::scripted(slow_call).await;
    let (site, server) = Server::start(&upstream, "", "[tools.calculator]\nbuiltin = 'calculator'").await;
    site.run(&server.at("tenant set default --keep-queries 1")).await;
    let task = json!({"tools": tools(), "tool_choice": "required", "response_format": {"type": "json_object"}});
    answer(post(&server, task.clone())).await;
    answer(post(&server, json!({"tools": tools()}))).await;
    site.run(&server.at("export --queries --out queries.jsonl")).await;
    let mut queries = site.records("queries.jsonl");
    for query in &mut queries {
        query["reference"] = "look".into();
    }
    site.write("queries.jsonl", lines(queries));

    let summary = site.json("collect --pool pool.toml --queries queries.jsonl --out out.jsonl --grader contains").await;
    assert_eq!([&summary["queries"], &summary["outcomes"], &summary["missing"]], [2, 4, 0]);
    let is_whole = |sent: &&Value| ["tools", "tool_choice", "response_format"].iter().all(|key| sent[key] == task[key]);
    assert_eq!(upstream.requests().iter().filter(is_whole).count(), 3);
    let outcome = &site.records("out.jsonl")[0]["outcomes"][0];
    assert!(outcome["correct"] == true && outcome["latency_ms"].as_f64() >= Some(30.0), "{outcome}");
}

#[tokio::test]
async fn a_long_prompt_goes_to_an_unknown_window_only_by_name_by_default_or_for_want_of_another() {
    let site = Site::new(&Upstream::start().await, "", "context_window = 20000").await;
    let server = site.serve().await;
    let words = |count| v1::RouteRequest { alpha: Some(1.0), ..query(&"cat ".repeat(count)) };
    for (count, expected) in [(4000, "small"), (4200, "large"), (30_000, "small")] {
        assert_eq!(model(&server.route(words(count)).await.unwrap().pair), expected, "{count} words");
    }
    let digits = v1::RouteRequest { alpha: Some(1.0), ..query(&"1,".repeat(2500)) };
    assert_eq!(model(&server.route(digits).await.unwrap().pair), "large");
    site.run(&server.at("tenant set default --route-named")).await;
    assert_eq!(
        model(&server.route(v1::RouteRequest { model: "small".into(), ..words(4200) }).await.unwrap().pair),
        "small"
    );
    site.write("pool.toml", format!("default_model = 'small'\n{}", site.read("pool.toml")));
    assert_eq!(model(&site.serve().await.route(words(4200)).await.unwrap().pair), "small");
}

#[tokio::test]
async fn a_pair_of_unknown_latency_comes_after_one_that_is_in_time_and_before_one_that_is_late() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let mut rows = two_kinds();
    for row in &mut rows {
        row["outcomes"][0]["latency_ms"] = 500.into();
    }
    site.write("log.jsonl", lines(rows));
    site.profile("--outcomes log.jsonl --out main.profile --clusters 2 --nearest 1").await;
    let server = site.serve().await;
    for (text, max_latency_ms, expected) in
        [(PRODUCT, None, "large"), (PRODUCT, Some(1000.0), "small"), (CAPITAL, Some(100.0), "large")]
    {
        let request = v1::RouteRequest { max_latency_ms, ..query(text) };
        assert_eq!(model(&server.route(request).await.unwrap().pair), expected, "{text} within {max_latency_ms:?}");
    }
}
