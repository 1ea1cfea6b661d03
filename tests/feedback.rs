//! Grades over HTTP and from the command line.

use crate::{harness::*, openai::post};

async fn send(server: &Server, key: &str, body: Value) -> (u16, Value) {
    let request = http().post(format!("{}/v1/feedback", server.http)).bearer_auth(key);
    let response = request.json(&body).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn a_caller_is_told_whether_its_grade_is_kept_and_grades_only_its_own_answers() {
    let mut site = Site::new(&Upstream::start().await, "", "").await;
    site.env.extend([("ATLAS_ADMIN_KEY", "admin".into()), ("ATLAS_API_KEY", "admin".into())]);
    let server = site.serve().await;
    site.run(&server.at("tenant set acme --keep-queries 1")).await;
    let key = site.json(&server.at("tenant key acme")).await["key"].as_str().unwrap().to_owned();
    let answer_id = async |key: &str| {
        let response = post(&server, json!({})).bearer_auth(key).send().await.unwrap();
        response.json::<Value>().await.unwrap()["id"].as_str().unwrap().to_owned()
    };
    let own = answer_id(&key).await;
    let other = answer_id("admin").await;

    assert_eq!(send(&server, &key, json!({"id": own, "score": 0.25})).await.1["kept"], true);
    assert_eq!(send(&server, &key, json!({"id": other, "score": 0})).await.0, 403);
    assert_eq!(send(&server, &key, json!({"id": own, "score": 5})).await.0, 400);
    assert_eq!(send(&server, &key, json!({"id": own})).await.0, 400);
    assert_eq!(send(&server, "admin", json!({"id": other, "score": 1})).await.1["kept"], true, "a task needs no text");
    let decide = bearing(v1::DecideRequest { query: PRODUCT.into(), ..Default::default() }, "admin");
    let decided = server.router().decide(decide).await.unwrap().into_inner().id;
    let (_, not_kept) = send(&server, "admin", json!({"id": decided, "score": 1})).await;
    assert_has(not_kept["message"].as_str().unwrap(), "--keep-queries");
    site.run(&server.at("tenant set default --keep-queries 1")).await;
    assert_has(&site.run(&server.at(&format!("feedback {decided} 1"))).await, "Not kept");

    post(&server, json!({})).bearer_auth("admin").header("x-atlas-session", "ci").send().await.unwrap();
    assert_eq!(send(&server, "admin", json!({"session": "ci", "score": 1})).await.1["kept"], true);
    assert_eq!(send(&server, &key, json!({"session": "ci", "score": 0})).await.1["kept"], false, "it is another's");
    assert_eq!(send(&server, &key, json!({"session": "ci", "id": own, "score": 0})).await.0, 400);
    let long_ago = "01700000-0000-7000-8000-000000000001.acme";
    assert_eq!(site.json(&server.at(&format!("feedback {long_ago} 1"))).await["kept"], false);

    assert_has(&site.fails(&server.at("export --out graded.CSV")).await, "JSON Lines");
    site.run(&server.at("export --out graded.jsonl")).await;
    assert_eq!(site.records("graded.jsonl")[0]["outcomes"][0]["correct"], 0.25);
}

#[tokio::test]
async fn counts_that_no_call_can_have_are_refused_and_none_replace_the_routers_own() {
    let upstream = Upstream::start().await;
    let (site, server) = Server::start(&upstream, "upstream_name = 'no-usage'\ncontext_window = 8000", "").await;
    site.run(&server.at("tenant set default --keep-queries 1")).await;
    let routed = server.route(query(CAPITAL)).await.unwrap();
    let report = async |pair, input_tokens, output_tokens| {
        let usage = Some(v1::Usage { input_tokens, output_tokens, ..Default::default() });
        server.router().feedback(v1::FeedbackRequest { pair, usage, ..grade(&routed.id, 1.0) }).await
    };
    for (pair, input, output) in [(None, 100, 300_000), (None, 4_000_000, 10), (routed.pair.clone(), 9000, 10)] {
        assert_refused(report(pair, input, output).await, Code::InvalidArgument, "more tokens than a call can have");
    }
    report(None, 7000, 7000).await.unwrap();
    site.run(&server.at("tenant set other")).await;
    let decided = server.decide(query(PRODUCT)).await.unwrap();
    let usage = Some(v1::Usage { input_tokens: 7000, output_tokens: 7000, ..Default::default() });
    server.router().feedback(v1::FeedbackRequest { usage, ..grade(&decided.id, 1.0) }).await.unwrap();
    site.run(&server.at("export --out graded.jsonl")).await;
    assert_eq!(site.records("graded.jsonl")[1]["outcomes"][0]["output_tokens"], 10, "the profile's figure stands");
    site.run(&server.at("export --out graded.jsonl --tenant default")).await;
    assert_eq!(site.records("graded.jsonl")[1]["outcomes"][0]["output_tokens"], 7000);
    let counted = routed.steps[0].usage.unwrap().output_tokens;
    assert_eq!(site.records("graded.jsonl")[0]["outcomes"][0]["output_tokens"], counted);
}
