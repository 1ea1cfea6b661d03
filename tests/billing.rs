//! Every dollar that an upstream charges is counted, and no dollar that it could not have charged.

use crate::{harness::*, openai::post};
use std::time::Duration;

/// Some thousands of tokens of prose, which go to `small` at alpha 1.
fn long_query() -> v1::RouteRequest {
    v1::RouteRequest { alpha: Some(1.0), ..query(&"The cat sat on a wall and watched us go by. ".repeat(500)) }
}

#[track_caller]
fn assert_within_a_tenth(value: f64, expected: f64) {
    assert!(expected > 0.0 && (value / expected - 1.0).abs() < 0.1, "{value} is not about {expected}");
}

#[tokio::test]
async fn a_call_that_its_caller_leaves_is_billed_on_both_ports() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, "upstream_name = 'silence'", "").await;
    let sent = async |calls| eventually("the call is sent", async || upstream.calls("silence") == calls).await;
    let chat = post(&server, json!({"messages": [{"role": "user", "content": long_query().query}]}));
    tokio::select! { response = server.route(long_query()) => panic!("{response:?}"), () = sent(1) => {} }
    tokio::select! { end = server.stream(long_query()) => panic!("{end:?}"), () = sent(2) => {} }
    tokio::select! { response = chat.header("x-atlas-alpha", "1").send() => panic!("{response:?}"), () = sent(3) => {} }
    eventually("all have ended", async || server.log().matches("cancelled").count() == 3).await;
    let tenant = server.tenant("default").await;
    assert_within_a_tenth(tenant.spent_usd, upstream.bill("silence") as f64 / 1e6);
    assert_eq!(tenant.estimated_usd, tenant.spent_usd);
}

#[tokio::test]
async fn a_call_that_times_out_or_breaks_is_billed_and_one_that_is_refused_is_free() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "", "").await;
    for (fault, is_billed) in [("silence", true), ("reset", true), ("500", false), ("400", false), ("filtered", false)]
    {
        let timeout = if fault == "silence" { 2 } else { 60 };
        site.write_pool(&upstream, &format!("upstream_name = '{fault}'\ntimeout_seconds = {timeout}"), "");
        let failed = site.serve().await.route(long_query()).await.unwrap().steps.remove(0);
        assert_eq!((failed.cost_usd > 0.0, failed.usage.unwrap().estimated), (is_billed, is_billed), "{fault}");
        assert_eq!(upstream.bill(fault) > 0, is_billed, "{fault}");
    }
    let closed = format!("http://127.0.0.1:{}/v1", free_port());
    site.write("pool.toml", site.read("pool.toml").replacen(&upstream.base_url, &closed, 1));
    let failed = site.serve().await.route(long_query()).await.unwrap().steps.remove(0);
    assert!(!failed.error.is_empty() && failed.cost_usd == 0.0, "a call that never connected: {failed:?}");
}

#[tokio::test]
async fn collect_counts_the_calls_that_time_out() {
    let upstream = Upstream::start().await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "upstream_name = 'silence'\ntimeout_seconds = 1");
    site.write("queries.jsonl", lines([json!({"query": long_query().query, "reference": 1})]));
    let summary = site.json("collect --pool pool.toml --queries queries.jsonl --out out.jsonl").await;
    let bill = (upstream.bill("small") + 10 * upstream.bill("silence")) as f64 / 1e6;
    assert_within_a_tenth(summary["cost_usd"].as_f64().unwrap(), bill);
}

#[tokio::test]
async fn a_caller_who_hangs_up_pays_for_the_reasoning_that_the_upstream_counts_at_the_end() {
    let reasoning = |request: &Value| {
        let usage = json!({"prompt_tokens": 20, "completion_tokens": 20_040,
            "completion_tokens_details": {"reasoning_tokens": 20_000}});
        let reply = Box::new(Act::Send { message: json!({"content": "Answer: 7."}), usage });
        let delay = Duration::from_secs(2);
        if request["stream"] == true { Act::Linger(delay, reply) } else { Act::After(delay, reply) }
    };
    let upstream = Upstream::scripted(reasoning).await;
    // The replies come only after the model's timeout.
    let (site, mut server) = Server::start(&upstream, "", "timeout_seconds = 1.5").await;
    let request = || v1::RouteRequest { model: "large".into(), ..query(PRODUCT) };

    let mut response = post(&server, json!({"model": "large", "stream": true})).send().await.unwrap();
    while !String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap()).contains("7.") {}
    drop(response);
    tokio::select! {
        _ = server.route(request()) => {}
        () = eventually("the call is sent", async || upstream.calls("large") == 2) => {}
    }
    server.route(with_header(request(), "grpc-timeout", "1S")).await.unwrap_err();

    // A replica that is told to stop waits for these bills too.
    server.process.signal("TERM");
    assert!(server.process.ended().await);
    let restarted = site.serve().await;
    assert_near(restarted.tenant("default").await.spent_usd, upstream.bill("large") as f64 * 10.0 / 1e6);
    assert_eq!(site.json(&restarted.at("spend")).await[0]["output_tokens"], upstream.calls("large") * 20_040);
}

