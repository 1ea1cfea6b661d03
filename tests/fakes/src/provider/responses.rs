//! OpenAI's Responses, for an account that stores nothing.

use super::{
    Dialect, Wire,
    chat::Chat,
    model::{CITED, Call, Ending, REFUSAL, Reading, Reply, Said, UNCITED, url_citation},
    pieces,
    rules::*,
    with,
};
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

const PARAMETERS: &str = "client_metadata include instructions max_output_tokens max_tool_calls metadata parallel_tool_calls \
    prompt_cache_key prompt_cache_options prompt_cache_retention reasoning safety_identifier service_tier store stream \
    stream_options temperature text tool_choice tools top_p truncation user";

pub struct Responses;

impl Wire for Responses {
    fn read(&self, _: &HeaderMap, request: &Value) -> Checked<Reading> {
        fields(request, "model input", PARAMETERS)?;
        fields_if_given(&request["stream_options"], "", "include_obfuscation")?;
        fields_if_given(&request["reasoning"], "", "effort summary context mode")?;
        fields_if_given(&request["text"], "", "format verbosity")?;
        effort(&request["reasoning"]["effort"])?;
        let is_thinking = request["reasoning"]["effort"].as_str().is_some_and(|effort| effort != "none");
        if is_thinking {
            fields_absent(request, "temperature top_p")?;
        }
        let is_enough = request["max_output_tokens"].as_u64().is_none_or(|most| most >= 16);
        require(is_enough, "`max_output_tokens` must be at least 16")?;
        let mut reading = Reading::new(Dialect::Responses, string(&request["model"])?);
        match &request["tool_choice"] {
            choice @ Value::Object(_) => fields(choice, "type name", "")?,
            choice => one_of(choice, "none auto required")?,
        }
        read_tools(&request["tools"], &mut reading)?;
        reading.schema = read_format(&request["text"]["format"])?;
        if !request["instructions"].is_null() {
            reading.said("system", string(&request["instructions"])?)?;
        }
        match &request["input"] {
            Value::String(text) => reading.said("user", text)?,
            items => read_items(list(items)?, &mut reading)?,
        }
        Ok(reading)
    }

    fn whole(&self, reply: &Reply) -> Value {
        let is_cut = reply.ending == Ending::OutOfTokens;
        json!({
            "id": reply.id("resp"), "object": "response", "created_at": 1, "model": reply.author.model,
            "status": if is_cut { "incomplete" } else { "completed" }, "error": null,
            "incomplete_details": is_cut.then(|| json!({"reason": "max_output_tokens"})),
            "output": output(reply), "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
            "usage": {
                "input_tokens": 100, "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 20},
                "output_tokens": 25, "output_tokens_details": {"reasoning_tokens": 15}, "total_tokens": 125,
            },
        })
    }

    fn events(&self, reply: &Reply, _: &Value) -> Vec<Value> {
        let whole = self.whole(reply);
        let begun =
            with(&whole, json!({"status": "in_progress", "incomplete_details": null, "output": [], "usage": null}));
        let mut events =
            vec![event("created", json!({"response": begun})), event("in_progress", json!({"response": begun}))];
        for (index, item) in output(reply).iter().enumerate() {
            events.extend(item_events(item).iter().map(|event| with(event, json!({"output_index": index}))));
        }
        events.push(event(whole["status"].as_str().unwrap(), json!({"response": whole})));
        events.iter().enumerate().map(|(number, event)| with(event, json!({"sequence_number": number}))).collect()
    }

    fn error(&self, status: StatusCode, message: &str) -> Value {
        Chat.error(status, message)
    }

    fn error_event(&self, message: &str) -> Value {
        let response = json!({"status": "failed", "error": {"code": "server_error", "message": message}, "output": []});
        event("failed", json!({"response": response}))
    }
}

fn read_tools(tools: &Value, reading: &mut Reading) -> Checked {
    for tool in list(tools)? {
        match string(&tool["type"])? {
            "namespace" => {
                fields(tool, "type name description tools", "")?;
                read_tools(&tool["tools"], reading)?;
                continue;
            }
            "custom" => {
                fields(tool, "type name", "description format")?;
                reading.text_tools.push(name(&tool["name"])?.into());
            }
            _ => {
                fields(tool, "type name", "description parameters strict")?;
                one_of(&tool["type"], "function")?;
            }
        }
        if !tool["parameters"].is_null() {
            schema(&tool["parameters"], tool["strict"] == true)?;
        }
        reading.tools.push(name(&tool["name"])?.into());
    }
    Ok(())
}

