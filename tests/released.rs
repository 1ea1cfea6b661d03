//! Files written by released versions. A fixture is never rewritten: a new format adds its own.

use crate::harness::*;

#[tokio::test]
async fn the_first_profile_format_and_database_still_open() {
    let upstream = Upstream::start().await;
    let mut site = Site::new(&upstream, "", "").await;
    for (fixture, name) in [("format-1.profile", "main.profile"), ("schema-1.db", "state.db")] {
        std::fs::copy(repository(&format!("tests/fixtures/{fixture}")), site.path(name)).unwrap();
    }
    let evaluation = site.json("eval --profile main.profile --outcomes log.jsonl").await;
    assert_eq!(
        evaluation["modes"].as_array().unwrap().iter().map(|mode| &mode["points"][5]["accuracy"]).collect::<Vec<_>>(),
        [1.0; 3]
    );

    site.env.extend([("ATLAS_ADMIN_KEY", "admin".into()), ("ATLAS_API_KEY", "admin".into())]);
    let server = site.serve_with("--pool pool.toml").await;
    let tenant = site.json(&server.at("tenant get acme")).await;
    assert_eq!(
        json!([tenant["alpha"], tenant["monthly_budget_usd"], tenant["models"]]),
        json!([0.25, 50.0, ["small", "large"]])
    );
    site.run(&server.at("export --out graded.jsonl")).await;
    let record = &site.records("graded.jsonl")[0];
    assert_eq!(json!([record["query"], record["outcomes"][0]["correct"]]), json!([PRODUCT, 0.5]));
    let response = server.route(with_header(query(PRODUCT), "authorization", "Bearer fixture")).await.unwrap();
    assert_eq!((model(&response.pair), response.alpha, &*response.profile_version), ("large", 0.25, "1"));
}
