//! OpenTelemetry's spans of calls to models, as bodies of Chat Completions.
//!
//! Three conventions name their attributes: OpenTelemetry's own for generative AI, OpenInference's, and OpenLLMetry's.

use atlas_router_core::Json;
use serde_json::{Map, Value, json};

/// The attributes of one span, by their dotted names.
pub(super) struct Span(Map<String, Value>);

/// How the attributes of a conversation start, in each convention.
const PROMPTS: [&str; 3] = ["gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt"];
const UNKNOWN_PART: &str = "its span has a part of a turn that is not read, such as a file";

/// The spans of one export in OTLP's JSON, or a span that stands alone with its attributes in an object.
pub(super) fn spans_in(row: &Json) -> Option<Vec<Span>> {
    let attributes =
        |span: Json| Span::of(span.field("attributes").and_then(|all| all.to_tree().ok()).unwrap_or_default());
    let Some(resources) = row.field("resourceSpans") else {
        let is_span = row.field("attributes").is_some() && row.pick(["spanId", "context"]).iter().any(Option::is_some);
        return is_span.then(|| vec![attributes(row.clone())]);
    };
    let children = |parent: Json, name| Vec::from_iter(parent.field(name).iter().flat_map(Json::items));
    let scopes = resources.items().flat_map(|resource| children(resource, "scopeSpans"));
    Some(scopes.flat_map(|scope| children(scope, "spans")).map(attributes).collect())
}

