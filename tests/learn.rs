//! From no labels to a published profile.

use crate::{harness::*, openai::post};
use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

const LEARN: &str = "learn --pool pool.toml --out my.profile --encoder static:encoder";
/// With each one's dollars for a million tokens.
const MODELS: [(&str, f64); 4] = [("small", 1.0), ("medium", 5.0), ("large", 10.0), ("poor", 8.0)];

/// Every second one is a product. Each has its number last.
fn question(n: usize) -> String {
    if n.is_multiple_of(2) {
        format!("What is 347 times {n}?")
    } else {
        format!("Which city is the capital of country {n}?")
    }
}

fn number_in(text: &str) -> usize {
    text.rsplit(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok()).unwrap()
}

/// The right answer is the question's number. Only `large` and `medium` get the products right, and `poor` gets nothing
/// right. Asked as a judge, a model is never wrong.
fn models(request: &Value) -> Act {
    if let Ok(data) = serde_json::from_str::<Value>(last_text(request)) {
        let right = number_in(&data["query"].to_string());
        let score = |attempt: &Value| u8::from(number_in(attempt.as_str().unwrap()) == right);
        return Act::say(
            json!({"scores": data["attempts"].as_array().unwrap().iter().map(score).collect::<Value>()}).to_string(),
        );
    }
    let n = number_in(last_text(request));
    let error = match request["model"].as_str().unwrap() {
        "poor" => 2,
        "small" if n.is_multiple_of(2) => 1,
        _ => 0,
    };
    Act::say(format!("Answer: {}", n + error))
}

/// Has the pool that `init` makes of a LiteLLM config, and `requests` in a log without labels.
async fn site(upstream: &Upstream, requests: usize) -> Site {
    let entry = |(name, price): (&str, f64)| {
        let per_token = price / 1e6;
        let params = json!({"model": format!("openai/{name}"), "api_base": upstream.base_url,
            "input_cost_per_token": per_token, "output_cost_per_token": per_token});
        format!("  - model_name: {name}\n    litellm_params: {params}\n")
    };
    let site = Site::empty();
    site.write("config.yaml", format!("model_list:\n{}", MODELS.map(entry).concat()));
    site.run("init --litellm config.yaml --out pool.toml").await;
    write_requests(&site, requests);
    site
}

fn write_requests(site: &Site, count: usize) {
    site.write("requests.jsonl", lines((0..count).map(|n| json!({"query": question(n)}))));
}

