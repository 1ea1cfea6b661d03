//! Chat Completions as OpenAI checks it. A shown thought is DeepSeek's `reasoning_content`, and a sealed one is
//! OpenRouter's `reasoning_details`. A model whose name has "templated" takes instructions only in one first system turn.

use super::{
    Dialect, Wire,
    model::{CITED, Call, Ending, REFUSAL, Reading, Reply, Said, THOUGHT, UNCITED, url_citation},
    pieces,
    rules::*,
};
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

const PARAMETERS: &str = "frequency_penalty logit_bias max_completion_tokens metadata n parallel_tool_calls prediction \
    presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort response_format \
    safety_identifier seed service_tier stop store stream stream_options temperature tool_choice tools top_p user \
    verbosity";
/// OpenAI's package leaves `annotations` and `parsed` in a reply that is sent back, and OpenAI lets them pass.
const ASSISTANT_FIELDS: &str =
    "content name refusal tool_calls reasoning_content reasoning_details audio function_call annotations parsed";

pub struct Chat;

impl Wire for Chat {
    fn read(&self, _: &HeaderMap, request: &Value) -> Checked<Reading> {
        fields(request, "model messages", PARAMETERS)?;
        require(request["stream"] == true || request["stream_options"].is_null(), "`stream_options` needs `stream`")?;
        fields_if_given(&request["stream_options"], "", "include_usage include_obfuscation")?;
        effort(&request["reasoning_effort"])?;
        let mut reading = Reading::new(Dialect::Chat, string(&request["model"])?);
        reading.tools = read_tools(request)?;
        reading.schema = read_format(&request["response_format"])?;
        let is_templated = string(&request["model"])?.contains("templated");
        for (at, message) in list(&request["messages"])?.iter().enumerate() {
            let is_misplaced = message["role"] == "developer" || (message["role"] == "system" && at > 0);
            require(!(is_templated && is_misplaced), "System message must be at the beginning.")?;
            match string(&message["role"])? {
                "assistant" => read_assistant(message, &mut reading)?,
                "tool" => {
                    fields(message, "role content tool_call_id", "")?;
                    reading.returned(string(&message["tool_call_id"])?, read_content(message)?)?;
                }
                role => {
                    one_of(&message["role"], "system developer user")?;
                    fields(message, "role content", "name")?;
                    reading.said(&role.replace("developer", "system"), &read_content(message)?)?;
                }
            }
        }
        Ok(reading)
    }

    fn whole(&self, reply: &Reply) -> Value {
        let choice = json!({"index": 0, "message": message(reply), "finish_reason": finish_reason(reply)});
        envelope(reply, "chat.completion", json!([choice]), usage())
    }

    fn events(&self, reply: &Reply, request: &Value) -> Vec<Value> {
        let message = message(reply);
        let mut deltas = vec![json!({"role": "assistant", "content": "", "refusal": null})];
        for name in ["reasoning_content", "reasoning_details", "content", "refusal", "annotations"] {
            match &message[name] {
                Value::String(text) => deltas.extend(pieces(text).map(|piece| json!({name: piece}))),
                Value::Array(items) => deltas.push(json!({name: items})),
                _ => {}
            }
        }
        for (index, call) in list(&message["tool_calls"]).unwrap().iter().enumerate() {
            let function = json!({"name": call["function"]["name"], "arguments": ""});
            let opening = json!({"index": index, "id": call["id"], "type": "function", "function": function});
            deltas.push(json!({"tool_calls": [opening]}));
            for piece in pieces(call["function"]["arguments"].as_str().unwrap()) {
                deltas.push(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}));
            }
        }
        let chunk = |choices, usage| envelope(reply, "chat.completion.chunk", choices, usage);
        let choice = |delta, finish| chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish}]), Value::Null);
        let mut events: Vec<_> = deltas.into_iter().map(|delta| choice(delta, None)).collect();
        events.push(choice(json!({}), Some(finish_reason(reply))));
        if request["stream_options"]["include_usage"] == true {
            events.push(chunk(json!([]), usage()));
        }
        events
    }

    fn error(&self, status: StatusCode, message: &str) -> Value {
        let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": message, "type": kind, "param": null, "code": null}})
    }
}

fn read_tools(request: &Value) -> Checked<Vec<String>> {
    let (tools, choice) = (list(&request["tools"])?, &request["tool_choice"]);
    let needs_tools = ["tools", "tool_choice", "parallel_tool_calls"].iter().any(|name| !request[name].is_null());
    require(!tools.is_empty() || !needs_tools, "`tools` must not be empty")?;
    if choice.is_object() {
        fields(choice, "type function", "")?;
        fields(&choice["function"], "name", "")?;
    } else {
        one_of(choice, "none auto required")?;
    }
    let mut names = Vec::new();
    for tool in tools {
        let function = &tool["function"];
        fields(tool, "type function", "")?;
        one_of(&tool["type"], "function")?;
        fields(function, "name", "description parameters strict")?;
        if !function["parameters"].is_null() {
            schema(&function["parameters"], function["strict"] == true)?;
        }
        names.push(name(&function["name"])?.into());
    }
    Ok(names)
}

