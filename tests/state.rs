//! What replicas share and what a crash leaves, on each database.

use crate::{
    budgets::{billed_usd, story, verbose},
    harness::*,
    tasks::replicas_give_a_task_one_model_one_record_and_its_latest_grade,
};

macro_rules! on_each_database {
    ($($test:ident),*) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(&super::site("sqlite://a folder?/100%.db").await).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                let postgres = super::Postgres::new().await;
                super::$test(&super::site(&postgres.url()).await).await;
            })*
        }
    };
}

on_each_database!(
    replicas_agree_on_alpha_and_spend,
    replicas_share_one_hard_budget,
    replicas_give_a_task_one_model_one_record_and_its_latest_grade,
    acknowledged_writes_survive_a_kill,
    a_publish_and_a_rollback_under_load_fail_no_request,
    only_what_a_tenant_agreed_to_keep_is_exported,
    a_corrected_spend_holds_on_every_replica,
    spend_is_reported_by_day_tenant_and_model,
    a_tenant_keeps_no_more_than_it_has_room_for
);

async fn site(state: &str) -> Site {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    site.env.push(("ATLAS_STATE", state.into()));
    site
}

async fn replicas_agree_on_alpha_and_spend(site: &Site) {
    let (a, b) = tokio::join!(site.serve(), site.serve());
    let changes = [a.at("tenant set acme --alpha 0.9"), b.at("tenant set acme --budget 5")];
    tokio::join!(site.run(&changes[0]), site.run(&changes[1]));
    for server in [&a, &b] {
        eventually("alpha spreads", async || server.decide(query_of("acme", PRODUCT)).await.unwrap().alpha == 0.9)
            .await;
    }
    for server in [&a, &a, &b, &b, &b] {
        server.route(query_of("acme", PRODUCT)).await.unwrap();
    }
    for server in [&a, &b] {
        eventually("spend spreads", async || server.tenant("acme").await.spent_usd > 0.0005).await;
        assert_eq!(site.json(&server.at("tenant get acme")).await["alpha"], 0.9);
        site.run(&server.at("tenant set acme --budget 0.0005")).await;
        assert_near(server.tenant("acme").await.spent_usd, 0.00055);
        assert_refused(server.route(query_of("acme", PRODUCT)).await, Code::ResourceExhausted, "budget");
    }
}

async fn replicas_share_one_hard_budget(site: &Site) {
    let slow = |request: &Value| Act::After(std::time::Duration::from_secs(2), Box::new(verbose(request)));
    let upstream = Upstream::scripted(slow).await;
    site.write_pool(&upstream, "", "");
    let servers = [site.serve().await, site.serve().await, site.serve().await];
    site.run(&servers[0].at("tenant set default --budget 1")).await;
    for server in &servers {
        assert_eq!(server.tenant("default").await.settings.unwrap().monthly_budget_usd, Some(1.0));
    }
    let requests = servers.iter().cycle().zip([Some(5000), Some(1_000_000), None].repeat(10).into_iter().rev());
    futures::future::join_all(requests.map(|(server, limit)| server.route(story(limit)))).await;
    assert!((0.7..=1.0).contains(&billed_usd(&upstream)), "{}", billed_usd(&upstream));
}

async fn acknowledged_writes_survive_a_kill(site: &Site) {
    let (a, b) = (site.serve().await, site.serve().await);
    site.run(&a.at("tenant set acme --keep-queries 7")).await;
    site.run(&b.at("tenant set acme --alpha 0.25")).await;
    let id = a.route(query_of("acme", CAPITAL)).await.unwrap().id;
    for score in [1.0, 0.5] {
        b.router().feedback(grade(&id, score)).await.unwrap();
    }
    drop(b);
    assert_eq!(site.serve().await.tenant("acme").await.settings.unwrap().alpha, Some(0.25));
    site.run(&a.at("export --out graded.jsonl")).await;
    let [record] = &site.records("graded.jsonl")[..] else { panic!() };
    assert_eq!(json!([record["id"], record["query"], record["outcomes"][0]["correct"]]), json!([id, CAPITAL, 0.5]));
}

