//! A hard budget and `max_cost_usd` hold against the upstream's own bill, and refuse nothing that can be afforded.

use crate::{harness::*, openai::post};
use futures::future::join_all;
use std::time::Duration;

/// What the model writes if nothing stops it.
const LONGEST: u64 = 100_000;

/// Writes as many tokens as it is allowed, unless it is asked to be brief.
pub fn verbose(request: &Value) -> Act {
    let limit = request["max_completion_tokens"].as_u64().unwrap_or(LONGEST);
    let tokens = if last_text(request).contains("brief") { 5 } else { limit };
    Act::After(
        Duration::from_millis(200),
        Box::new(Act::billed(&format!("Answer: {}", rand::random::<u32>()), 5, tokens)),
    )
}

pub fn story(max_output_tokens: Option<u32>) -> v1::RouteRequest {
    v1::RouteRequest { model: "large".into(), max_output_tokens, ..query("Write a long story") }
}

pub fn billed_usd(upstream: &Upstream) -> f64 {
    (upstream.bill("small") + 10 * upstream.bill("large")) as f64 / 1e6
}

#[tokio::test]
async fn a_burst_of_long_replies_spends_a_budget_and_no_more() {
    for max_output_tokens in [Some(16_000), Some(1_000_000), None] {
        let upstream = Upstream::scripted(verbose).await;
        let (site, server) = Server::start(&upstream, "", "").await;
        site.run(&server.at("tenant set default --budget 1")).await;
        let ends = join_all((0..50).map(|_| server.route(story(max_output_tokens)))).await;
        assert!((0.99..=1.0).contains(&billed_usd(&upstream)), "{max_output_tokens:?}: {}", billed_usd(&upstream));
        assert_near(server.tenant("default").await.spent_usd, billed_usd(&upstream));
        for refused in ends.into_iter().filter(Result::is_err) {
            assert_refused(refused, Code::ResourceExhausted, "monthly budget");
        }
    }
}

#[tokio::test]
async fn a_budget_that_is_nearly_spent_serves_all_that_it_can_pay_for() {
    let upstream = Upstream::scripted(verbose).await;
    let (site, server) = Server::start(&upstream, "", "").await;
    site.run(&server.at("tenant set default --budget 0.01")).await;
    let brief = |limit| v1::RouteRequest { query: "Be brief".into(), ..story(limit) };
    for end in
        join_all([None, Some(64_000), Some(10)].repeat(3).into_iter().map(|limit| server.route(brief(limit)))).await
    {
        end.unwrap();
    }
    site.run(&server.at("tenant correct default --spent 0.0095")).await;
    assert_eq!(model(&server.route(query(PRODUCT)).await.unwrap().pair), "small", "the best pair's reply would be cut");
}

#[tokio::test]
async fn every_sample_and_every_use_of_a_tool_counts_against_max_cost() {
    let upstream = Upstream::scripted(verbose).await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "");
    site.prefer_tool("builtin = 'best_of'\nsamples = 16\nverifier = 'large'\ncall_price = 0.001").await;
    let server = site.serve().await;
    for (max_output_tokens, most) in [(Some(1000), 0.005), (None, 0.005), (Some(1000), 0.03), (None, 0.5)] {
        let before = (billed_usd(&upstream), server.tenant("default").await.spent_usd);
        let request = v1::RouteRequest { max_output_tokens, max_cost_usd: Some(most), ..query("Query 1") };
        let response = server.route(request).await.unwrap();
        let billed = billed_usd(&upstream) - before.0;
        assert!(response.cost_usd <= most && billed > most / 2.0, "{max_output_tokens:?}, {most}: {response:?}");
        let fee = if billed + 0.001 <= most { 0.001 } else { 0.0 };
        assert_near(response.cost_usd, billed + fee);
        assert_near(server.tenant("default").await.spent_usd - before.1, response.cost_usd);
    }
}