#[tokio::test]
async fn a_write_to_the_cache_is_billed_at_its_lifetimes_price_whether_or_not_the_gateway_or_the_pool_tells_that() {
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 0, "cache_creation_input_tokens": 1000});
    let upstream =
        Upstream::scripted(move |_| Act::Send { message: json!({"content": "ok"}), usage: usage.clone() }).await;
    let (_site, server) = Server::start(&upstream, "", "cache_write_price = 15").await;
    for (model, ttl, price) in
        [("small", "5m", 1.25), ("small", "1h", 2.0), ("large", "5m", 15.0), ("large", "1h", 20.0)]
    {
        let content = json!([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": ttl}}]);
        let request = post(&server, json!({"model": model, "messages": [{"role": "user", "content": content}]}));
        let response = request.send().await.unwrap();
        let cost: f64 = response.headers()["x-atlas-cost-usd"].to_str().unwrap().parse().unwrap();
        // The one token of the reply is estimated.
        let output_price = if model == "small" { 1.0 } else { 10.0 };
        assert_near(cost, (1000.0 * price + output_price) / 1e6);
    }
}

#[tokio::test]
async fn a_count_that_is_absurd_or_malformed_is_estimated_and_the_answer_kept() {
    let reporting = |request: &Value| {
        let usage = serde_json::from_str(request["messages"][0]["content"].as_str().unwrap()).unwrap();
        Act::Send { message: json!({"content": "ok"}), usage }
    };
    let (_site, server) = Server::start(&Upstream::scripted(reporting).await, "", "").await;
    let counts = |input: Value, output: Value| json!({"prompt_tokens": input, "completion_tokens": output});
    let cases = [
        counts(json!(9), json!(4_294_967_295_u64)),
        counts(json!(9), json!(50_000)),
        counts(json!(1e300), json!(1)),
        counts(json!(9), json!(-1)),
        counts(json!("nine"), json!(1)),
        counts(json!(9), json!([1])),
        json!("unknown"),
    ];
    for usage in &cases {
        let request = v1::RouteRequest { max_output_tokens: Some(10), ..query(&usage.to_string()) };
        for response in [server.route(request.clone()).await.unwrap(), server.stream(request).await.1.unwrap()] {
            let [step] = &response.steps[..] else { panic!("{usage}: {:?}", response.steps) };
            let billed = step.usage.unwrap();
            assert_eq!((&*response.answer, billed.output_tokens, billed.estimated), ("ok", 1, true), "{usage}");
            assert!((5..40).contains(&billed.input_tokens), "{usage}: {billed:?}");
        }
    }
    eventually("each is warned of", async || server.log().matches("cannot be true").count() == 2 * cases.len()).await;
}

#[tokio::test]
async fn a_callers_parameters_pick_no_other_model_or_price_unless_the_pool_allows_them() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, "allow_params = ['service_tier']", "").await;
    let fields = json!({"Model": "large", "MODELS": ["large"], "N": 8, "service_tier": "priority", "seed": 7});
    for (alpha, stream, sent, withheld) in [
        ("1", false, "model messages service_tier seed", "model, models, n"),
        ("0", true, "model messages seed stream_options stream", "model, models, n, service_tier"),
    ] {
        let mut fields = fields.clone();
        fields["stream"] = stream.into();
        fields["messages"] = json!([{"role": "user", "content": PRODUCT}]);
        let request = post(&server, fields).header("x-atlas-alpha", alpha).timeout(Duration::from_secs(60));
        assert_eq!(request.send().await.unwrap().headers()["x-atlas-withheld-params"], withheld);
        let names: Vec<_> = upstream.requests().pop().unwrap().as_object().unwrap().keys().cloned().collect();
        assert_eq!(names.join(" "), sent);
    }
}

#[tokio::test]
async fn text_in_any_field_of_a_message_is_billed() {
    let (_site, server) = Server::start(&Upstream::start().await, "upstream_name = 'no-usage'", "").await;
    let text = "word".repeat(10_000);
    for hidden in [json!({"content": "Hi", "notes": text}), json!({"content": [{"refusal": text}]})] {
        let mut message = hidden;
        message["role"] = "assistant".into();
        let messages = json!([message, {"role": "user", "content": CAPITAL}]);
        let body: Value = post(&server, json!({"messages": messages})).send().await.unwrap().json().await.unwrap();
        assert!(body["usage"]["prompt_tokens"].as_u64() > Some(9900), "{body}");
    }
}
