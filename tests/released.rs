//! Files written by released versions. A fixture is never rewritten: a new format adds its own.

use crate::{
    harness::*,
    tasks::{three_steps, write_pool},
};

/// Its queries have fields in an odd order, spaces and escapes, none of which may change a call's key.
#[tokio::test]
async fn a_released_journal_and_log_spare_their_calls() {
    let upstream = Upstream::scripted(|_| Act::say(r#"{"scores": [1, 0]}"#)).await;
    let site = Site::empty();
    site.write_pool(&upstream, "vision = true", "vision = true");
    let copy =
        |fixture: &str, name| std::fs::copy(repository(&format!("tests/fixtures/{fixture}")), site.path(name)).unwrap();
    copy("journal-c4414d4/queries.jsonl", "queries.jsonl");
    for (fixture, name) in
        [("journal-c4414d4/journal.jsonl", "out.jsonl.partial"), ("journal-c4414d4/log.jsonl", "out.jsonl")]
    {
        copy(fixture, name);
        let summary = site.json("collect --pool pool.toml --queries queries.jsonl --out out.jsonl --judge large").await;
        // The journal's one verdict is from a judge that was not shown the picture, and so is asked for again.
        assert_eq!((&summary["outcomes"], upstream.requests().len()), (&json!(6), 1), "{fixture}");
    }
}

#[tokio::test]
async fn a_sealed_journal_and_log_spare_their_calls() {
    let upstream = Upstream::start().await;
    let site = Site::empty();
    site.write_pool(&upstream, "vision = true", "vision = true");
    for (fixture, name) in [("sealed/journal.jsonl", "out.jsonl.partial"), ("sealed/log.jsonl", "my.profile.jsonl")] {
        std::fs::copy(repository(&format!("tests/fixtures/{fixture}")), site.path(name)).unwrap();
    }
    let queries = repository("tests/fixtures/journal-c4414d4/queries.jsonl");
    site.run(&format!("collect --pool pool.toml --queries {queries} --grader consensus --out out.jsonl")).await;
    assert_eq!(site.records("out.jsonl")[0]["outcomes"][0]["reply"], "It is 42.");

    let kept = |n| json!({"id": format!("{n:036}.acme"), "tenant": "acme", "time": "2026-03-01", "query": format!("What is {n} plus 0?")});
    site.write("kept.jsonl", lines((0..30).map(kept)));
    let learn = "learn --pool pool.toml --queries kept.jsonl --max-cost 1 --out my.profile --encoder static:encoder";
    assert_eq!((site.json(learn).await["queries"].clone(), upstream.requests().len()), (json!(30), 0));
}

#[tokio::test]
async fn the_second_schema_opens_with_its_spend_by_day() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "", "").await;
    std::fs::copy(repository("tests/fixtures/schema-2.db"), site.path("state.db")).unwrap();
    let server = site.serve().await;
    let row = site.json(&server.at("spend --by day,tenant,model --since 2026-12-01")).await[0].clone();
    assert_eq!(
        json!([row["day"], row["tenant"], row["model"], row["requests"]]),
        json!(["2026-12-29", "acme", "large", 2])
    );
    assert_near(row["cost_usd"].as_f64().unwrap(), 0.0022);
}

#[tokio::test]
async fn the_third_schema_opens_with_a_dead_replicas_reservations_forgotten() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    std::fs::copy(repository("tests/fixtures/schema-3.db"), site.path("state.db")).unwrap();
    let server = site.serve().await;
    let tenant = site.json(&server.at("tenant get acme")).await;
    assert_eq!(json!([tenant["tools"], tenant["monthly_budget_usd"]]), json!([["@public"], 0.01]));
    server.route(query_of("acme", PRODUCT)).await.unwrap();
}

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
    let spend = site.json(&server.at("spend")).await;
    assert_eq!(json!([spend[0]["day"], spend[0]["tenant"], spend[0]["cost_usd"]]), json!(["2026-12-01", "acme", 1.5]));
    site.run(&server.at("export --out graded.jsonl")).await;
    let record = &site.records("graded.jsonl")[0];
    assert_eq!(json!([record["query"], record["outcomes"][0]["correct"]]), json!([PRODUCT, 0.5]));
    let response = server.route(with_header(query(PRODUCT), "authorization", "Bearer fixture")).await.unwrap();
    assert_eq!((model(&response.pair), response.alpha, &*response.profile_version), ("large", 0.25, "1"));
}

#[tokio::test]
async fn the_fourth_schema_a_profile_of_tasks_and_a_judges_verdicts_open() {
    let upstream = Upstream::scripted(three_steps).await;
    let site = Site::empty();
    write_pool(&site, &upstream);
    let fixtures = [
        ("format-2.profile", "main.profile"),
        ("schema-4.db", "state.db"),
        ("verdicts.jsonl", "my.profile.jsonl.verdicts"),
    ];
    for (fixture, name) in fixtures {
        std::fs::copy(repository(&format!("tests/fixtures/{fixture}")), site.path(name)).unwrap();
    }
    // They would have expired.
    let renew = sqlx::raw_sql("UPDATE tasks SET began = 1000 * unixepoch(), last_began = 1000 * unixepoch(); COMMIT");
    renew.execute(&mut site.lock_database().await).await.unwrap();
    let server = site.serve().await;
    let learned = site.json(&server.at("learn --pool pool.toml --max-cost 0 --out my.profile")).await;
    assert_eq!(json!([learned["agents"]["graded"], learned["agents"]["judge"]["model_labelled"]]), json!([70, 10]));
    assert_eq!(Agent::default().work(&[&server], "Fix it.").await[0].model, "small");
}