fn read_format(format: &Value) -> Checked<Option<Value>> {
    if format["type"] != "json_schema" {
        fields_if_given(format, "type", "")?;
        return one_of(&format["type"], "text json_object").map(|()| None);
    }
    let named = &format["json_schema"];
    fields(format, "type json_schema", "")?;
    fields(named, "name schema", "description strict")?;
    name(&named["name"])?;
    schema(&named["schema"], named["strict"] == true)?;
    Ok(Some(named["schema"].clone()))
}

fn read_content(message: &Value) -> Checked<String> {
    if let Some(text) = message["content"].as_str() {
        return Ok(text.into());
    }
    let mut texts = Vec::new();
    for part in list(&message["content"])? {
        let kind = string(&part["type"])?;
        fields(part, &format!("type {kind}"), "prompt_cache_breakpoint")?;
        texts.push(match (kind, string(&message["role"])?) {
            ("text", _) | ("refusal", "assistant") => string(&part[kind])?,
            ("image_url", "user") => {
                fields(&part[kind], "url", "detail")?;
                string(&part[kind]["url"])?
            }
            (_, role) => return Err(format!("`{kind}` is no part of a turn by `{role}`")),
        });
    }
    require(!texts.is_empty(), "`content` must not be empty")?;
    Ok(texts.concat())
}

fn read_assistant(message: &Value, reading: &mut Reading) -> Checked {
    fields(message, "role", ASSISTANT_FIELDS)?;
    reading.require_results()?;
    let (shown, sealed) = (&message["reasoning_content"], &message["reasoning_details"]);
    require(shown.is_null() || shown == THOUGHT, "`reasoning_content` was altered")?;
    require(sealed.is_null() || *sealed == details(&reading.author.seal("")), "`reasoning_details` was altered")?;
    let calls = list(&message["tool_calls"])?;
    require(message["tool_calls"].is_null() || !calls.is_empty(), "`tool_calls` must not be empty")?;
    let text = match &message["content"] {
        Value::Null if calls.is_empty() => string(&message["refusal"]).or(Err("`content` is required"))?.into(),
        Value::Null => String::new(),
        _ => read_content(message)? + message["refusal"].as_str().unwrap_or_default(),
    };
    if !text.is_empty() {
        reading.said("assistant", &text)?;
    }
    for call in calls {
        let function = &call["function"];
        fields(call, "id type function", "index")?;
        fields(function, "name arguments", "parsed_arguments")?;
        let id = string(&call["id"])?;
        require(id.len() <= 40, "a call's id has at most 40 characters")?;
        let arguments = serde_json::from_str(string(&function["arguments"])?).unwrap_or_default();
        let call = Call { id: id.into(), name: name(&function["name"])?.into(), arguments };
        reading.called(call, !shown.is_null() || !sealed.is_null())?;
    }
    Ok(())
}

fn details(seal: &str) -> Value {
    json!([{"type": "reasoning.encrypted", "data": seal, "format": "google-gemini-v1", "index": 0}])
}

fn message(reply: &Reply) -> Value {
    let mut message = json!({"role": "assistant", "content": null, "refusal": null});
    match reply.thought {
        "" => message["reasoning_details"] = details(&reply.seal()),
        thought => message["reasoning_content"] = thought.into(),
    }
    match &reply.said {
        Said::Text(text) => message["content"] = json!(text),
        Said::Refusal => message["refusal"] = REFUSAL.into(),
        Said::Cited => {
            message["content"] = [UNCITED, CITED].concat().into();
            message["annotations"] = json!([{"type": "url_citation", "url_citation": url_citation()}]);
        }
        Said::Calls(calls) => {
            let write = |call: &Call| {
                let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
                json!({"id": call.id, "type": "function", "function": function})
            };
            message["tool_calls"] = calls.iter().map(write).collect();
        }
    }
    message
}

fn finish_reason(reply: &Reply) -> &'static str {
    match reply.said {
        Said::Calls(_) => "tool_calls",
        _ if reply.ending == Ending::OutOfTokens => "length",
        _ => "stop",
    }
}

fn usage() -> Value {
    json!({
        "prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 20},
        "completion_tokens": 25, "completion_tokens_details": {"reasoning_tokens": 15}, "total_tokens": 125,
    })
}

fn envelope(reply: &Reply, object: &str, choices: Value, usage: Value) -> Value {
    json!({
        "id": reply.id("chatcmpl"), "object": object, "created": 1, "model": reply.author.model,
        "choices": choices, "usage": usage,
    })
}
