//! Reasoning reaches the caller, and goes back only to the model that wrote it.

use crate::{harness::*, openai::post};

const THOUGHT: &str = "The user wants the weather.";

fn thinking(mut message: Value) -> Act {
    message["reasoning_content"] = THOUGHT.into();
    Act::Send { message, usage: json!({"prompt_tokens": 100, "completion_tokens": 10}) }
}

#[tokio::test]
async fn reasoning_goes_back_to_its_model_and_not_to_the_one_that_takes_over() {
    let upstream = Upstream::scripted(|request| {
        let call = json!({"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}});
        match (request["model"] == "small", last_text(request)) {
            (true, "Sunny.") => Act::named("500"),
            (true, _) => thinking(json!({"tool_calls": [call]})),
            (false, _) => Act::say("It is sunny."),
        }
    });
    let upstream = upstream.await;
    let (_site, server) = Server::start(&upstream, "", "").await;
    let tools = json!([{"type": "function", "function": {"name": "weather"}}]);
    let first: Value = post(&server, json!({"tools": tools})).send().await.unwrap().json().await.unwrap();
    let turn = &first["choices"][0]["message"];
    let result = json!({"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": "Sunny."});
    let messages = json!([{"role": "user", "content": CAPITAL}, turn, result]);
    assert_eq!(post(&server, json!({"tools": tools, "messages": messages})).send().await.unwrap().status(), 200);
    let sent = |request: &Value| json!([request["model"], request["messages"][1]["reasoning_content"]]);
    let later: Vec<_> = upstream.requests()[1..].iter().map(sent).collect();
    assert_eq!(later, [json!(["small", THOUGHT]), json!(["large", null])]);
}

#[tokio::test]
async fn a_grpc_stream_has_reasoning_only_if_it_asks() {
    let upstream = Upstream::scripted(|_| thinking(json!({"content": "Sunny."}))).await;
    let (_site, server) = Server::start(&upstream, "", "").await;
    let (pieces, response) = server.stream(query(CAPITAL)).await;
    assert_eq!((pieces.concat().as_str(), response.unwrap().reasoning.as_str()), ("Sunny.", THOUGHT));
    let asking = v1::RouteRequest { stream_reasoning: true, ..query(CAPITAL) };
    let mut events = server.router().route_stream(asking).await.unwrap().into_inner();
    assert_eq!(events.message().await.unwrap().unwrap().reasoning, THOUGHT);
}

#[tokio::test]
async fn an_endpoint_that_cannot_verify_reasoning_is_asked_again_without_it() {
    let upstream = Upstream::scripted(|request| match request["messages"][1].get("reasoning_content") {
        Some(_) => Act::Refuse { status: 400, error: json!({"code": "invalid_encrypted_content"}), retry_after: None },
        None => Act::say("It is sunny."),
    });
    let upstream = upstream.await;
    let (_site, server) = Server::start(&upstream, "", "").await;
    let call = json!({"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}});
    let messages = json!([
        {"role": "user", "content": CAPITAL},
        {"role": "assistant", "tool_calls": [call], "reasoning_content": THOUGHT},
        {"role": "tool", "tool_call_id": "c", "content": "Sunny."},
    ]);
    let response = post(&server, json!({"model": "small", "messages": messages})).send().await.unwrap();
    assert_eq!((response.status().as_u16(), upstream.calls("small")), (200, 2));
}
