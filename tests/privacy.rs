//! Where the text of queries may be, who may read it, and which models may see it.

use crate::harness::*;
use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

const LEARN: &str = "learn --pool pool.toml --out my.profile --encoder static:encoder --max-cost 20";
/// Every kept query has this word, and every reply and refusal quotes it.
const SECRET: &str = "zanzibar";

fn question(tenant: &str, n: usize) -> String {
    format!("{SECRET} {tenant}: what is {n} plus 0?")
}

/// As a judge it likes every attempt.
fn quoting(request: &Value) -> Act {
    let text = last_text(request);
    match serde_json::from_str::<Value>(text) {
        Ok(data) => Act::say(json!({"scores": vec![1; data["attempts"].as_array().unwrap().len()]}).to_string()),
        Err(_) if text.contains(" 13 ") => {
            Act::Refuse { status: 400, error: json!({"message": text}), retry_after: None }
        }
        Err(_) => Act::say(format!("You ask {text}\nAnswer: {SECRET}")),
    }
}

/// Each tenant has these settings, and the server has kept 40 of its queries, of which the upstream refuses one.
async fn with_traffic(upstream: &Upstream, tenants: &[(&str, &str)]) -> (Site, Server) {
    let (site, server) = Server::start(upstream, "", "").await;
    for (tenant, settings) in tenants {
        site.run(&server.at(&format!("tenant set {tenant} --keep-queries 7 {settings}"))).await;
        for n in 0..40 {
            server.decide(query_of(tenant, &question(tenant, n))).await.unwrap();
        }
    }
    (site, server)
}

fn add_model(site: &Site, upstream: &Upstream) {
    let table = format!("[models.newer]\ninput_price = 2\noutput_price = 2\nbase_url = '{}'\n", upstream.base_url);
    site.write("pool.toml", site.read("pool.toml") + &table);
}

/// How many calls to this model showed it a query of this tenant.
fn shown(upstream: &Upstream, model: &str, tenant: &str) -> usize {
    let is_shown = |request: &&Value| request["model"] == model && last_text(request).contains(&format!("{tenant}:"));
    upstream.requests().iter().filter(is_shown).count()
}

fn has_secret(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).to_lowercase().contains(SECRET)
}

