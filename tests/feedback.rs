//! Grades over HTTP and from the command line.

use crate::{harness::*, openai::post};

async fn send(server: &Server, key: &str, body: Value) -> (u16, Value) {
    let request = reqwest::Client::new().post(format!("{}/v1/feedback", server.http)).bearer_auth(key);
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
    let (_, not_kept) = send(&server, "admin", json!({"id": other, "score": 1})).await;
    assert_has(not_kept["message"].as_str().unwrap(), "--keep-queries");
    assert_has(&site.run(&server.at(&format!("feedback {other} 1"))).await, "Not kept");
    site.run(&server.at("tenant set default --keep-queries 1")).await;
    assert_has(&site.run(&server.at(&format!("feedback {other} 1"))).await, "Not kept");
    let long_ago = "01700000-0000-7000-8000-000000000000.acme";
    assert_eq!(site.json(&server.at(&format!("feedback {long_ago} 1"))).await["kept"], false);

    assert_has(&site.fails(&server.at("export --out graded.CSV")).await, "JSON Lines");
    site.run(&server.at("export --out graded.jsonl")).await;
    assert_eq!(site.records("graded.jsonl")[0]["outcomes"][0]["correct"], 0.25);
}
