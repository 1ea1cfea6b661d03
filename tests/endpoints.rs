//! One model at several endpoints.

use crate::harness::*;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

const EAST_AND_WEST: &str = "endpoints = [{ upstream_name = 'east', weight = 3 }, { upstream_name = 'west' }]";

fn in_session(session: usize) -> v1::RouteRequest {
    v1::RouteRequest { session: session.to_string(), ..query(CAPITAL) }
}

#[tokio::test]
async fn load_is_spread_by_weight_and_a_session_has_one_endpoint_on_every_replica() {
    let upstream = Upstream::start().await;
    let (site, server) = Server::start(&upstream, EAST_AND_WEST, "").await;
    let other = site.serve().await;
    for session in 0..200 {
        let (first, second) = tokio::join!(server.route(in_session(session)), other.route(in_session(session)));
        assert_eq!(first.unwrap().answer, second.unwrap().answer);
    }
    // A quarter of 200 has a standard deviation of 6.
    let in_sessions = upstream.calls("west");
    assert!((20..80).contains(&(in_sessions / 2)), "{in_sessions}");
    for _ in 0..200 {
        server.route(query(CAPITAL)).await.unwrap();
    }
    assert!((20..80).contains(&(upstream.calls("west") - in_sessions)));
}

#[tokio::test]
async fn an_endpoint_that_is_down_is_ejected_alone_and_another_model_comes_last() {
    let is_west_down = Arc::new(AtomicBool::new(false));
    let switch = is_west_down.clone();
    let upstream = Upstream::scripted(move |request| match request["model"].as_str().unwrap() {
        "east" => Act::named("401"),
        "west" if switch.load(SeqCst) => Act::named("500"),
        name => Act::named(name),
    });
    let upstream = upstream.await;
    let (_site, server) = Server::start(&upstream, EAST_AND_WEST, "").await;
    for session in 0..20 {
        assert_eq!(server.route(in_session(session)).await.unwrap().answer, "Hello from west.");
    }
    assert_eq!([upstream.calls("east"), upstream.calls("large")], [1, 0]);
    is_west_down.store(true, SeqCst);
    assert_eq!(server.route(in_session(0)).await.unwrap().answer, "Hello from large.");
}

#[tokio::test]
async fn a_call_that_breaks_at_one_endpoint_is_billed_and_a_stream_that_has_begun_goes_to_no_other() {
    let upstream = Upstream::start().await;
    let endpoints = "endpoints = [{ upstream_name = 'cut', weight = 1e12 }, { upstream_name = 'west' }]";
    let (_site, server) = Server::start(&upstream, endpoints, "").await;
    let response = server.route(in_session(0)).await.unwrap();
    assert!(response.answer == "Hello from west." && response.cost_usd > 0.00011, "{response:?}");
    assert_refused(server.stream(in_session(0)).await.1, Code::Unavailable, "broke off");
    assert_eq!(upstream.calls("west"), 1);
}