fn read_format(format: &Value) -> Checked<Option<Value>> {
    if format["type"] != "json_schema" {
        fields_if_given(format, "type", "")?;
        return one_of(&format["type"], "text json_object").map(|()| None);
    }
    fields(format, "type name schema", "description strict")?;
    name(&format["name"])?;
    schema(&format["schema"], format["strict"] == true)?;
    Ok(Some(format["schema"].clone()))
}

fn read_items(items: &[Value], reading: &mut Reading) -> Checked {
    let mut has_thought = false;
    for (at, item) in items.iter().enumerate() {
        let prefix = match item["type"].as_str().unwrap_or("message") {
            "message" => {
                fields(item, "role content", "type id status phase")?;
                one_of(&item["role"], "system developer user assistant")?;
                let role = string(&item["role"])?.replace("developer", "system");
                reading.said(&role, &read_content(&item["content"], role == "assistant")?)?;
                has_thought &= role == "assistant";
                "msg"
            }
            "reasoning" => {
                read_reasoning(item, reading)?;
                let next = items.get(at + 1).unwrap_or(&Value::Null);
                let is_followed = next["call_id"].is_string() || next["role"] == "assistant";
                require(is_followed, "reasoning came without the item that must follow it")?;
                has_thought = true;
                "rs"
            }
            "function_call" => {
                fields(item, "type call_id name arguments", "id status caller namespace")?;
                let arguments = serde_json::from_str(string(&item["arguments"])?).unwrap_or_default();
                let call = Call { id: name(&item["call_id"])?.into(), name: name(&item["name"])?.into(), arguments };
                reading.called(call, has_thought)?;
                "fc"
            }
            "custom_tool_call" => {
                fields(item, "type call_id name input", "id status namespace")?;
                let arguments = json!({"input": item["input"]});
                let call = Call { id: name(&item["call_id"])?.into(), name: name(&item["name"])?.into(), arguments };
                reading.called(call, has_thought)?;
                "ctc"
            }
            kind @ ("function_call_output" | "custom_tool_call_output") => {
                fields(item, "type call_id output", "id status caller name namespace")?;
                reading.returned(string(&item["call_id"])?, read_content(&item["output"], false)?)?;
                has_thought = false;
                if kind == "function_call_output" { "fc" } else { "ctco" }
            }
            kind => return Err(format!("`{kind}` is no kind of item")),
        };
        if !item["id"].is_null() {
            let id = name(&item["id"])?;
            require(id.starts_with(prefix), &format!("the id {id} must begin with {prefix}"))?;
            require(has_thought || !reading.author.has_made(id), "an item came back without its reasoning")?;
        }
    }
    Ok(())
}

fn read_reasoning(item: &Value, reading: &Reading) -> Checked {
    // opencode takes the id off every item.
    fields(item, "type summary encrypted_content", "id content status")?;
    require(
        item["id"].as_str().is_none_or(|id| reading.author.has_made(id)),
        "the reasoning's id is not of the provider's making",
    )?;
    require(list(&item["content"])?.is_empty(), "the `content` of reasoning must be empty")?;
    for part in list(&item["summary"])? {
        fields(part, "type text", "")?;
        one_of(&part["type"], "summary_text")?;
    }
    require(item["encrypted_content"] == reading.author.seal(reading.thought()), "`encrypted_content` was altered")
}

fn read_content(content: &Value, is_output: bool) -> Checked<String> {
    if let Some(text) = content.as_str() {
        return Ok(text.into());
    }
    let mut text = String::new();
    for part in list(content)? {
        let (field, optional) = match (string(&part["type"])?, is_output) {
            ("input_text", false) => ("text", "prompt_cache_breakpoint"),
            ("input_image", false) => ("image_url", "detail prompt_cache_breakpoint"),
            ("output_text", true) => ("text", "annotations logprobs"),
            ("refusal", true) => ("refusal", ""),
            (kind, _) => return Err(format!("`{kind}` is no part of this item")),
        };
        fields(part, &format!("type {field}"), optional)?;
        for annotation in list(&part["annotations"])? {
            fields(annotation, "type url title start_index end_index", "")?;
        }
        text += string(&part[field])?;
    }
    Ok(text)
}

