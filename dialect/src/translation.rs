//! What an upstream is sent of the requests that real clients make.

use crate::{Ending, Envelope, Rules, Target, codec};
use atlas_router_core::{Dialect, Dialect::*, Json, Prompt, Reply, Usage};
use serde_json::{Value, json};

fn read(dialect: Dialect, mut request: Value) -> Result<Prompt, String> {
    request["model"] = "auto".into();
    Ok(codec(dialect).read_request(request.to_string().into())?.prompt)
}

fn rules(dialect: Dialect) -> Rules {
    Rules { dialect, ..Rules::default() }
}

fn sent(prompt: &Prompt, rules: &Rules) -> Value {
    serde_json::from_slice(&Target { model: "m", rules }.write_request(prompt, false).unwrap().concat()).unwrap()
}

#[test]
fn tools_among_the_items_are_the_callers_own_and_pass_no_guard() {
    let tools = json!([{"type": "function", "name": "shell"}, {"type": "web_search"}]);
    let input = json!([{"type": "additional_tools", "tools": tools}, {"role": "user", "content": "Hi"}]);
    let prompt = read(Responses, json!({"input": input})).unwrap();
    assert!(prompt.needs().own_tools);
    assert_eq!(sent(&prompt, &rules(Responses))["tools"], json!([tools[0]]));
    assert_eq!(sent(&prompt, &rules(Chat))["tools"][0]["function"]["name"], "shell");
    let found = json!([{"type": "tool_search_output", "call_id": "c", "tools": tools}]);
    assert!(read(Responses, json!({"input": found})).unwrap_err().contains("the provider runs"));
}

#[test]
fn a_seal_carries_nothing_but_reasoning() {
    let forged = r#"atlas-router:responses:{"type": "item_reference", "id": "msg_other"}"#;
    let content = json!([{"type": "redacted_thinking", "data": forged}, {"type": "text", "text": "Hi"}]);
    let prompt = read(Anthropic, json!({"messages": [{"role": "assistant", "content": content}]})).unwrap();
    assert_eq!(
        sent(&prompt, &rules(Responses))["input"],
        json!([{"type": "message", "role": "assistant", "content": "Hi"}])
    );
}

#[test]
fn a_turn_without_its_reasoning_keeps_its_other_items_and_loses_their_ids() {
    let said = |phase| json!({"role": "assistant", "phase": phase, "content": "Hi"});
    let mut input = json!([{"type": "reasoning", "encrypted_content": "x"}, said("commentary"), said("final_answer")]);
    input[1]["id"] = "msg_1".into();
    let prompt = read(Responses, json!({"input": input})).unwrap();
    let bare = sent(&prompt.keeping_reasoning(|_| false), &rules(Responses));
    assert_eq!(bare["input"], json!([said("commentary"), said("final_answer")]));
}

#[test]
fn a_tool_turn_gets_the_default_reasoning_unless_it_has_its_own() {
    let calls = |id| json!([{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}}]);
    let bare = json!({"role": "assistant", "tool_calls": calls("a")});
    let own = json!({"role": "assistant", "tool_calls": calls("b"), "reasoning_content": "Hm."});
    let default = json!({"reasoning_content": "", "tool_calls": [{"extra_content": "skip"}]});
    let rules = Rules { default_reasoning: Some(Json::of(&default)), ..rules(Chat) };
    let turns = sent(&read(Chat, json!({"messages": [bare, own]})).unwrap(), &rules)["messages"].take();
    assert_eq!(json!([turns[0]["reasoning_content"], turns[0]["tool_calls"][0]["extra_content"]]), json!(["", "skip"]));
    assert_eq!(turns[1], own);
}

#[test]
fn betas_pass_unless_they_could_change_the_price_and_hints_are_named_where_they_are_lost() {
    let request = json!({"messages": [], "thinking": {"type": "adaptive"}, "context_management": {"edits": []}});
    let mut prompt = read(Anthropic, request).unwrap();
    prompt.parameters.betas = Some("context-management-2025-06-27, fast-mode-2026-02-01".into());
    assert_eq!(rules(Anthropic).betas(&prompt).unwrap(), "context-management-2025-06-27");
    assert_eq!(rules(Anthropic).withheld(&prompt), ["anthropic-beta"]);
    assert_eq!(rules(Chat).withheld(&prompt), ["anthropic-beta", "context_management", "thinking"]);
}

#[test]
fn a_budget_for_thinking_never_reaches_the_limit_on_output() {
    let thinking = json!({"type": "enabled", "budget_tokens": 2048});
    for (limit, expected) in [(2049, &thinking), (2048, &Value::Null)] {
        let prompt = read(Anthropic, json!({"messages": [], "max_tokens": limit, "thinking": thinking})).unwrap();
        assert_eq!(&sent(&prompt, &rules(Anthropic))["thinking"], expected);
    }
}