/// As the upstream itself has counted.
fn bill(upstream: &Upstream) -> f64 {
    MODELS.iter().map(|(name, price)| upstream.bill(name) as f64 * price / 1e6).sum()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[tokio::test]
async fn init_serve_and_learn_go_from_no_labels_to_cheaper_answers() {
    let upstream = Upstream::scripted(models).await;
    let site = site(&upstream, 0).await;
    let server = site.serve_with("--pool pool.toml --http 127.0.0.1:0").await;
    let learn = server.at(&format!("{LEARN} --max-cost 20 --report savings.html --publish"));
    assert_has(&site.fails(&learn).await, "tenant set default --keep-queries 7");
    site.run(&server.at("tenant set default --keep-queries 7")).await;
    site.run(&server.at("tenant set private --keep-queries 7 --models large")).await;
    server.route(query_of("private", "The secret is 7")).await.unwrap();
    for n in (0..120).chain(0..10) {
        let response =
            post(&server, json!({"messages": [{"role": "user", "content": question(n)}]})).send().await.unwrap();
        assert_eq!(response.headers()["x-atlas-pair"], "large");
    }

    let served = bill(&upstream);
    let learned = site.json(&learn).await;
    assert_eq!(json!([learned["queries"], learned["version"], learned["has_policy"]]), json!([120, 1, true]));
    assert_near(number(&learned["cost_usd"]), bill(&upstream) - served);
    assert_eq!(upstream.requests().iter().filter(|request| last_text(request).contains("secret")).count(), 1);
    let advice = &learned["advice"];
    assert_eq!(json!([advice["against"]["name"], learned["left_out"][0]["queries"]]), json!(["large", 1]));
    for part in
        ["Against the default model, large", "a month at", "model-labelled, by consensus", "1 query is left out"]
    {
        assert_has(&site.read("savings.html"), part);
    }
    // The bill falls as it was said to, with no setting and no header.
    let before = bill(&upstream);
    for n in 120..160 {
        assert_eq!(number_in(&server.route(query(&question(n))).await.unwrap().answer), n);
    }
    let saving = 1.0 - (bill(&upstream) - before) / (40.0 * served / 131.0);
    assert!(
        saving > 0.5 && (number(&advice["saving"]["low"])..number(&advice["saving"]["high"])).contains(&saving),
        "{saving}: {advice}"
    );

    for (change, alpha, is_own) in [
        ("", &advice["alpha"], false),
        ("--alpha 0.1", &json!(0.1), true),
        ("--follow-profile", &advice["alpha"], false),
    ] {
        let tenant = site.json(&server.at(format!("tenant set private {change}").trim())).await;
        assert_eq!(json!([tenant["alpha"], tenant["has_own_alpha"]]), json!([alpha, is_own]));
        assert_eq!(json!(server.route(query_of("private", "The secret is 7")).await.unwrap().alpha), *alpha);
    }

    let again = site.json(&learn).await;
    assert_eq!(json!([again["new_queries"], again["published"]]), json!([40, false]));
    assert_near(number(&again["cost_usd"]), 40.0 * 24.0 * 110.0 / 1e6);
}

#[tokio::test]
async fn a_killed_run_and_its_resumption_share_one_budget_and_pay_for_nothing_twice() {
    let calls = AtomicUsize::new(0);
    let upstream = Upstream::scripted(
        move |request| if calls.fetch_add(1, SeqCst) == 150 { Act::Silence } else { models(request) },
    )
    .await;
    let site = site(&upstream, 200).await;
    let learn = format!("{LEARN} --queries requests.jsonl --max-cost 0.2 --concurrency 1");
    let first = Process::spawn(site.command(&learn).as_std_mut());
    eventually("a call hangs", async || upstream.requests().len() > 150).await;
    drop(first);

    let learned = site.json(&learn).await;
    assert!((0.19..=0.2).contains(&bill(&upstream)), "{}", bill(&upstream));
    assert!(bill(&upstream) - number(&learned["cost_usd"]) < 0.001, "only the call that was cut off is not counted");
    assert_eq!(upstream.requests().len() as u64, 4 * learned["queries"].as_u64().unwrap() + 1);
    site.run("train --profile my.profile --outcomes my.profile.jsonl --out x.profile").await;
}

#[tokio::test]
async fn with_a_judge_a_beaten_pair_is_dropped_the_estimate_holds_and_agreement_is_not_taken_for_truth() {
    // On every third capital, all that answer give the same wrong one.
    let script = |request: &Value| match last_text(request) {
        _ if request["model"] == "poor" => Act::say("I don't know."),
        text if text.starts_with("Which") => {
            Act::say(format!("Answer: {}", number_in(text) + usize::from(number_in(text).is_multiple_of(3))))
        }
        _ => models(request),
    };
    let upstream = Upstream::scripted(script).await;
    let site = site(&upstream, 400).await;
    let learn = format!("{LEARN} --queries requests.jsonl --max-cost 20 --judge large");
    let learned = site.json(&learn).await;
    assert_near(number(&learned["cost_usd"]), bill(&upstream));
    assert!((0.5..2.0).contains(&(bill(&upstream) / number(&learned["estimate_usd"]))), "{}", learned["estimate_usd"]);
    assert!(upstream.calls("poor") < 300 && upstream.calls("small") == 400, "{}", learned["dropped"]);
    assert_eq!(learned["has_policy"], true);

    let log = site.records("my.profile.jsonl");
    let unread = log
        .iter()
        .map(|record| &record["outcomes"][0])
        .find(|outcome| outcome["judge"] == "consensus, checked by large");
    assert!((0.5..0.85).contains(&number(&unread.unwrap()["correct"])), "{unread:?}");
    assert_eq!(site.json(&learn).await["cost_usd"], 0.0);
}

#[tokio::test]
async fn open_ended_replies_stop_it_early_and_are_not_paid_for_again_once_there_is_a_judge() {
    let essay = |request: &Value| match last_text(request) {
        text if text.starts_with('{') => Act::say(json!({"scores": [1, 1, 1, 1]}).to_string()),
        _ => {
            Act::say("There is much to weigh here.\n\nSome think one thing, for good reasons.\n\nOthers are less sure.")
        }
    };
    let upstream = Upstream::scripted(essay).await;
    let site = site(&upstream, 0).await;
    let requests: Value = (0..60).map(|n| json!({"messages": [{"role": "user", "content": question(n)}]})).collect();
    site.write("requests.jsonl", format!("{requests:#}"));
    let learn = format!("{LEARN} --queries requests.jsonl --max-cost 20");
    assert_has(&site.fails(&learn).await, "need a --judge");
    assert_eq!(upstream.calls("small"), 24);
    assert_has(&site.run(&format!("{learn} --judge large")).await, "model-labelled, by a judge");
    assert_eq!((upstream.calls("small"), upstream.calls("large")), (60, 120));
}

#[tokio::test]
async fn a_kept_request_is_replayed_as_it_was_served() {
    let upstream = Upstream::scripted(models).await;
    let site = site(&upstream, 0).await;
    let server = site.serve_with("--pool pool.toml --http 127.0.0.1:0").await;
    site.run(&server.at("tenant set default --keep-queries 7")).await;
    for n in 0..20 {
        let asked = json!([{"role": "user", "content": question(n)}]);
        let chat = json!({"messages": asked, "max_tokens": 200 + n, "temperature": 0.5, "seed": n});
        let messages =
            json!({"model": "auto", "system": "Be brief.", "messages": asked, "max_tokens": 300, "top_p": 0.5});
        assert_eq!(post(&server, chat).send().await.unwrap().status(), 200);
        assert_eq!(
            http().post(format!("{}/v1/messages", server.http)).json(&messages).send().await.unwrap().status(),
            200
        );
    }
    let served = upstream.requests();
    site.run(&server.at(&format!("{LEARN} --max-cost 20"))).await;
    let replayed = upstream.requests().split_off(served.len());
    for request in served {
        assert!(replayed.contains(&request), "{request}");
    }
}

#[tokio::test]
async fn a_tenant_is_learned_from_on_its_own_models_and_keeps_the_one_that_it_needs() {
    let upstream = Upstream::scripted(models).await;
    let site = site(&upstream, 0).await;
    let server = site.serve_with("--pool pool.toml").await;
    site.run(&server.at("tenant set default --keep-queries 7")).await;
    site.run(&server.at("tenant set few --keep-queries 7 --models small,large")).await;
    site.run(&server.at("tenant set stuck --models poor")).await;
    for n in 0..300 {
        server.route(query_of(if n % 3 == 0 { "few" } else { "default" }, &question(n))).await.unwrap();
    }
    let learned = site.json(&server.at(&format!("{LEARN} --max-cost 20 --publish"))).await;
    assert_eq!(json!([learned["queries"], learned["published"]]), json!([300, true]));
    let of_few = upstream.requests().into_iter().filter(|request| number_in(last_text(request)).is_multiple_of(3));
    let models_of_few: BTreeSet<String> = of_few.map(|request| request["model"].to_string()).collect();
    assert_eq!(Vec::from_iter(models_of_few), [r#""large""#, r#""small""#]);
    assert_eq!(model(&server.route(query_of("stuck", &question(1))).await.unwrap().pair), "poor");
}

#[tokio::test]
async fn odd_rows_and_a_huge_query_are_skipped_and_counted() {
    let upstream = Upstream::scripted(models).await;
    let site = site(&upstream, 0).await;
    let huge = format!("{} 7", "word ".repeat(100_000));
    let texts = [huge, "redacted-by-litellm".into()].into_iter().chain((0..40).map(question));
    let row = |text| {
        format!(
            "acompletion,\"{}\"\n",
            json!({"messages": [{"role": "user", "content": text}]}).to_string().replace('"', "\"\"")
        )
    };
    site.write(
        "spend.csv",
        format!("call_type,proxy_server_request\nacompletion,{{}}\n{}", String::from_iter(texts.map(row))),
    );
    let learn = format!("{LEARN} --queries spend.csv --max-cost 2");
    let said = site.run(&learn).await;
    for part in [
        "added 40 queries",
        "1 query is left out, since each would take",
        "2 queries are left out, since they cannot be",
    ] {
        assert_has(&said, part);
    }
    assert_has(&site.run(&learn).await, "added nothing");
}

#[tokio::test]
async fn a_judge_sees_a_picture_as_a_picture() {
    let upstream = Upstream::scripted(|_: &Value| Act::say(json!({"scores": [1, 0]}).to_string())).await;
    let site = Site::empty();
    site.write_pool(&upstream, "vision = true", "vision = true");
    let picture = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let content = json!([{"type": "text", "text": "What is this?"}, picture]);
    site.write("queries.jsonl", lines([json!({"messages": [{"role": "user", "content": content}]})]));
    site.run("collect --pool pool.toml --queries queries.jsonl --out out.jsonl --grader relative --judge large").await;
    let shown = &upstream.requests()[2]["messages"][1]["content"];
    assert_eq!((&shown[1], shown[0].to_string().contains("base64")), (&picture, false));
}

#[tokio::test]
async fn queries_that_cannot_be_graded_stay_with_the_default_model_and_count_in_the_saving() {
    let poem = |n: usize| format!("Write a poem about the sea and its waves, number {n}.");
    let script = |request: &Value| match last_text(request) {
        text if text.starts_with("Write") => {
            Act::say("The sea is wide.\n\nThe waves come in, and go.\n\nAll night long.")
        }
        _ => models(request),
    };
    let upstream = Upstream::scripted(script).await;
    let site = site(&upstream, 0).await;
    site.write(
        "requests.jsonl",
        lines((0..120).map(|n| json!({"query": if n % 3 == 0 { poem(n) } else { question(n) }}))),
    );
    let learned = site.json(&format!("{LEARN} --queries requests.jsonl --max-cost 20")).await;
    assert_eq!(learned["left_out"][0]["queries"], 40);
    assert!((0.4..0.5).contains(&number(&learned["advice"]["saving"]["mean"])), "{}", learned["advice"]);
    let server = site.serve_with("--pool pool.toml --profile my.profile").await;
    assert_eq!(model(&server.route(query(&poem(121))).await.unwrap().pair), "large");
}

#[tokio::test]
async fn a_logged_request_whose_provider_may_act_is_not_sent_again() {
    let upstream = Upstream::scripted(models).await;
    let site = site(&upstream, 0).await;
    let refund =
        json!({"model": "m", "messages": [{"role": "user", "content": "Refund 7"}], "tools": [{"type": "mcp"}]});
    site.write("requests.jsonl", lines((0..40).map(|n| json!({"query": question(n)})).chain([refund])));
    let said = site.run(&format!("{LEARN} --queries requests.jsonl --max-cost 20")).await;
    assert_has(&said, "1 query is left out, since their provider's tools may write");
    assert_eq!(upstream.requests().len(), 4 * 40);
}
