//! What a tenant's settings do.

use crate::harness::*;

#[tokio::test]
async fn settings_apply_at_once_and_bound_what_a_request_may_ask() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    assert_refused(server.route(query_of("acme", PRODUCT)).await, Code::NotFound, "acme");
    let cases = [
        ("--alpha 0.9", None, "small", 0.9),
        ("--mode fast", Some(0.0), "large", 0.0),
        ("--min-alpha 0.8", Some(0.0), "small", 0.8),
        ("--models large", None, "large", 0.9),
    ];
    for (change, alpha, expected, applied) in cases {
        site.run(&server.at(&format!("tenant set acme {change}"))).await;
        let response = server.route(v1::RouteRequest { alpha, ..query_of("acme", PRODUCT) }).await.unwrap();
        assert_eq!((model(&response.pair), response.alpha), (expected, applied), "{change}");
    }
    assert_eq!(model(&server.route(query(CAPITAL)).await.unwrap().pair), "small", "other tenants are untouched");
    for (change, cause) in [
        ("--models larg", "no model"),
        ("--max-alpha 0.1", "min_alpha"),
        ("--pacing", "budget"),
        ("--alpha -1", "0 to 1"),
    ] {
        assert_has(&site.fails(&server.at(&format!("tenant set acme {change}"))).await, cause);
    }
    assert_eq!(site.json(&server.at("tenant list")).await[0]["models"], json!(["large"]));
    site.run(&server.at("tenant remove acme")).await;
    assert_refused(server.route(query_of("acme", PRODUCT)).await, Code::NotFound, "acme");
}

#[tokio::test]
async fn a_spent_budget_refuses_unless_it_is_paced() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    site.run(&server.at("tenant set acme")).await;
    for _ in 0..2 {
        server.route(query_of("acme", PRODUCT)).await.unwrap();
    }
    site.run(&server.at("tenant set acme --budget 0.002")).await;
    assert_refused(server.route(query_of("acme", PRODUCT)).await, Code::ResourceExhausted, "budget");
    site.run(&server.at("tenant set acme --pacing")).await;
    let paced = server.route(query_of("acme", PRODUCT)).await.unwrap();
    assert_eq!((model(&paced.pair), paced.alpha), ("small", 1.0));
    site.run(&server.at("tenant set acme --no-pacing --budget none")).await;
    assert_eq!(model(&server.route(query_of("acme", PRODUCT)).await.unwrap().pair), "large");
}

#[tokio::test]
async fn a_rate_limit_refuses_the_excess() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    site.run(&server.at("tenant set acme --rate-limit 0.001")).await;
    server.decide(query_of("acme", CAPITAL)).await.unwrap();
    assert_refused(server.route(query_of("acme", CAPITAL)).await, Code::ResourceExhausted, "rate limit");
    server.route(query(CAPITAL)).await.unwrap();
}

#[tokio::test]
async fn tune_uses_the_tenants_pairs_and_applies_its_result() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    let tune = |target| server.at(&format!("tune --profile main.profile --outcomes log.jsonl --tenant acme {target}"));
    site.run(&server.at("tenant set acme")).await;
    let tuned = site.json(&tune("--budget 0.2 --apply")).await;
    let response = server.route(query_of("acme", PRODUCT)).await.unwrap();
    assert_eq!((model(&response.pair), json!(response.alpha)), ("small", tuned["alpha"].clone()));
    assert_eq!(site.json(&tune("--accuracy 0.9")).await["accuracy"], 1.0);
    site.run(&server.at("tenant set acme --models small")).await;
    assert_has(
        &site.fails(&tune("--accuracy 0.9")).await,
        "no alpha from 0 to 1 reaches an accuracy of 0.9: the best reaches 0.500",
    );
}