#[tokio::test]
async fn a_model_that_refuses_the_routers_limit_gets_a_lower_one() {
    let modest = |request: &Value| match request["max_completion_tokens"].as_u64() {
        Some(8193..) => Act::named("400"),
        _ => Act::say("ok"),
    };
    let (site, server) = Server::start(&Upstream::scripted(modest).await, "", "").await;
    site.run(&server.at("tenant set default --budget 1")).await;
    assert_eq!(server.route(story(None)).await.unwrap().answer, "ok");
    assert_refused(server.route(story(Some(9000))).await, Code::InvalidArgument, "invalid_value");
}

#[tokio::test]
async fn no_other_name_for_a_limit_on_output_reaches_the_model() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, "", "").await;
    let fields = json!({"max_tokens": 10, "n_predict": 9999, "maxNewTokens": 9999, "prediction": {"content": "long"}});
    let response = post(&server, fields).send().await.unwrap();
    assert_eq!(response.headers()["x-atlas-withheld-params"], "max_new_tokens, n_predict, prediction");
    assert!(!upstream.requests()[0].to_string().contains("9999"));
}

#[tokio::test]
async fn collect_stays_within_its_limit_and_grades_no_reply_that_was_cut_to_fit() {
    let upstream = Upstream::scripted(|request| {
        let limit = request["max_completion_tokens"].as_u64().unwrap_or(LONGEST);
        let (tokens, finish_reason) =
            if last_text(request).contains("brief") { (5, "stop") } else { (limit, "length") };
        let choice = json!({"message": {"content": "7"}, "finish_reason": finish_reason});
        let body = json!({"choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": tokens}});
        Act::Raw { status: 200, body: body.to_string() }
    })
    .await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "");
    let queries =
        (0..20).map(|n| json!({"query": format!("Be {} {n}", if n < 5 { "brief" } else { "long" }), "reference": 7}));
    site.write("queries.jsonl", lines(queries));
    let summary = site.json("collect --pool pool.toml --queries queries.jsonl --out log.jsonl --max-cost 0.1").await;
    assert!((0.01..=0.1).contains(&summary["cost_usd"].as_f64().unwrap()), "{summary}");
    let is_graded =
        |row: &&Value| row["outcomes"].as_array().into_iter().flatten().any(|outcome| !outcome["correct"].is_null());
    let rows = site.records("log.jsonl");
    let graded: Vec<&str> = rows.iter().filter(is_graded).map(|row| row["query"].as_str().unwrap()).collect();
    assert!(!graded.is_empty() && graded.iter().all(|query| query.contains("brief")), "{graded:?}");
}

#[tokio::test]
async fn a_slow_call_leaves_room_for_a_failover_and_for_other_requests() {
    let upstream = Upstream::start().await;
    let (site, server) =
        Server::start(&upstream, "", "upstream_name = 'silence'\nfirst_token_timeout_seconds = 1").await;
    for max_output_tokens in [None, Some(64_000)] {
        let request = v1::RouteRequest { max_cost_usd: Some(0.02), max_output_tokens, ..query(PRODUCT) };
        assert_eq!(model(&server.route(request).await.unwrap().pair), "small");
    }

    site.write_pool(&upstream, "", "upstream_name = 'silence'");
    let server = site.serve().await;
    site.run(&server.at("tenant set acme --budget 0.1")).await;
    let beside = async {
        eventually("the slow call starts", async || upstream.calls("silence") == 3).await;
        server.route(query_of("acme", CAPITAL)).await
    };
    tokio::select! {
        _ = server.route(query_of("acme", PRODUCT)) => panic!("its model is silent"),
        response = beside => assert_eq!(model(&response.unwrap().pair), "small"),
    }
}

#[tokio::test]
async fn a_file_needs_a_whole_window_paid_for_and_a_picture_does_not() {
    let (_site, server) = Server::start(&Upstream::start().await, "context_window = 200000\nvision = true", "").await;
    let file = json!({"type": "file", "file": {"file_id": "f"}});
    let image = json!({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}});
    for (part, most, status) in [(&file, "0.1", 400), (&file, "0.5", 200), (&image, "0.005", 400), (&image, "0.1", 200)]
    {
        let request = post(&server, json!({"model": "small", "messages": [{"role": "user", "content": [part]}]}));
        assert_eq!(
            request.header("x-atlas-max-cost-usd", most).send().await.unwrap().status(),
            status,
            "{part}, {most}"
        );
    }
}
