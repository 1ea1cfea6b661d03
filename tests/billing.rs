//! Every dollar that an upstream charges is counted, and no dollar that it could not have charged.

use crate::{harness::*, openai::post};
use futures::future::join_all;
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
async fn requests_in_flight_count_against_a_hard_budget() {
    let upstream = Upstream::start().await;
    let (site, server) = Server::start(&upstream, "upstream_name = 'silence'", "").await;
    // Room for one and a half such requests.
    site.run(&server.at("tenant set default --budget 0.008")).await;
    let hurried = || with_header(long_query(), "grpc-timeout", "3S");
    let ends = join_all((0..20).map(|_| server.route(hurried()))).await;
    let refused = ends.iter().filter(|end| end.as_ref().is_err_and(|status| status.code() == Code::ResourceExhausted));
    assert_eq!((upstream.calls("silence"), refused.count()), (2, 18));
    eventually("both are billed", async || server.tenant("default").await.spent_usd > 0.008).await;
    assert_refused(server.route(query(CAPITAL)).await, Code::ResourceExhausted, "spent its monthly budget");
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