async fn a_publish_and_a_rollback_under_load_fail_no_request(site: &Site) {
    let (a, b) = (site.serve_with("--pool pool.toml").await, site.serve_with("--pool pool.toml").await);
    assert!(!b.is_serving().await);
    site.profile("--outcomes log.jsonl --out next.profile --from main.profile --clusters 3").await;
    let live = async |version: &str| {
        assert_eq!(a.decide(query(CAPITAL)).await.unwrap().profile_version, version);
        eventually("the other follows", async || {
            b.decide(query(CAPITAL)).await.is_ok_and(|decided| decided.profile_version == version)
        })
        .await;
    };
    site.run(&a.at("publish --profile main.profile")).await;
    live("1").await;
    let changes = async {
        for (command, version) in [
            ("publish --profile next.profile", "2"),
            ("rollback", "1"),
            ("publish --profile next.profile", "3"),
            ("rollback", "1"),
            ("rollback --to 2", "2"),
        ] {
            site.run(&a.at(command)).await;
            live(version).await;
        }
    };
    a.under_load(query(CAPITAL), async { _ = b.under_load(query(CAPITAL), changes).await }).await;
    assert!(b.is_serving().await);
    assert_has(&site.fails(&a.at("rollback --to 9")).await, "no version 9");
    assert_eq!(site.serve_with("--pool pool.toml").await.decide(query(CAPITAL)).await.unwrap().profile_version, "2");
}

async fn only_what_a_tenant_agreed_to_keep_is_exported(site: &Site) {
    let server = site.serve().await;
    site.run(&server.at("tenant set acme --keep-queries 7")).await;
    let novel = "translate \0 '; DROP TABLE requests; -- into french";
    for (tenant, text) in [("", PRODUCT), ("acme", CAPITAL), ("acme", novel), ("acme", CAPITAL)] {
        let usage = Some(v1::Usage { input_tokens: 5, output_tokens: 6, ..Default::default() });
        let id = server.decide(query_of(tenant, text)).await.unwrap().id;
        server.router().feedback(v1::FeedbackRequest { usage, ..grade(&id, 1.0) }).await.unwrap();
    }
    site.run(&server.at("export --out graded.jsonl --tenant acme --since 2020-01-01")).await;
    let outcome = json!([{"model": "small", "tool": null, "correct": true, "input_tokens": 5, "output_tokens": 6, "estimated": true, "probability": 1.0}]);
    assert_eq!((site.records("graded.jsonl").len(), &site.records("graded.jsonl")[0]["outcomes"]), (3, &outcome));
    site.run(&server.at("export --out queries.jsonl --queries")).await;
    assert_eq!(
        site.records("queries.jsonl").iter().map(|record| &record["query"]).collect::<Vec<_>>(),
        [novel, CAPITAL]
    );

    assert_has(&site.fails(&server.at("export --out graded.jsonl --since 9000-01-01")).await, "nothing to export");
    site.run(&server.at("tenant set acme --keep-queries 0")).await;
    assert_has(&site.fails(&server.at("export --out graded.jsonl --queries")).await, "nothing to export");
    assert_eq!(site.records("graded.jsonl").len(), 3);
}

async fn a_corrected_spend_holds_on_every_replica(site: &Site) {
    let (a, b) = (site.serve().await, site.serve().await);
    site.run(&a.at("tenant set acme")).await;
    a.route(query_of("acme", PRODUCT)).await.unwrap();
    site.run(&a.at("tenant set acme --budget 0.001")).await;
    assert_refused(a.route(query_of("acme", CAPITAL)).await, Code::ResourceExhausted, "budget");
    eventually("spend spreads", async || b.tenant("acme").await.spent_usd > 0.0).await;
    assert_near(site.json(&b.at("tenant correct acme --spent 0.0002")).await["spent_usd"].as_f64().unwrap(), 0.0002);
    eventually("the correction spreads", async || a.route(query_of("acme", CAPITAL)).await.is_ok()).await;
    assert_near(a.tenant("acme").await.spent_usd, 0.00031);
    assert_has(&site.fails(&a.at("tenant correct acme --spent -1")).await, "0 or more");
    assert_has(&site.fails(&a.at("tenant correct nobody --spent 1")).await, "no tenant");
}