fn mode(site: &Site, name: &str) -> u32 {
    fs::metadata(site.path(name)).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn nothing_that_learn_writes_or_says_has_a_kept_query_and_a_later_run_pays_only_for_what_is_new() {
    let upstream = Upstream::scripted(quoting).await;
    let (site, server) = with_traffic(&upstream, &[("acme", "")]).await;
    let output = site.command(&server.at(&format!("{LEARN} --report page.html --json"))).output().await.unwrap();
    assert!(output.status.success() && !has_secret(&output.stdout));
    assert_has(&String::from_utf8_lossy(&output.stderr), "rejected");
    assert!(!has_secret(&output.stderr));
    for file in ["my.profile", "my.profile.jsonl", "page.html"] {
        assert!(!has_secret(&site.bytes(file)), "{file}");
    }
    assert_eq!((mode(&site, "my.profile.jsonl"), mode(&site, "my.profile")), (0o600, mode(&site, "pool.toml")));
    assert_has(&site.fails("eval --profile my.profile --outcomes my.profile.jsonl").await, "39 rows are left out");

    add_model(&site, &upstream);
    assert_near(site.json(&server.at(LEARN)).await["cost_usd"].as_f64().unwrap(), 39.0 * 0.00022);
}

#[tokio::test]
async fn a_killed_run_leaves_no_text_and_is_resumed() {
    let calls = AtomicUsize::new(0);
    let script = move |request: &Value| match calls.fetch_add(1, SeqCst) {
        20 => Act::Silence,
        _ => Act::say(format!("You ask {}\nAnswer: 1", last_text(request))),
    };
    let upstream = Upstream::scripted(script).await;
    let (site, server) = with_traffic(&upstream, &[("acme", "")]).await;
    let learn = server.at(&format!("{LEARN} --concurrency 1"));
    let first = Process::spawn(site.command(&learn).as_std_mut());
    eventually("a call hangs", async || upstream.requests().len() > 20).await;
    drop(first);
    let journal = "my.profile.jsonl.partial";
    assert_eq!(
        (site.records(journal).len(), has_secret(&site.bytes(journal)), mode(&site, journal)),
        (20, false, 0o600)
    );
    site.run(&learn).await;
    assert_eq!((upstream.requests().len(), site.path(journal).exists()), (81, false));
}

#[tokio::test]
async fn a_log_and_a_journal_of_a_release_lose_their_text_even_in_a_run_that_fails() {
    let upstream = Upstream::scripted(quoting).await;
    let (site, server) = with_traffic(&upstream, &[("acme", "")]).await;
    // As the release's `learn` did, this logs kept queries as text.
    site.run(&server.at("export --queries --out kept.jsonl")).await;
    site.run("collect --pool pool.toml --queries kept.jsonl --grader consensus --out my.profile.jsonl").await;
    assert!(has_secret(&site.bytes("my.profile.jsonl")) && mode(&site, "kept.jsonl") == 0o600);
    fs::copy(repository("tests/fixtures/journal-c4414d4/journal.jsonl"), site.path("my.profile.jsonl.partial"))
        .unwrap();
    for file in ["my.profile.jsonl", "my.profile.jsonl.partial"] {
        fs::set_permissions(site.path(file), Permissions::from_mode(0o644)).unwrap();
    }

    let few = repository("tests/fixtures/journal-c4414d4/queries.jsonl");
    assert_has(&site.fails(&format!("{LEARN} --queries {few}")).await, "there are 3");
    assert!(
        !has_secret(&site.bytes("my.profile.jsonl")) && !site.read("my.profile.jsonl.partial").contains("It is 42")
    );
    assert_eq!([mode(&site, "my.profile.jsonl"), mode(&site, "my.profile.jsonl.partial")], [0o600; 2]);
    assert_eq!(site.records("my.profile.jsonl.partial").len(), 7, "the user's own paid calls all stay");

    server.decide(query_of("acme", &question("acme", 99))).await.unwrap();
    let learned = site.json(&server.at(LEARN)).await;
    assert_eq!(json!([learned["queries"], learned["new_queries"]]), json!([40, 1]));
}

#[tokio::test]
async fn a_row_is_removed_once_the_server_can_no_longer_have_its_query() {
    let upstream = Upstream::scripted(quoting).await;
    let (site, server) = with_traffic(&upstream, &[("acme", "")]).await;
    site.run(&server.at(LEARN)).await;
    let mut rows = site.records("my.profile.jsonl");
    let days_left = (rows[0]["kept_until"].as_i64().unwrap() - jiff::Timestamp::now().as_second()) as f64 / 86_400.0;
    assert_eq!(days_left.round(), 7.0);
    rows[0]["kept_until"] = 1.into();
    site.write("my.profile.jsonl", lines(rows.clone()));
    site.write("few.jsonl", r#"{"query": "Hi"}"#);
    site.fails(&format!("{LEARN} --queries few.jsonl")).await;
    assert_eq!(site.records("my.profile.jsonl"), rows[1..]);
}

#[tokio::test]
async fn a_query_goes_to_no_model_that_its_tenant_may_not_use_now_or_when_it_was_removed() {
    let upstream = Upstream::scripted(quoting).await;
    let (site, server) = with_traffic(&upstream, &[("acme", "--models small,large"), ("beta", "")]).await;
    site.run(&server.at(LEARN)).await;
    site.run(&server.at("export --queries --out kept.jsonl")).await;
    add_model(&site, &upstream);

    site.run(&server.at(&format!("{LEARN} --judge newer"))).await;
    assert!(shown(&upstream, "newer", "beta") > 40);
    server.decide(query_of("acme", &question("acme", 99))).await.unwrap();
    site.run(&server.at(&format!("{LEARN} --tenant acme --judge newer"))).await;
    site.run(&server.at("tenant remove acme")).await;
    server.decide(query_of("beta", &question("beta", 99))).await.unwrap();
    site.run(&server.at(LEARN)).await;
    site.write("own.jsonl", lines((20..60).map(|n| json!({"query": question("own", n)}))));
    site.run(&format!("{LEARN} --queries own.jsonl")).await;
    site.run("collect --pool pool.toml --queries kept.jsonl --grader consensus --judge newer --out out.jsonl").await;
    site.run("grade --pool pool.toml --outcomes out.jsonl --grader relative --judge newer --out new.jsonl").await;
    assert_eq!(shown(&upstream, "newer", "acme"), 0);
}

#[tokio::test]
async fn a_tenant_that_may_not_use_a_tool_is_learned_from_without_it() {
    let upstream = Upstream::scripted(quoting).await;
    let (site, server) = with_traffic(&upstream, &[("acme", "--tools="), ("beta", "--tools *")]).await;
    site.write(
        "pool.toml",
        site.read("pool.toml") + "[tools.vote]\nbuiltin = 'best_of'\nsamples = 3\nmodels = ['small']\n",
    );
    site.run(&server.at(LEARN)).await;
    assert!(shown(&upstream, "large", "acme") > 20);
    assert_eq!(shown(&upstream, "small", "acme"), shown(&upstream, "large", "acme"));
    assert!(shown(&upstream, "small", "beta") > 2 * shown(&upstream, "large", "beta"));
}

#[tokio::test]
async fn one_tenant_is_learned_from_alone_and_the_others_rows_stay() {
    let upstream = Upstream::scripted(quoting).await;
    let (site, server) = with_traffic(&upstream, &[("acme", ""), ("beta", "")]).await;
    site.write("own.jsonl", lines((20..60).map(|n| json!({"query": question("own", n)}))));
    site.run(&format!("{LEARN} --queries own.jsonl")).await;
    for tenant in ["acme", "beta"] {
        let learned = site.json(&server.at(&format!("{LEARN} --tenant {tenant}"))).await;
        let fitted = site.json("inspect --profile my.profile").await["queries"].as_u64().unwrap();
        assert!(fitted < 39 && learned["evaluation"]["queries"] == 39, "{fitted}");
    }
    server.decide(query_of("acme", &question("acme", 99))).await.unwrap();
    let learned = site.json(&server.at(LEARN)).await;
    assert_eq!(json!([learned["queries"], learned["new_queries"]]), json!([119, 1]));
}

#[tokio::test]
async fn callers_grades_count_only_where_they_cannot_steer_another_tenant() {
    let upstream = Upstream::scripted(|_| Act::say("Answer: 7")).await;
    let (site, server) = with_traffic(&upstream, &[("odd", "--exploration 0.5")]).await;
    for n in 100..300 {
        let decided = server.decide(query_of("odd", &question("odd", n))).await.unwrap();
        server.router().feedback(grade(&decided.id, 0.0)).await.unwrap();
    }
    let uses_grades = async |flags: &str| {
        let output = site.command(&server.at(&format!("{LEARN} {flags}"))).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let pairs = site.json("inspect --profile my.profile").await["pairs"].take();
        let are_used = pairs.as_array().unwrap().iter().any(|pair| pair["accuracy"].as_f64().unwrap() < 0.9);
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("200 grades by callers are left out"), !are_used);
        are_used
    };
    assert!(uses_grades("").await);
    server.route(query(CAPITAL)).await.unwrap();
    assert!(!uses_grades("").await);
    assert!(uses_grades("--tenant odd").await);
}

#[tokio::test]
async fn a_released_profile_shows_no_query_and_can_be_rid_of_them() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    fs::copy(repository("tests/fixtures/format-1.profile"), site.path("old.profile")).unwrap();
    let has_query = |name| String::from_utf8_lossy(&site.bytes(name)).contains("capital of");
    let eval = "eval --profile old.profile --outcomes log.jsonl --report page.html";
    let before = site.json(eval).await;
    site.run("train --profile old.profile --outcomes log.jsonl --updates 0 --out trained.profile").await;
    assert!(!site.run("inspect --profile old.profile").await.contains("capital of"));
    assert_eq!(
        ["old.profile", "trained.profile", "main.profile", "page.html"].map(has_query),
        [true, false, false, false]
    );

    site.run("inspect --profile old.profile --remove-text").await;
    assert!(!has_query("old.profile"));
    assert_eq!(site.json(eval).await, before);
}

