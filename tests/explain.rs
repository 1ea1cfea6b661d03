//! `explain`.

use crate::harness::*;

async fn explained(site: &Site, server: &Server, id: &str) -> Value {
    site.json(&server.at(&format!("explain {id}"))).await
}

#[tokio::test]
async fn it_shows_what_was_decided_then_and_what_each_call_cost() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "upstream_name = '500'", "").await;
    let server = site.serve_with("--pool pool.toml").await;
    site.run(&server.at("publish --profile main.profile")).await;
    let unkept = server.route(query(PRODUCT)).await.unwrap();
    assert_has(&site.fails(&server.at(&format!("explain {}", unkept.id))).await, "--keep-queries");

    site.run(&server.at("tenant set default --keep-queries 1 --alpha 0.9 --max-alpha 0.5")).await;
    let decided = server.decide(query(CAPITAL)).await.unwrap();
    let routed = server.route(query(CAPITAL)).await.unwrap();
    let first = explained(&site, &server, &routed.id).await;
    let facts = ["pair", "path", "alpha", "wanted_alpha", "alpha_source"].map(|key| &first[key]);
    assert_eq!(json!(facts), json!(["large", "fast", 0.5, 0.9, "tenant"]));
    for (shown, ranked) in first["candidates"].as_array().unwrap().iter().zip(&decided.candidates) {
        assert_eq!((&shown["pair"], &shown["utility"]), (&json!(model(&ranked.pair)), &json!(ranked.utility)));
    }
    let [failed, answered] = &first["calls"].as_array().unwrap()[..] else { panic!("{first}") };
    assert_has(first["reason"].as_str().unwrap(), "ranked before it failed");
    assert_has(failed["failure"].as_str().unwrap(), "500");
    assert_near(answered["cost_usd"].as_f64().unwrap(), upstream.bill("large") as f64 / 2.0 * 10.0 / 1e6);
    assert_eq!(explained(&site, &server, &decided.id).await["reason"], decided.reason);

    site.profile("--outcomes log.jsonl --out next.profile --clusters 1").await;
    site.run(&server.at("publish --profile next.profile --force")).await;
    site.run(&server.at("tenant set default --alpha 0 --models large")).await;
    site.run(&server.at("export --queries --out queries.jsonl")).await;
    assert!(!site.read("queries.jsonl").contains("explanation"));
    assert_eq!(explained(&site, &server, &routed.id).await, first);

    let later = server.route(v1::RouteRequest { alpha: Some(0.3), ..query(CAPITAL) }).await.unwrap();
    let text = site.run(&server.at(&format!("explain {}", later.id))).await;
    for part in ["0.3, the request's", "the tenant may not use it", "expected accuracy"] {
        assert_has(&text, part);
    }
}

#[tokio::test]
async fn a_tenant_sees_only_its_own() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    site.env = vec![("ATLAS_ADMIN_KEY", "root-secret".into()), ("ATLAS_API_KEY", "root-secret".into())];
    let server = site.serve().await;
    let mut keys = Vec::new();
    for tenant in ["acme", "other"] {
        site.run(&server.at(&format!("tenant set {tenant} --keep-queries 1"))).await;
        keys.push(site.json(&server.at(&format!("tenant key {tenant}"))).await["key"].as_str().unwrap().to_owned());
    }
    let id = server.route(bearing(query(PRODUCT), &keys[0])).await.unwrap().id;
    let explain = async |id: &str, key: &str| {
        let response = server.router().explain(bearing(v1::ExplainRequest { id: id.into() }, key)).await;
        response.map(drop).map_err(|status| status.code())
    };
    assert_eq!([explain(&id, &keys[0]).await, explain(&id, "root-secret").await], [Ok(()), Ok(())]);
    assert_eq!(explain(&id, &keys[1]).await, Err(Code::PermissionDenied));
    assert_eq!(explain(&id.replace("acme", "other"), &keys[1]).await, Err(Code::NotFound));
    assert_eq!(explain(&id, "guess").await, Err(Code::Unauthenticated));
}
