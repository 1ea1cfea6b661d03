//! The tool `best_of`.

use crate::{harness::*, openai::post};
use axum::{Json, Router, routing::post as on_post};
use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

/// `small` gives the query's lines in turn. `large`, as a verifier, names the attempt that says 9.
async fn serve(settings: &str) -> (Upstream, Site, Server) {
    let calls = AtomicUsize::new(0);
    let script = move |request: &Value| {
        let lines: Vec<&str> = last_text(request).lines().collect();
        if request["model"] == "large" && lines.contains(&"9") {
            return Act::say(format!("I choose {}", lines[lines.iter().rposition(|line| *line == "9").unwrap() - 1]));
        }
        match lines[calls.fetch_add(1, SeqCst) % lines.len()] {
            "silence" => Act::Silence,
            line => Act::say(line),
        }
    };
    let upstream = Upstream::scripted(script).await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "");
    site.prefer_tool(&format!("builtin = 'best_of'\nsamples = 5\n{settings}")).await;
    let server = site.serve().await;
    (upstream, site, server)
}

#[tokio::test]
async fn a_vote_stops_once_it_is_settled_and_its_share_goes_into_the_confidence() {
    let (upstream, _site, server) = serve("").await;
    let split =
        server.route(v1::RouteRequest { temperature: Some(0.0), ..query("8\n7\nAnswer: 7.0\n7") }).await.unwrap();
    assert!(split.answer.contains('7') && upstream.requests().iter().all(|request| request["temperature"] == 0.7));
    assert_near(split.cost_usd, 4.0 * 0.00011);
    let unanimous = server.route(query("7")).await.unwrap();
    assert_near(unanimous.cost_usd, 3.0 * 0.00011);
    assert_near(split.confidence, 0.75 * unanimous.confidence);
}

#[tokio::test]
async fn a_sample_that_fails_a_check_loses_to_one_that_passes() {
    let (_upstream, _site, server) = serve("").await;
    let fields = json!({"messages": [{"role": "user", "content": "7\n7\n7\n{\"n\": 8}\n7"}], "response_format": {"type": "json_object"}});
    let body: Value = post(&server, fields).send().await.unwrap().json().await.unwrap();
    assert_eq!(body["choices"][0]["message"]["content"], r#"{"n": 8}"#);
}

#[tokio::test]
async fn a_verifier_can_overrule_the_vote_at_its_own_price_and_only_for_a_tenant_that_may_use_it() {
    let (_upstream, site, server) = serve("verifier = 'large'").await;
    let response = server.route(query("7\n7\n7\n9\n7")).await.unwrap();
    assert_eq!(response.answer, "9");
    assert_eq!(response.steps.iter().map(|step| model(&step.pair)).collect::<Vec<_>>(), ["large", "small"]);
    assert_near(response.steps[0].cost_usd, 0.0011);
    assert_near(response.cost_usd, 0.0011 + 5.0 * 0.00011);
    site.run(&server.at("tenant set modest --models small")).await;
    assert_eq!(server.route(query_of("modest", "7")).await.unwrap().pair.unwrap().tool, "");
}

#[tokio::test]
async fn collect_sets_money_aside_for_every_sample() {
    let (upstream, site, _server) = serve("call_price = 0").await;
    site.write("pool.toml", site.read("pool.toml").replace("put_price = 10", "put_price = 0"));
    site.write("queries.jsonl", lines([json!({"query": "1\n2\n3\n4\n5", "reference": 1})]));
    let collect = "collect --pool pool.toml --queries queries.jsonl --out new.jsonl --max-output-tokens 100";
    site.command(&format!("{collect} --max-cost 0.0004")).output().await.unwrap();
    assert_eq!(upstream.calls("small"), 1, "the model alone is run, and five samples of it are not");
}

#[tokio::test]
async fn a_reward_model_chooses_and_without_it_the_vote_does() {
    let rerank = async |Json(body): Json<Value>| {
        let documents = body["documents"].as_array().unwrap().iter().enumerate();
        let score = |(index, text): (usize, &Value)| json!({"index": index, "relevance_score": text.as_str().unwrap().parse::<f64>().ok()});
        Json(json!({"results": documents.map(score).collect::<Value>()}))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = format!("scorer_url = 'http://{}/rerank'", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/rerank", on_post(rerank))).into_future());
    let (_upstream, _site, server) = serve(&settings).await;
    assert_eq!(server.route(query("7\n7\n9\n8\n7")).await.unwrap().answer, "9");
    assert_eq!(server.route(query("7\n7\n9\nRome\n7")).await.unwrap().answer, "7");
}

#[tokio::test]
async fn the_samples_of_a_request_that_runs_out_of_time_are_paid_for() {
    let (_upstream, _site, server) = serve("").await;
    let mut request = tonic::Request::new(query("7\n7\nsilence"));
    request.set_timeout(Duration::from_secs(3));
    server.route(request).await.unwrap_err();
    eventually("it is billed", async || server.tenant("default").await.spent_usd > 2.0 * 0.00011).await;
}