async fn spend_is_reported_by_day_tenant_and_model(site: &Site) {
    site.write("pool.toml", site.read("pool.toml") + &site.read("pool.toml").replace("[models.", "[models.-"));
    let (a, b) = (site.serve().await, site.serve().await);
    site.run(&a.at("tenant set acme")).await;
    a.route(query_of("acme", PRODUCT)).await.unwrap();
    a.route(query(CAPITAL)).await.unwrap();
    b.route(query(CAPITAL)).await.unwrap();
    b.route(v1::RouteRequest { model: "-small".into(), ..query(CAPITAL) }).await.unwrap();
    site.run(&b.at("spend")).await;

    let rows = site.json(&a.at("spend --by model --tenant default")).await;
    assert_eq!(json!([rows[1]["model"], rows[1]["requests"], rows[1]["input_tokens"]]), json!(["small", 2, 200]));
    assert_near(rows[1]["cost_usd"].as_f64().unwrap(), 0.00022);
    let csv = site.run(&a.at("spend --csv --by tenant,model")).await;
    assert_has(&csv, "\nacme,large,1,100,10,0.001100000,");
    assert_has(&csv, "\ndefault,'-small,1,100,10,0.000110000,0.000000000\n");

    site.run(&a.at("tenant correct acme --spent 0.0001")).await;
    assert_near(site.json(&a.at("spend --by tenant")).await[0]["cost_usd"].as_f64().unwrap(), 0.0001);
    let day = site.json(&a.at("spend --tenant default")).await[0]["day"].as_str().unwrap().to_owned();
    assert_has(&site.run(&a.at(&format!("spend --since {day}"))).await, "4 requests");
    assert_eq!(site.json(&a.at("spend --until 2020-01-01")).await, json!([]));
    assert_has(&site.fails(&a.at("spend --tenant acmee")).await, "no tenant");
}

async fn a_tenant_keeps_no_more_than_it_has_room_for(site: &Site) {
    let large = |n: usize| query_of("acme", &format!("{n}{}", " word".repeat(60_000)));
    let server = site.serve().await;
    site.run(&server.at("tenant set acme --keep-queries 1 --keep-max-mib 1")).await;
    for n in 0..5 {
        server.decide(large(n)).await.unwrap();
    }
    assert_eq!(site.json(&server.at("export --queries --out queries.jsonl")).await["lines"], 3);
    assert_has(&server.metrics().await, "atlas_queries_not_kept_total 2");

    let restarted = site.serve().await;
    restarted.decide(large(5)).await.unwrap();
    site.run(&restarted.at("tenant set acme --keep-max-mib 2")).await;
    restarted.decide(large(6)).await.unwrap();
    assert_eq!(site.json(&restarted.at("export --queries --out queries.jsonl")).await["lines"], 4);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_outage_fails_no_request_and_loses_no_spend() {
    let mut postgres = Postgres::new().await;
    let site = site(&postgres.url()).await;
    let server = site.serve().await;
    site.run(&server.at("tenant set acme --keep-queries 1")).await;
    let outage = async {
        postgres.stop();
        eventually("it is noticed", async || server.metrics().await.contains("atlas_database_up 0")).await;
        assert_has(&site.fails(&server.at("tenant set acme --alpha 1")).await, "database");
        postgres.start().await;
        eventually("it is back", async || server.metrics().await.contains("atlas_database_up 1")).await;
    };
    let cost = server.under_load(query_of("acme", CAPITAL), outage).await;
    let other = site.serve().await;
    eventually("the spend is written", async || other.tenant("acme").await.spent_usd > cost - 1e-7).await;
    assert_near(other.tenant("acme").await.spent_usd, cost);
}