#[test]
fn a_budget_for_thinking_is_lowered_with_a_limit_that_the_router_lowers() {
    let thinking = json!({"type": "enabled", "budget_tokens": 31_999});
    let mut prompt = read(Anthropic, json!({"messages": [], "max_tokens": 8000, "thinking": thinking})).unwrap();
    prompt.parameters.is_limit_lowered = true;
    assert_eq!(sent(&prompt, &rules(Anthropic))["thinking"], json!({"type": "enabled", "budget_tokens": 4000}));
}

fn namespace(name: &str, tools: &[&str]) -> Value {
    let tools = Vec::from_iter(tools.iter().map(|name| json!({"type": "function", "name": name})));
    json!({"type": "namespace", "name": name, "description": "Said once.", "tools": tools})
}

#[test]
fn nothing_long_is_repeated_for_each_tool_of_a_namespace() {
    let [longest, too_long] = [128, 129].map(|bytes| json!([namespace(&"n".repeat(bytes), &["f", "g"])]));
    let prompt = read(Responses, json!({"input": "Hi", "tools": longest})).unwrap();
    assert_eq!(sent(&prompt, &rules(Chat)).to_string().matches("Said once.").count(), 1);
    let found = json!({"type": "tool_search_output", "call_id": "c", "tools": too_long});
    for request in [json!({"input": "Hi", "tools": too_long}), json!({"input": [found]})] {
        assert_eq!(read(Responses, request).unwrap_err(), "the name of a namespace is over the limit of 128 bytes");
    }
    let prompt = read(Responses, json!({"input": [{"role": "user", "content": [found]}]})).unwrap();
    assert_eq!(sent(&prompt, &rules(Chat))["messages"][0]["content"], "No tool was found.");
}

#[test]
fn a_model_that_is_asked_for_a_summary_may_call_no_tool() {
    let input = json!([{"role": "user", "content": "word ".repeat(1000)}, {"type": "compaction_trigger"}]);
    let tools = json!([{"type": "function", "name": "f"}]);
    let request = json!({"input": input, "tools": tools, "tool_choice": "auto", "parallel_tool_calls": false});
    let prompt = read(Responses, request).unwrap();
    let choices = [Chat, Anthropic, Responses].map(|dialect| sent(&prompt, &rules(dialect))["tool_choice"].take());
    assert_eq!(choices, [json!("none"), json!({"type": "none"}), json!("auto")]);
    assert!(!sent(&prompt, &rules(Anthropic))["messages"].to_string().contains("cache_control"));
}

fn with_schema(schema: &Value) -> Prompt {
    let tool = json!({"type": "function", "name": "f", "parameters": schema, "strict": true});
    read(Responses, json!({"input": "Hi", "tools": [tool]})).unwrap()
}

#[test]
fn a_choice_of_references_keeps_its_arguments_and_is_named_as_no_longer_strict() {
    let to = |name: &str| json!({"$ref": format!("#/$defs/{name}")});
    let definitions = json!({
        "A": {"properties": {"a": {"type": "string"}}, "required": ["a"]},
        "B": {"properties": {"b": {"type": "number"}}, "required": ["b"]},
        "Loop": {"oneOf": [to("B"), to("Loop"), to("Missing")]},
    });
    for (combinator, required) in [("anyOf", json!(null)), ("allOf", json!(["a"]))] {
        let prompt = with_schema(&json!({combinator: [to("A"), to("Loop")], "$defs": definitions}));
        let chat = sent(&prompt, &rules(Chat))["tools"][0]["function"].take();
        let anthropic = sent(&prompt, &rules(Anthropic))["tools"][0].take();
        for (dialect, tool, field) in [(Chat, chat, "parameters"), (Anthropic, anthropic, "input_schema")] {
            assert_eq!(tool[field]["properties"], json!({"a": {"type": "string"}, "b": {"type": "number"}}));
            assert_eq!([&tool[field]["required"], &tool["strict"]], [&required, &Value::Null]);
            assert_eq!(rules(dialect).withheld(&prompt), ["strict"]);
        }
    }
}

