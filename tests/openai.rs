//! The HTTP endpoint.

use crate::harness::*;

/// A request for the capital, with `fields` laid over it.
pub fn post(server: &Server, fields: Value) -> reqwest::RequestBuilder {
    let mut body = json!({"model": "auto", "messages": [{"role": "user", "content": CAPITAL}]});
    body.as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap());
    http().post(format!("{}/v1/chat/completions", server.http)).json(&body)
}

#[tokio::test]
async fn headers_set_alpha_and_report_the_decision_and_unknown_parameters_pass() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, "", "").await;
    let fields = json!({"messages": [{"role": "user", "content": PRODUCT, "name": "ana"}], "seed": 7, "max_tokens": 9});
    let response = post(&server, fields).header("x-atlas-alpha", "1").send().await.unwrap();
    let headers = response.headers().clone();
    assert_eq!(
        ["pair", "path", "alpha", "cost-usd"].map(|name| &headers[format!("x-atlas-{name}")]),
        ["small", "fast", "1", "0.00011"]
    );
    let body: Value = response.json().await.unwrap();
    assert_eq!(
        json!([body["choices"][0]["message"]["content"], body["usage"]["total_tokens"]]),
        json!(["Hello from small.", 110])
    );
    server.router().feedback(grade(headers["x-atlas-id"].to_str().unwrap(), 1.0)).await.unwrap();
    let sent = &upstream.requests()[0];
    assert_eq!(json!([sent["seed"], sent["max_completion_tokens"], sent["messages"][0]["name"]]), json!([7, 9, "ana"]));
}

#[tokio::test]
async fn own_tools_or_a_format_go_to_a_capable_model() {
    let upstream = Upstream::scripted(|_| Act::call("weather", r#"{"city": "Oslo"}"#)).await;
    let (_site, server) = Server::start(&upstream, "native_tools = false\nstructured_output = false", "").await;
    let tools = json!([{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]);
    let body: Value = post(&server, json!({"tools": tools})).send().await.unwrap().json().await.unwrap();
    assert_eq!(
        body["choices"][0]["message"]["tool_calls"][0]["function"],
        json!({"name": "weather", "arguments": r#"{"city": "Oslo"}"#})
    );
    assert_eq!(
        (&body["choices"][0]["finish_reason"], &upstream.requests()[0]["tools"]),
        (&json!("tool_calls"), &tools)
    );
    post(&server, json!({"response_format": {"type": "json_object"}})).send().await.unwrap();
    assert_eq!(upstream.calls("small"), 0);
}

#[tokio::test]
async fn errors_have_the_shape_that_clients_expect() {
    let (site, server) = Server::start(&Upstream::start().await, "upstream_name = 'cut'", "").await;
    site.run(&server.at("tenant set broke --budget 0")).await;
    let cases = [
        (post(&server, json!({"model": "gpt-4"})), 404, "`auto`"),
        (post(&server, json!({"messages": []})), 400, "`messages`"),
        (post(&server, json!({"temperature": "hot"})), 400, "temperature"),
        (post(&server, json!({"n": 2})), 400, "`n`"),
        (post(&server, json!({})).body("{"), 400, "JSON"),
        (post(&server, json!({})).header("x-atlas-alpha", "NaN"), 400, "`alpha`"),
        (post(&server, json!({"stream": true})).header("x-atlas-tenant", "broke"), 429, "budget"),
    ];
    for (request, status, cause) in cases {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status, "{cause}");
        assert_has(response.json::<Value>().await.unwrap()["error"]["message"].as_str().unwrap(), cause);
    }
    let broken = post(&server, json!({"stream": true})).send().await.unwrap().text().await.unwrap();
    assert!(broken.contains(r#"data: {"error""#) && !broken.contains("[DONE]"), "{broken}");
}

#[tokio::test]
async fn an_unsupported_route_lists_the_others_and_cors_is_for_named_origins_alone() {
    let (site, closed) = Server::start(&Upstream::start().await, "", "").await;
    let response = http().post(format!("{}/v1/embeddings", closed.http)).send().await.unwrap();
    assert_has(&response.text().await.unwrap(), "/v1/embeddings is not supported. The routes are POST /v1/chat");

    let open = site.serve_with("--pool pool.toml --http 127.0.0.1:0 --cors-origin https://App.example.com/").await;
    for (server, origin, is_allowed) in [
        (&closed, "https://app.example.com", false),
        (&open, "https://app.example.com", true),
        (&open, "https://other.example.com", false),
    ] {
        let preflight = http().request(reqwest::Method::OPTIONS, format!("{}/v1/messages", server.http));
        let response = preflight.header("origin", origin).header("access-control-request-method", "POST").send().await;
        assert_eq!(response.unwrap().headers().contains_key("access-control-allow-origin"), is_allowed, "{origin}");
    }
    assert_has(&site.fails("serve --http 127.0.0.1:0 --cors-origin *").await, "a scheme and a host");
}

#[tokio::test]
#[ignore = "needs the openai package"]
async fn the_official_client_works() {
    let script = |request: &Value| match last_text(request) {
        "Weather?" => Act::call("weather", r#"{"city": "Oslo"}"#),
        "Break." => Act::named("cut"),
        _ => Act::say("It is Tokyo."),
    };
    let (_site, server) = Server::start(&Upstream::scripted(script).await, "", "").await;
    let mut python = tokio::process::Command::new(installed("TEST_PYTHON"));
    stdout_of(python.arg(repository("tests/openai_client.py")).arg(format!("{}/v1", server.http))).await;
}