#[tokio::test]
async fn an_export_of_a_removed_tenant_is_not_learned_from_and_its_rows_leave_the_log() {
    let upstream = Upstream::scripted(quoting).await;
    let (site, server) = with_traffic(&upstream, &[("acme", ""), ("beta", "")]).await;
    site.run(&server.at(LEARN)).await;
    site.run(&server.at("export --queries --out kept.jsonl")).await;
    let answerable = site.records("kept.jsonl").into_iter().filter(|row| !row["query"].to_string().contains(" 13 "));
    site.write("kept.jsonl", lines(answerable));
    let expiry = site.records("my.profile.jsonl")[0]["kept_until"].clone();
    site.run(&format!("{LEARN} --queries kept.jsonl")).await;
    assert!(
        site.records("my.profile.jsonl")
            .iter()
            .all(|row| row["kept_until"].as_i64() <= expiry.as_i64().map(|end| end + 60))
    );

    site.run(&server.at("tenant remove acme")).await;
    add_model(&site, &upstream);
    site.run(&server.at(&format!("{LEARN} --queries kept.jsonl"))).await;
    assert_eq!([shown(&upstream, "newer", "acme") > 0, shown(&upstream, "newer", "beta") > 0], [false, true]);
    assert!(site.records("my.profile.jsonl").iter().all(|row| row["tenant"] == "beta"));
}

#[tokio::test]
async fn an_applications_own_log_with_tenants_and_ids_is_not_sealed() {
    let site = Site::new(&Upstream::scripted(quoting).await, "", "").await;
    let row = |n| json!({"id": format!("r{n}"), "tenant": "acme", "time": "2026-03-01", "query": question("own", n)});
    site.write("own.jsonl", lines((20..60).map(row)));
    site.run(&format!("{LEARN} --queries own.jsonl")).await;
    assert!(site.records("my.profile.jsonl").iter().all(|row| row["query"].is_string()));
}
