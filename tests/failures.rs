//! Upstreams that fail. The capital goes to `small` first.

use crate::harness::*;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};
use tonic_types::StatusExt;

fn fault(name: &str) -> String {
    format!("upstream_name = '{name}'\ntimeout_seconds = {}", if name == "silence" { 1.0 } else { 60.0 })
}

#[tokio::test]
async fn another_pair_answers_and_every_attempt_is_shown_and_billed() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "", "").await;
    for name in ["500", "404", "401", "reset", "silence", "empty", "too-long", "400"] {
        site.write_pool(&upstream, &fault(name), "");
        // A server for each, since some of these faults eject the model at once.
        let whole = site.serve().await.route(query(CAPITAL)).await;
        let (_, streamed) = site.serve().await.stream(query(CAPITAL)).await;
        for response in [whole.unwrap(), streamed.unwrap()] {
            assert_eq!(response.answer, "Hello from large.", "{name}");
            let [failed, answered] = &response.steps[..] else { panic!("{name}: {:?}", response.steps) };
            assert!(model(&failed.pair) == "small" && !failed.error.is_empty(), "{name}");
            // The query is estimated at 14 tokens, and an empty reply reports 110.
            let tokens = match name {
                "reset" | "silence" => 14.0,
                "empty" => 110.0,
                _ => 0.0,
            };
            assert_near(failed.cost_usd, tokens / 1e6);
            assert_near(answered.cost_usd, 0.0011);
            assert_near(response.cost_usd, failed.cost_usd + answered.cost_usd);
        }
        assert_eq!(upstream.calls(name), 2, "{name}");
    }
}

#[tokio::test]
async fn a_model_that_asks_for_time_or_money_is_left_alone() {
    for name in ["429", "quota"] {
        let upstream = Upstream::start().await;
        let (_site, server) = Server::start(&upstream, &fault(name), "").await;
        for steps in [2, 1, 1] {
            let response = server.route(query(CAPITAL)).await.unwrap();
            assert_eq!((model(&response.pair), response.steps.len()), ("large", steps));
        }
        eventually("it is logged", async || server.log().contains("no calls go to this model")).await;
        assert_eq!((upstream.calls(name), server.log().contains("billing")), (1, name == "quota"));
        assert_eq!(model(&server.decide(query(CAPITAL)).await.unwrap().pair), "large");
    }
}

#[tokio::test]
async fn when_every_model_is_cooling_down_the_error_says_how_long() {
    let (_site, server) = Server::start(&Upstream::start().await, &fault("429"), &fault("429")).await;
    for cause in ["no pair answered", "cooling down"] {
        let status = assert_refused(server.route(query(CAPITAL)).await, Code::Unavailable, cause);
        assert!((1..=30).contains(&status.get_details_retry_info().unwrap().retry_delay.unwrap().as_secs()));
    }
    let response = crate::openai::post(&server, json!({})).send().await.unwrap();
    assert_eq!(response.status(), 503);
    assert!((1..=30).contains(&response.headers()["retry-after"].to_str().unwrap().parse().unwrap()));
}

#[tokio::test]
async fn a_request_that_no_model_takes_is_invalid_and_ejects_none() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, &fault("400"), &fault("400")).await;
    for _ in 0..6 {
        assert_refused(server.route(query(CAPITAL)).await, Code::InvalidArgument, "the upstream says invalid_value");
    }
    assert_eq!(upstream.calls("400"), 12);
}

#[tokio::test]
async fn an_error_carries_what_was_spent() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, &fault("empty"), &fault("500")).await;
    let status = assert_refused(server.route(query(CAPITAL)).await, Code::Unavailable, "no pair answered");
    let bill = 0.00011 * upstream.calls("empty") as f64;
    assert_near(spent_by(&status), bill);
    assert_near(server.tenant("default").await.spent_usd, bill);
}

#[tokio::test]
async fn a_failing_model_is_ejected_then_probed_and_taken_back() {
    let broken = Arc::new(AtomicBool::new(true));
    let is_broken = broken.clone();
    let script = move |request: &Value| {
        Act::named(if request["model"] == "small" && is_broken.load(SeqCst) { "500" } else { "ok" })
    };
    let (_site, server) = Server::start(&Upstream::scripted(script).await, "", "").await;
    eventually("it is ejected", async || server.route(query(CAPITAL)).await.unwrap().steps.len() == 1).await;
    broken.store(false, SeqCst);
    eventually("it is back", async || model(&server.route(query(CAPITAL)).await.unwrap().pair) == "small").await;
}

#[tokio::test]
async fn a_deadline_or_a_cancellation_reaches_an_upstream_that_can_hide_no_charge() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "upstream_name = 'silence'", "").await;
    site.write("pool.toml", site.read("pool.toml").replacen("output_price = 1", "output_price = 0", 1));
    let server = site.serve().await;
    // A stream's body is beyond the client's own timer, so this is the server's verdict.
    let mut events =
        server.router().route_stream(with_header(query(CAPITAL), "grpc-timeout", "2S")).await.unwrap().into_inner();
    let end = loop {
        match events.message().await {
            Ok(Some(_)) => {}
            end => break end,
        }
    };
    assert_refused(end, Code::DeadlineExceeded, "deadline");
    eventually("the call is dropped", async || upstream.open() == 0).await;

    tokio::select! {
        response = server.route(query(CAPITAL)) => panic!("{response:?}"),
        () = eventually("the call starts", async || upstream.open() == 1) => {}
    }
    eventually("the call is dropped", async || upstream.open() == 0).await;
    assert_eq!(upstream.calls("large"), 0);
}