/// OTLP wraps each value in an object that names its type.
fn unwrapped(value: &Value) -> Value {
    let Some((kind, inner)) = value.as_object().and_then(|wrapper| wrapper.iter().next()) else { return Value::Null };
    match kind.as_str() {
        "arrayValue" => items(&inner["values"]).map(unwrapped).collect(),
        "kvlistValue" => Span::of(inner["values"].clone()).0.into(),
        "intValue" => parsed(inner),
        _ => inner.clone(),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// An attribute may hold JSON as text.
fn parsed(value: &Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn tool_call(id: &Value, name: &Value, arguments: &Value) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": as_text(arguments)}})
}

fn turn(role: &Value, content: Value, calls: Vec<Value>, call_id: &Value) -> Value {
    let mut turn = json!({"role": role, "content": content});
    if !calls.is_empty() {
        turn["tool_calls"] = calls.into();
    }
    if !call_id.is_null() {
        turn["tool_call_id"] = call_id.clone();
    }
    turn
}

impl Span {
    fn of(attributes: Value) -> Self {
        if let Value::Object(attributes) = attributes {
            return Self(attributes);
        }
        Self(items(&attributes).map(|attribute| (as_text(&attribute["key"]), unwrapped(&attribute["value"]))).collect())
    }

    fn get(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }

    /// The attributes under `name.0.`, `name.1.` and so on, each with the rest of its name.
    fn list(&self, name: &str) -> Vec<Self> {
        let mut items = std::collections::BTreeMap::<usize, Map<String, Value>>::new();
        for (key, value) in &self.0 {
            let numbered = key.strip_prefix(name).and_then(|rest| rest.strip_prefix('.')?.split_once('.'));
            if let Some((Ok(position), rest)) = numbered.map(|(position, rest)| (position.parse(), rest)) {
                items.entry(position).or_default().insert(rest.into(), value.clone());
            }
        }
        items.into_values().map(Self).collect()
    }

    /// `None` for a span of anything but a model's call. That of an agent repeats the conversation of its calls.
    pub fn body(&self) -> Result<Option<Json>, String> {
        let kinds = ["openinference.span.kind", "gen_ai.operation.name", "llm.request.type"];
        let kind = kinds.into_iter().find_map(|name| self.get(name).as_str());
        if self.0.contains_key("ai.prompt.messages") {
            return Err("it is a span of Vercel's AI SDK, which is not read".into());
        }
        let has_prompt = self.0.keys().any(|name| PROMPTS.iter().any(|start| name.starts_with(start)));
        if !kind.map_or(has_prompt, |kind| ["LLM", "chat", "generate_content"].contains(&kind)) {
            return Ok(None);
        }
        let sent = parsed(self.get("input.value"));
        if sent["model"].is_string() && (sent["messages"].is_array() || !sent["input"].is_null()) {
            return Ok(Some(Json::of(&sent)));
        }

        let mut body = parsed(self.get("llm.invocation_parameters")).as_object().cloned().unwrap_or_default();
        // The turns have the instructions too.
        body.retain(|name, _| name != "system" && name != "instructions");
        for name in ["max_tokens", "temperature", "top_p"] {
            body.extend(self.0.get(&format!("gen_ai.request.{name}")).map(|value| (name.into(), value.clone())));
        }
        let turns = [self.turns_of_opentelemetry()?, self.turns_of_openinference()?, self.turns_of_openllmetry()];
        let turns = turns.into_iter().find(|turns| !turns.is_empty());
        body.insert("messages".into(), turns.ok_or("its span has no prompt: turn on the capture of messages")?.into());
        let tools = self.tools();
        if !tools.is_empty() {
            body.insert("tools".into(), tools.into());
        }
        body.insert("model".into(), "".into());
        Ok(Some(Json::of(&body)))
    }

    fn turns_of_opentelemetry(&self) -> Result<Vec<Value>, &'static str> {
        let mut messages = Vec::from_iter(items(&parsed(self.get("gen_ai.input.messages"))).cloned());
        let instructions = parsed(self.get("gen_ai.system_instructions"));
        if !instructions.is_null() && !messages.is_empty() {
            let parts =
                if instructions.is_array() { instructions } else { json!([{"type": "text", "content": instructions}]) };
            messages.insert(0, json!({"role": "system", "parts": parts}));
        }
        let mut turns = Vec::new();
        for message in &messages {
            let mut content = Vec::new();
            let mut calls = Vec::new();
            for part in message["parts"].as_array().ok_or(UNKNOWN_PART)? {
                match part["type"].as_str().unwrap_or_default() {
                    "text" => content.push(json!({"type": "text", "text": part["content"]})),
                    "tool_call" => calls.push(tool_call(&part["id"], &part["name"], &part["arguments"])),
                    "tool_call_response" => {
                        let result = part.get("response").unwrap_or(&part["result"]);
                        turns.push(turn(&json!("tool"), as_text(result).into(), Vec::new(), &part["id"]));
                    }
                    "reasoning" | "thinking" => {}
                    _ => return Err(UNKNOWN_PART),
                }
            }
            if !content.is_empty() || !calls.is_empty() {
                let content = if content.is_empty() { Value::Null } else { content.into() };
                turns.push(turn(&message["role"], content, calls, &Value::Null));
            }
        }
        Ok(turns)
    }

    fn turns_of_openinference(&self) -> Result<Vec<Value>, &'static str> {
        let part = |part: &Self| match part.get("message_content.type").as_str() {
            Some("text") => Ok(json!({"type": "text", "text": part.get("message_content.text")})),
            Some("image") => {
                Ok(json!({"type": "image_url", "image_url": {"url": part.get("message_content.image.image.url")}}))
            }
            _ => Err(UNKNOWN_PART),
        };
        let call = |call: &Self| {
            tool_call(
                call.get("tool_call.id"),
                call.get("tool_call.function.name"),
                call.get("tool_call.function.arguments"),
            )
        };
        let mut turns = Vec::new();
        for message in self.list("llm.input_messages") {
            let parts = message.list("message.contents").iter().map(part).collect::<Result<Vec<_>, _>>()?;
            let content = if parts.is_empty() { message.get("message.content").clone() } else { parts.into() };
            let calls = message.list("message.tool_calls").iter().map(call).collect();
            turns.push(turn(message.get("message.role"), content, calls, message.get("message.tool_call_id")));
        }
        Ok(turns)
    }

    fn turns_of_openllmetry(&self) -> Vec<Value> {
        let call = |call: &Self| tool_call(call.get("id"), call.get("name"), call.get("arguments"));
        let read = |message: &Self| {
            // Content that has parts is stored as their JSON.
            let parts = Some(parsed(message.get("content")))
                .filter(|parts| parts[0]["type"] == "text" || parts[0]["type"] == "image_url");
            let content = parts.unwrap_or_else(|| message.get("content").clone());
            turn(
                message.get("role"),
                content,
                message.list("tool_calls").iter().map(call).collect(),
                message.get("tool_call_id"),
            )
        };
        self.list("gen_ai.prompt").iter().map(read).collect()
    }

    fn tools(&self) -> Vec<Value> {
        let mut tools = Vec::from_iter(items(&parsed(self.get("gen_ai.tool.definitions"))).cloned());
        tools.extend(self.list("llm.tools").iter().map(|tool| parsed(tool.get("tool.json_schema"))));
        tools.extend(self.list("llm.request.functions").into_iter().map(|function| Value::from(function.0)));
        let as_function = |tool: Value| {
            if tool["name"].is_null() {
                return tool;
            }
            let parameters = parsed(tool.get("parameters").unwrap_or(&tool["input_schema"]));
            let description = tool["description"].as_str().unwrap_or_default();
            json!({"type": "function", "function": {"name": tool["name"], "description": description, "parameters": parameters}})
        };
        tools.into_iter().map(as_function).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(attributes: &Value) -> Result<Option<Value>, String> {
        let wrap = |(key, value)| json!({"key": key, "value": {"stringValue": as_text(value)}});
        let attributes: Vec<Value> = attributes.as_object().unwrap().iter().map(wrap).collect();
        let export = json!({"resourceSpans": [{"scopeSpans": [{"spans": [{"attributes": attributes}]}]}]});
        Ok(spans_in(&Json::of(&export)).unwrap()[0].body()?.map(|body| body.to_tree().unwrap()))
    }

    #[test]
    fn each_convention_gives_the_same_tool_loop() {
        let opentelemetry = json!({"gen_ai.operation.name": "chat", "gen_ai.input.messages": [
            {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "f", "arguments": {}}]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "42"}]},
        ]});
        let openinference = json!({
            "openinference.span.kind": "LLM",
            "llm.input_messages.10.message.role": "tool",
            "llm.input_messages.10.message.content": "42",
            "llm.input_messages.10.message.tool_call_id": "c",
            "llm.input_messages.9.message.role": "assistant",
            "llm.input_messages.9.message.tool_calls.0.tool_call.id": "c",
            "llm.input_messages.9.message.tool_calls.0.tool_call.function.name": "f",
            "llm.input_messages.9.message.tool_calls.0.tool_call.function.arguments": "{}",
        });
        let openllmetry = json!({
            "llm.request.type": "chat",
            "gen_ai.prompt.0.role": "assistant",
            "gen_ai.prompt.0.tool_calls.0.id": "c",
            "gen_ai.prompt.0.tool_calls.0.name": "f",
            "gen_ai.prompt.0.tool_calls.0.arguments": "{}",
            "gen_ai.prompt.1.role": "tool",
            "gen_ai.prompt.1.content": "42",
            "gen_ai.prompt.1.tool_call_id": "c",
        });
        let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}});
        let expected = json!([
            {"role": "assistant", "content": null, "tool_calls": [call]},
            {"role": "tool", "content": "42", "tool_call_id": "c"},
        ]);
        for attributes in [opentelemetry, openinference, openllmetry] {
            assert_eq!(body(&attributes).unwrap().unwrap()["messages"], expected, "{attributes}");
        }
    }

    #[test]
    fn other_spans_are_no_calls_and_what_is_not_read_is_refused() {
        assert_eq!(body(&json!({"openinference.span.kind": "CHAIN", "input.value": "Hi"})), Ok(None));
        assert!(body(&json!({"gen_ai.operation.name": "chat"})).unwrap_err().contains("no prompt"));
        let with_file = json!([{"role": "user", "parts": [{"type": "file", "file_id": "f"}]}]);
        assert!(body(&json!({"gen_ai.operation.name": "chat", "gen_ai.input.messages": with_file})).is_err());
    }
}
