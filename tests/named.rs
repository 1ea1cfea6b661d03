//! Requests that name their model.

use crate::{harness::*, openai::post};

fn naming(model: &str) -> v1::RouteRequest {
    v1::RouteRequest { model: model.into(), ..query(CAPITAL) }
}

async fn listed(server: &Server, tenant: &str) -> Vec<Value> {
    let request = http().get(format!("{}/v1/models", server.http)).header("x-atlas-tenant", tenant);
    let list: Value = request.send().await.unwrap().json().await.unwrap();
    list["data"].as_array().unwrap().iter().map(|model| model["id"].clone()).collect()
}

#[tokio::test]
async fn a_named_model_needs_no_profile_and_is_billed_kept_and_held_to_the_budget() {
    let upstream = Upstream::start().await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "");
    let server = site.serve_with("--pool pool.toml --http 127.0.0.1:0").await;
    site.run(&server.at("tenant set default --keep-queries 1 --budget 1")).await;
    let response = server.route(naming("large")).await.unwrap();
    assert_eq!((response.path(), response.answer.as_str()), (v1::Path::Named, "Hello from large."));
    assert_near(server.tenant("default").await.spent_usd, 0.0011);
    assert_eq!(model(&server.decide(naming("small")).await.unwrap().pair), "small");
    assert_refused(server.route(naming("auto")).await, Code::Unavailable, "no profile");
    assert!(!server.is_serving().await);

    server.router().feedback(grade(&response.id, 1.0)).await.unwrap();
    site.run(&server.at("export --out kept.jsonl")).await;
    assert_eq!(site.records("kept.jsonl")[0]["outcomes"][0]["model"], "large");
    site.run(&server.at("tenant set default --budget 0")).await;
    assert_refused(server.route(naming("large")).await, Code::ResourceExhausted, "budget");
    assert_eq!(site.json("route --pool pool.toml --model small Hi").await["answer"], "Hello from small.");
}

#[tokio::test]
async fn a_named_model_is_never_swapped() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "", "").await;
    for (fault, status) in [("500", 503), ("400", 400), ("429", 429), ("quota", 503), ("empty", 200)] {
        site.write_pool(&upstream, &format!("upstream_name = '{fault}'"), "");
        let response = post(&site.serve().await, json!({"model": "small"})).send().await.unwrap();
        assert_eq!(response.status(), status, "{fault}");
    }
    assert_eq!(upstream.calls("large"), 0);
}

#[tokio::test]
async fn a_tenant_names_only_its_own_models_and_may_have_every_name_routed() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    site.run(&server.at("tenant set thrifty --models small")).await;
    assert_eq!(listed(&server, "default").await.len(), 3);
    assert_eq!(listed(&server, "thrifty").await, ["auto", "small"]);
    let as_thrifty = |model| server.route(v1::RouteRequest { tenant: "thrifty".into(), ..naming(model) });
    assert_refused(as_thrifty("large").await, Code::PermissionDenied, "`auto`, `small`");
    assert_refused(as_thrifty("gpt-4").await, Code::NotFound, "`auto`, `small`");

    site.run(&server.at("tenant set default --route-named")).await;
    for name in ["large", "gpt-4"] {
        let response = server.route(naming(name)).await.unwrap();
        assert_eq!((response.path(), model(&response.pair)), (v1::Path::Fast, "small"));
    }
}

#[tokio::test]
async fn the_default_model_answers_until_there_is_a_profile_and_again_after_a_rollback() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let pool = site.read("pool.toml");
    site.write("pool.toml", format!("default_model = 'huge'\n{pool}"));
    assert_has(&site.fails("serve --pool pool.toml --listen 127.0.0.1:0").await, "line 1: default_model: no model");
    site.write("pool.toml", format!("default_model = 'large'\n{pool}"));
    let server = site.serve_with("--pool pool.toml --http 127.0.0.1:0").await;
    assert!(server.is_serving().await);
    let response = post(&server, json!({})).send().await.unwrap();
    assert_eq!(["pair", "path"].map(|name| &response.headers()[format!("x-atlas-{name}")]), ["large", "named"]);
    assert_eq!(model(&server.decide(query(CAPITAL)).await.unwrap().pair), "large");
    site.run(&server.at("tenant set modest --models small")).await;
    assert_refused(server.route(query_of("modest", CAPITAL)).await, Code::PermissionDenied, "`small`");

    site.run(&server.at("publish --profile main.profile")).await;
    assert_eq!(model(&server.route(query(CAPITAL)).await.unwrap().pair), "small");
    site.run(&server.at("rollback")).await;
    assert_eq!(model(&server.route(query(CAPITAL)).await.unwrap().pair), "large");
}
