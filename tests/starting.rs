//! A server starts whatever its database holds, and is healthy only while it can answer.

use crate::harness::*;

async fn with_published_profile(upstream: &Upstream) -> Site {
    let site = Site::new(upstream, "", "").await;
    site.write("pool.toml", format!("default_model = 'large'\n{}", site.read("pool.toml")));
    let server = site.serve_with("--pool pool.toml").await;
    site.run(&server.at("publish --profile main.profile")).await;
    site
}

#[tokio::test]
async fn a_stored_profile_that_cannot_be_served_gives_way_to_the_default_model() {
    let site = with_published_profile(&Upstream::start().await).await;
    let pool = site.read("pool.toml");
    let renamed = pool.replace("large", "huge");
    for (pool, cause) in [(renamed.replace("small", "tiny"), "none of its pairs"), (renamed, "lacks large")] {
        site.write("other.toml", pool);
        let server = site.serve_with("--pool other.toml").await;
        assert_has(server.announcement["notice"].as_str().unwrap(), cause);
        assert!(server.is_serving().await);
        assert_eq!(model(&server.route(query(CAPITAL)).await.unwrap().pair), "huge");
    }

    std::fs::rename(site.path("encoder"), site.path("away")).unwrap();
    let server = site.serve_with("--pool pool.toml").await;
    assert_eq!(model(&server.route(query(CAPITAL)).await.unwrap().pair), "large");
    std::fs::rename(site.path("away"), site.path("encoder")).unwrap();
    eventually("it is taken up", async || server.route(query(CAPITAL)).await.unwrap().profile_version == "1").await;
}

#[tokio::test]
async fn a_profile_for_the_new_pool_needs_no_force_to_replace_one_that_is_not_served() {
    let site = with_published_profile(&Upstream::start().await).await;
    site.write("pool.toml", site.read("pool.toml").replace("large", "huge").replace("= 10", "= 20"));
    site.write("log.jsonl", site.read("log.jsonl").replace("large", "huge"));
    site.profile("--outcomes log.jsonl --out next.profile").await;
    let server = site.serve_with("--pool pool.toml").await;
    assert_eq!(site.json(&server.at("publish --profile next.profile")).await["version"], 2);
}

#[tokio::test]
#[ignore = "needs the starter's models"]
async fn a_plain_serve_gives_the_starter_after_another_pool_has_had_a_profile() {
    let site = with_published_profile(&Upstream::start().await).await;
    let server = site.serve_with("").await;
    assert_eq!(server.announcement["profile_version"], "starter");
    assert_eq!(server.route(query(PRODUCT)).await.unwrap().answer, "10063");
    assert_has(&site.fails(&server.at("publish --profile main.profile")).await, "--pool");
}

#[tokio::test]
async fn a_server_is_not_healthy_while_its_default_model_has_no_key_or_every_model_is_ejected() {
    let upstream = Upstream::start().await;
    let site = Site::empty();
    let serve = async |small, large| {
        site.write_pool(&upstream, small, large);
        site.write("pool.toml", format!("default_model = 'large'\n{}", site.read("pool.toml")));
        site.serve_with("--pool pool.toml --http 127.0.0.1:0").await
    };
    let keyless = serve("", "api_key_env = 'ATLAS_UNSET'").await;
    assert!(!keyless.is_serving().await);
    assert_eq!(http().get(format!("{}/healthz", keyless.http)).send().await.unwrap().status(), 503);
    keyless.route(v1::RouteRequest { model: "small".into(), ..query(CAPITAL) }).await.unwrap();

    let refused = serve("upstream_name = '401'", "upstream_name = '401'").await;
    refused.route(query(CAPITAL)).await.unwrap_err();
    assert!(refused.is_serving().await);
    refused.route(v1::RouteRequest { model: "small".into(), ..query(CAPITAL) }).await.unwrap_err();
    eventually("it is noticed", async || !refused.is_serving().await).await;
}