fn output(reply: &Reply) -> Vec<Value> {
    let summary =
        Vec::from_iter((!reply.thought.is_empty()).then(|| json!({"type": "summary_text", "text": reply.thought})));
    let mut items =
        vec![json!({"type": "reasoning", "id": reply.id("rs"), "summary": summary, "encrypted_content": reply.seal()})];
    let message = |part: Value| json!({"type": "message", "id": reply.id("msg"), "role": "assistant", "status": "completed", "content": [part]});
    let text = |text: &str, annotations: Value| json!({"type": "output_text", "text": text, "annotations": annotations, "logprobs": []});
    match &reply.said {
        Said::Text(said) => items.push(message(text(said, json!([])))),
        Said::Refusal => items.push(message(json!({"type": "refusal", "refusal": REFUSAL}))),
        Said::Cited => {
            let annotation = with(&url_citation(), json!({"type": "url_citation"}));
            items.push(message(text(&[UNCITED, CITED].concat(), json!([annotation]))));
        }
        Said::Calls(calls) => items.extend(calls.iter().enumerate().map(|(at, call)| {
            if reply.text_tools.contains(&call.name) {
                return json!({
                    "type": "custom_tool_call", "id": reply.author.id("ctc", reply.number + at), "status": "completed",
                    "call_id": call.id, "name": call.name, "input": call.arguments["input"],
                });
            }
            json!({
                "type": "function_call", "id": reply.author.id("fc", reply.number + at), "status": "completed",
                "call_id": call.id, "name": call.name, "arguments": call.arguments.to_string(),
            })
        })),
    }
    items
}

fn item_events(item: &Value) -> Vec<Value> {
    let (blank, inner) = match item["type"].as_str().unwrap() {
        // OpenAI warns that the seal is whole only once the item is done.
        "reasoning" => (json!({"summary": [], "encrypted_content": "E+"}), part_events(&item["summary"][0])),
        "message" => (json!({"content": [], "status": "in_progress"}), part_events(&item["content"][0])),
        "custom_tool_call" => {
            (json!({"input": "", "status": "in_progress"}), text_events("custom_tool_call_input", item, "input"))
        }
        _ => (
            json!({"arguments": "", "status": "in_progress"}),
            text_events("function_call_arguments", item, "arguments"),
        ),
    };
    let mut events = vec![event("output_item.added", json!({"item": with(item, blank)}))];
    events.extend(inner.iter().map(|event| with(event, json!({"item_id": item["id"]}))));
    events.push(event("output_item.done", json!({"item": item})));
    events
}

fn part_events(part: &Value) -> Vec<Value> {
    let (holder, kind, field, place) = match part["type"].as_str() {
        Some("summary_text") => {
            ("reasoning_summary_part", "reasoning_summary_text", "text", json!({"summary_index": 0}))
        }
        Some("output_text") => ("content_part", "output_text", "text", json!({"content_index": 0, "logprobs": []})),
        Some(_) => ("content_part", "refusal", "refusal", json!({"content_index": 0})),
        None => return Vec::new(),
    };
    let mut blank = with(part, json!({field: ""}));
    let mut events = text_events(kind, part, field);
    if let Some(annotation) = part["annotations"].get(0) {
        blank["annotations"] = json!([]);
        let added = event("output_text.annotation.added", json!({"annotation_index": 0, "annotation": annotation}));
        events.insert(events.len() - 1, added);
    }
    events.insert(0, event(&format!("{holder}.added"), json!({"part": blank})));
    events.push(event(&format!("{holder}.done"), json!({"part": part})));
    events.iter().map(|event| with(event, place.clone())).collect()
}

fn text_events(kind: &str, holder: &Value, field: &str) -> Vec<Value> {
    let text = holder[field].as_str().unwrap();
    let deltas = pieces(text).map(|piece| event(&format!("{kind}.delta"), json!({"delta": piece})));
    deltas.chain([event(&format!("{kind}.done"), json!({field: text}))]).collect()
}

fn event(kind: &str, fields: Value) -> Value {
    with(&json!({"type": format!("response.{kind}")}), fields)
}
