//! What providers differ in: headers, parameters, prices and the ways in which they refuse.

use crate::{harness::*, openai::post};

const SECRET: &str = "a-secret-of-the-operator";

#[tokio::test]
async fn a_model_gets_its_headers_and_params_and_no_error_shows_their_secrets() {
    let upstream = Upstream::scripted(|request| match last_text(request) {
        "Fail." => Act::Refuse { status: 400, error: json!({"message": format!("bad {SECRET}")}), retry_after: None },
        // The router cuts a message at 500 bytes.
        "Ramble." => Act::Raw { status: 400, body: format!("{} {SECRET}", "x".repeat(485)) },
        _ => Act::say("Fine."),
    });
    let upstream = upstream.await;
    let keys = "headers = { api-key = '${AZURE_KEY}' }\ndrop_params = ['temperature']\n\
                params = { reasoning_effort = 'none', metadata = { token = '${AZURE_KEY}' } }";
    let mut site = Site::new(&upstream, keys, "").await;
    assert_has(&site.fails("serve --profile main.profile --pool pool.toml --listen 127.0.0.1:0").await, "AZURE_KEY");
    site.env.push(("AZURE_KEY", SECRET.into()));
    let server = site.serve().await;
    let response = post(&server, json!({"temperature": 0.2, "reasoning_effort": "high"})).send().await.unwrap();
    assert_eq!(response.headers()["x-atlas-withheld-params"], "reasoning_effort, temperature");
    let sent = &upstream.requests()[0];
    assert_eq!(
        json!([sent["temperature"], sent["reasoning_effort"], sent["metadata"]["token"]]),
        json!([null, "none", SECRET])
    );
    assert_eq!(upstream.last_header("api-key").unwrap(), SECRET);
    let failed = server.route(v1::RouteRequest { model: "small".into(), ..query("Fail.") }).await;
    assert_refused(failed, Code::InvalidArgument, "bad [hidden]");
    let rambled = server.route(v1::RouteRequest { model: "small".into(), ..query("Ramble.") }).await;
    assert_refused(rambled, Code::InvalidArgument, "x [hidden]…");
}

#[tokio::test]
async fn the_caller_and_the_operator_see_why_a_better_pair_refused() {
    let upstream = Upstream::scripted(|request| {
        let error = json!({"code": "unsupported_value", "param": "temperature", "message": "Only 1 will do\r\nx: é"});
        if request["model"] == "small" { Act::Refuse { status: 400, error, retry_after: None } } else { Act::say("Hi") }
    });
    let (_site, server) = Server::start(&upstream.await, "", "").await;
    for stream in [false, true] {
        let response = post(&server, json!({"temperature": 0.2, "stream": stream})).send().await.unwrap();
        assert_eq!(response.headers()["x-atlas-failures"], "small: rejected: HTTP 400: Only 1 will do%0D%0Ax: %C3%A9");
    }
    let cause = "small: rejected HTTP 400 unsupported_value temperature";
    eventually("it is logged", async || server.log().contains(cause)).await;
    assert!(!server.log().contains("Only 1"));
}

#[tokio::test]
async fn what_a_dialect_cannot_carry_rules_its_model_out_by_name() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, "dialect = 'anthropic'", "").await;
    let response = post(&server, json!({"seed": 7})).send().await.unwrap();
    assert_eq!(response.headers()["x-atlas-pair"], "large");
    assert_has(response.headers()["x-atlas-failures"].to_str().unwrap(), "`seed`");
    let named = post(&server, json!({"model": "small", "seed": 7})).send().await.unwrap();
    assert_eq!(named.status(), 400);
    assert_has(&named.text().await.unwrap(), "`seed`");
}

#[tokio::test]
async fn a_bill_follows_tiers_caches_hidden_reasoning_and_the_upstreams_own_figure() {
    let upstream = Upstream::scripted(|request| Act::Send {
        message: json!({"content": "Hi"}),
        usage: serde_json::from_str(last_text(request)).unwrap(),
    });
    let prices = "cached_input_price = 0.1\ncache_write_price = 1.25\n\
                  long_context = { above = 1000, input_price = 2, output_price = 3 }";
    let (_site, server) = Server::start(&upstream.await, prices, "").await;
    let cache = json!({"cached_tokens": 400, "cache_write_tokens": 200});
    for (usage, microdollars) in [
        (json!({"prompt_tokens": 1000, "completion_tokens": 10}), 1010.0),
        (json!({"prompt_tokens": 1001, "completion_tokens": 10}), 2032.0),
        (json!({"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": cache}), 700.0),
        (json!({"prompt_tokens": 2000, "completion_tokens": 10, "prompt_tokens_details": cache}), 3410.0),
        (json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 610}), 610.0),
        (json!({"prompt_tokens": 100, "completion_tokens": 10, "cost": 0.02}), 20_000.0),
        (json!({"prompt_tokens": 100, "completion_tokens": 10, "cost": 4e9}), 110.0),
    ] {
        let request = v1::RouteRequest { model: "small".into(), ..query(&usage.to_string()) };
        assert_near(server.route(request).await.unwrap().cost_usd, microdollars / 1e6);
    }
}

#[tokio::test]
async fn no_credit_is_the_operators_problem_and_a_prompt_cannot_feign_it() {
    let error = json!({"type": "invalid_request_error", "message": "Your credit balance is too low"});
    let upstream = Upstream::scripted(move |request| match (request["model"] == "small", last_text(request)) {
        (true, _) | (_, "credit balance") => Act::Refuse { status: 400, error: error.clone(), retry_after: None },
        _ => Act::say("Hi"),
    });
    let upstream = upstream.await;
    let (_site, server) = Server::start(&upstream, "", "").await;
    let ask = |model: &str, text| server.route(v1::RouteRequest { model: model.into(), ..query(text) });
    assert_refused(ask("small", CAPITAL).await, Code::Unavailable, "credit balance");
    eventually("it is ejected", async || server.log().contains("no calls go to this model")).await;
    assert_refused(ask("small", CAPITAL).await, Code::Unavailable, "cooling down");

    ask("large", "credit balance").await.unwrap_err();
    eventually("it is tested", async || upstream.calls("large") == 2).await;
    ask("large", CAPITAL).await.unwrap();
}

#[tokio::test]
async fn a_cache_marker_survives_the_prompt_of_a_tool() {
    let upstream = Upstream::start().await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "[tools.calculator]\nbuiltin = 'calculator'");
    let marked = json!({"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}});
    let messages = json!([{"role": "system", "content": [marked]}, {"role": "user", "content": "Hi"}]);
    site.write("queries.jsonl", lines([json!({"messages": messages, "reference": 1})]));
    site.run("collect --pool pool.toml --queries queries.jsonl --out out.jsonl").await;
    let with_tool = upstream.requests().into_iter().find(|request| request["tools"].is_array()).unwrap();
    assert_eq!(with_tool["messages"][0]["content"][0], marked);
    assert_has(with_tool["messages"][0]["content"][1]["text"].as_str().unwrap(), "calculator");
}
