//! A tool loop over gRPC, against each dialect as an upstream.

use super::serve_auto;
use crate::harness::{provider::*, *};
use v1::content_part::Part;

type Change = fn(&mut v1::RouteRequest);

fn turn(role: &str, text: &str) -> v1::Message {
    let content = vec![v1::ContentPart { part: Some(Part::Text(text.into())) }];
    v1::Message { role: role.into(), content, ..Default::default() }
}

fn asking_the_weather() -> v1::RouteRequest {
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    let tool =
        v1::Tool { name: "weather".into(), description: "Of a city.".into(), parameters_json: schema.to_string() };
    v1::RouteRequest { messages: vec![turn("user", "Oslo, then Tromsø?")], tools: vec![tool], ..Default::default() }
}

#[tokio::test]
async fn a_loop_keeps_its_model_and_its_reasoning() {
    for dialect in Dialect::ALL {
        let (provider, mut site) = (Provider::start().await, Site::empty());
        let server = serve_auto(&mut site, dialect, &provider.origin).await;
        let mut request = v1::RouteRequest { alpha: Some(0.0), ..asking_the_weather() };
        let mut response = server.route(request.clone()).await.unwrap();
        let first_pair = response.pair.clone();
        for city in ["Oslo", "Tromsø"] {
            assert_eq!(response.finish_reason, "tool_calls");
            let calling = response.message.unwrap();
            assert_has(&calling.tool_calls[0].arguments_json, city);
            let result = v1::Message { tool_call_id: calling.tool_calls[0].id.clone(), ..turn("tool", "mild") };
            request.messages.extend([calling, result]);
            request.alpha = Some(1.0);
            response = server.stream(request.clone()).await.1.unwrap();
            assert_eq!(response.pair, first_pair);
        }
        assert!(response.message.is_none() && response.answer.matches("mild").count() == 2, "{response:?}");
        assert_eq!(provider.refusals(), [""; 0], "{dialect:?}");
        let spend = site.json(&server.at("spend --by tenant")).await.to_string();
        assert!(spend.contains(r#""requests":3"#) && spend.contains(r#""tasks":1"#), "{spend}");
    }
}

#[tokio::test]
async fn a_loop_that_is_malformed_is_refused_by_its_field() {
    let (_site, server) = Server::start(&Upstream::start().await, "", "").await;
    let changes: [(Change, &str); 5] = [
        (|request| request.tools[0].parameters_json = "[".into(), "`parameters_json` of weather"),
        (|request| request.tool_choice = "other".into(), "`tool_choice`"),
        (|request| request.messages.push(turn("tool", "mild")), "`tool_call_id`"),
        (|request| request.messages[0].tool_calls.push(Default::default()), "`tool_calls`"),
        (|request| request.tools = vec![Default::default(); 100_000], "too many"),
    ];
    for (change, cause) in changes {
        let mut request = asking_the_weather();
        change(&mut request);
        assert_refused(server.route(request).await, Code::InvalidArgument, cause);
    }
}