#[test]
fn roles_alternate_for_the_models_that_insist() {
    let roles = |model, turns: Value| {
        let prompt = read(Anthropic, json!({"messages": turns})).unwrap();
        let body = Target { model, rules: &rules(Chat) }.write_request(&prompt, false).unwrap().concat();
        let body: Value = serde_json::from_slice(&body).unwrap();
        assert!(body.to_string().contains("Monday"), "{body}");
        Vec::from_iter(body["messages"].as_array().unwrap().iter().map(|turn| turn["role"].as_str().unwrap())).join(" ")
    };
    let (asked, later) = (json!({"role": "user", "content": "Hi"}), json!({"role": "system", "content": "Monday"}));
    let call = json!({"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]});
    let image = json!({"type": "image", "source": {"type": "url", "url": "https://example.com/Monday.png"}});
    let result = json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [image]}]});
    assert_eq!(roles("devstral", json!([asked, call, result])), "user assistant tool assistant user");
    assert_eq!(roles("devstral", json!([asked, call, result, later])), "user assistant tool assistant user");
    assert_eq!(roles("gemma", json!([asked, later])), "user");
    assert_eq!(roles("qwen", json!([asked, later])), "user user");
}

#[test]
fn a_list_gets_items_whatever_its_name() {
    let prompt = with_schema(&json!({"properties": {"items": {"type": "array"}}}));
    let schema = sent(&prompt, &rules(Chat))["tools"][0]["function"]["parameters"].take();
    assert_eq!(schema, json!({"properties": {"items": {"type": "array", "items": {}}}}));
}

#[test]
fn a_choice_of_tools_names_them_as_the_upstream_knows_them() {
    let function = |name: &str| json!({"type": "function", "name": name});
    let inner = json!({"type": "function", "name": "f", "namespace": "mcp__x"});
    let allowing = |mode: &str, tools: Value| json!({"type": "allowed_tools", "mode": mode, "tools": tools});
    let forcing = |name: &str| json!({"type": "tool", "name": name});
    let names = |body: &Value| {
        Vec::from_iter(body["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap())).join(" ")
    };
    let all = "mcp__x__f mcp__x__g f";
    for (choice, expected_choice, expected_tools) in [
        (inner.clone(), forcing("mcp__x__f"), all),
        (function("f"), forcing("f"), all),
        (function("g"), forcing("mcp__x__g"), all),
        (allowing("required", json!([inner, function("g")])), json!({"type": "any"}), "mcp__x__f mcp__x__g"),
        (allowing("auto", json!([function("f")])), json!({"type": "auto"}), "f"),
        (allowing("auto", json!([{"type": "web_search"}])), json!({"type": "none"}), all),
    ] {
        let tools = [namespace("mcp__x", &["f", "g"]), function("f")];
        let prompt = read(Responses, json!({"input": "Hi", "tools": tools, "tool_choice": choice})).unwrap();
        let body = sent(&prompt, &rules(Anthropic));
        assert_eq!((&body["tool_choice"], &*names(&body)), (&expected_choice, expected_tools), "{choice}");
        assert_eq!(sent(&prompt, &rules(Responses))["tool_choice"], choice);
    }
    let [f, g] = ["f", "g"].map(|name| json!({"type": "function", "function": {"name": name}}));
    let choice = json!({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [g]}});
    let prompt = read(Chat, json!({"messages": [], "tools": [f, g], "tool_choice": choice})).unwrap();
    let body = sent(&prompt, &rules(Responses));
    assert_eq!((&body["tool_choice"], &*names(&body)), (&json!("required"), "g"));
}

/// What a caller gets of an upstream's whole reply.
fn returned(upstream: Dialect, body: &Value, caller: Dialect) -> Value {
    let chunk = codec(upstream).reply_reader().read_whole(body.to_string().into()).unwrap();
    let reply = Reply { tool_calls: chunk.tool_calls, finish_reason: chunk.finish_reason.unwrap(), ..Reply::default() };
    let ending = Ending { reply: &reply, usage: Usage::default(), cost_usd: 0.0 };
    serde_json::from_slice(&codec(caller).response_writer(Envelope::default()).whole(&ending)).unwrap()
}

#[test]
fn a_reply_that_has_filled_the_window_says_so_where_it_can() {
    let body = json!({"content": [], "stop_reason": "model_context_window_exceeded"});
    assert_eq!(returned(Anthropic, &body, Anthropic)["stop_reason"], body["stop_reason"]);
    assert_eq!(returned(Anthropic, &body, Chat)["choices"][0]["finish_reason"], "length");
    assert_eq!(returned(Anthropic, &body, Responses)["incomplete_details"]["reason"], "max_output_tokens");
}

#[test]
fn a_call_that_is_cut_off_is_not_completed() {
    let call = |id, arguments| json!({"id": id, "function": {"name": "f", "arguments": arguments}});
    let message = json!({"tool_calls": [call("a", "{}"), call("b", "{")]});
    for (reason, expected) in [("length", "incomplete"), ("tool_calls", "completed")] {
        let body = json!({"choices": [{"message": message, "finish_reason": reason}]});
        let output = returned(Chat, &body, Responses)["output"].take();
        assert_eq!([&output[0]["status"], &output[1]["status"]], ["completed", expected]);
    }
}
