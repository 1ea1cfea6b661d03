//! Anthropic's Messages, for a model that thinks unasked.

use super::{
    Dialect, KEY, Wire,
    chat::Chat,
    model::{CITED, Call, Ending, REFUSAL, Reading, Reply, SOURCE_TITLE, SOURCE_URL, Said, UNCITED},
    pieces,
    rules::*,
    with,
};
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

const PARAMETERS: &str = "cache_control context_management metadata output_config service_tier stop_sequences stream system \
    thinking tool_choice tools";
/// What a request may have only with one of these betas.
const BETAS: [(&str, &[&str]); 3] = [
    (r#""context_management":"#, &["context-management-"]),
    (r#""defer_loading":"#, &["advanced-tool-use-"]),
    (r#""role":"system""#, &["per-turn-control-", "mid-conversation-"]),
];
const MAX_TOOL_NAME_BYTES: usize = 128;
const MAX_CACHE_MARKERS: usize = 4;
const SOURCE_INDEX: &str = "Eo8BCioIAhgB";

pub struct Anthropic;

impl Wire for Anthropic {
    fn is_authorized(&self, headers: &HeaderMap) -> bool {
        headers.get("x-api-key").is_some_and(|key| key == KEY) || Chat.is_authorized(headers)
    }

    fn read(&self, headers: &HeaderMap, request: &Value) -> Checked<Reading> {
        let sampling = match headers.get("anthropic-version").map(|version| version.to_str().unwrap()) {
            Some("2023-06-01") => "temperature top_k top_p",
            Some("2026-10-21") => "",
            _ => return Err("the header `anthropic-version` must name a version".into()),
        };
        fields(request, "model max_tokens messages", &format!("{PARAMETERS} {sampling}"))?;
        check_settings(request)?;
        let written = request.to_string();
        let betas = headers.get("anthropic-beta").map_or("", |betas| betas.to_str().unwrap());
        for (words, needed) in BETAS {
            require(
                !written.contains(words) || needed.iter().any(|beta| betas.contains(beta)),
                &format!("{words} needs a beta"),
            )?;
        }
        require(
            written.matches(r#""cache_control":"#).count() <= MAX_CACHE_MARKERS,
            "over 4 blocks have `cache_control`",
        )?;
        let mut reading = Reading::new(Dialect::Anthropic, string(&request["model"])?);
        for tool in list(&request["tools"])? {
            fields(
                tool,
                "name input_schema",
                "type description strict cache_control defer_loading eager_input_streaming",
            )?;
            one_of(&tool["type"], "custom")?;
            schema(&tool["input_schema"], tool["strict"] == true)?;
            reading.tools.push(name_within(&tool["name"], MAX_TOOL_NAME_BYTES)?.into());
        }
        if let Some(format) = request["output_config"].get("format") {
            fields(format, "type schema", "")?;
            one_of(&format["type"], "json_schema")?;
            schema(&format["schema"], true)?;
            reading.schema = Some(format["schema"].clone());
        }
        if !request["system"].is_null() {
            reading.said("system", &read_content(&request["system"])?)?;
        }
        for message in list(&request["messages"])? {
            if message["role"] == "system" {
                fields(message, "role", "content output_config clear_at")?;
                reading.said("system", &read_content(&message["content"])?)?;
                continue;
            }
            fields(message, "role content", "")?;
            one_of(&message["role"], "user assistant")?;
            read_turn(string(&message["role"])?, &blocks(&message["content"])?, &mut reading)?;
        }
        Ok(reading)
    }

    fn whole(&self, reply: &Reply) -> Value {
        let stop_reason = match reply.said {
            Said::Calls(_) => "tool_use",
            Said::Refusal => "refusal",
            _ if reply.ending == Ending::OutOfTokens => "max_tokens",
            _ => "end_turn",
        };
        let details = json!({"type": "refusal", "category": null, "explanation": REFUSAL});
        json!({
            "id": reply.id("msg"), "type": "message", "role": "assistant", "model": reply.author.model,
            "content": content(reply), "stop_reason": stop_reason, "stop_sequence": null,
            "stop_details": (stop_reason == "refusal").then_some(details),
            "usage": with(&input_usage(), output_usage()),
        })
    }

    fn events(&self, reply: &Reply, _: &Value) -> Vec<Value> {
        let whole = self.whole(reply);
        let blank = json!({"content": [], "stop_reason": null, "stop_details": null, "usage": input_usage()});
        let mut events =
            vec![json!({"type": "message_start", "message": with(&whole, blank)}), json!({"type": "ping"})];
        for (index, block) in content(reply).iter().enumerate() {
            let (blank, deltas) = split(block);
            events.push(json!({"type": "content_block_start", "index": index, "content_block": blank}));
            events.extend(
                deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
            );
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let delta =
            json!({"stop_reason": whole["stop_reason"], "stop_sequence": null, "stop_details": whole["stop_details"]});
        events.push(json!({"type": "message_delta", "delta": delta, "usage": output_usage()}));
        events.push(json!({"type": "message_stop"}));
        events
    }

    fn error(&self, status: StatusCode, message: &str) -> Value {
        let kind = match status {
            StatusCode::BAD_REQUEST => "invalid_request_error",
            StatusCode::UNAUTHORIZED => "authentication_error",
            _ => "overloaded_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": message}})
    }
}

fn check_settings(request: &Value) -> Checked {
    let (thinking, choice) = (&request["thinking"], &request["tool_choice"]);
    let max_tokens = request["max_tokens"].as_u64().ok_or("`max_tokens` must be a whole number")?;
    fields_if_given(&request["metadata"], "", "user_id")?;
    fields_if_given(&request["output_config"], "", "effort format")?;
    one_of(&request["output_config"]["effort"], "low medium high xhigh max")?;
    require(request["temperature"].as_f64().is_none_or(|heat| heat <= 1.0), "`temperature` must be at most 1")?;
    list(&request["stop_sequences"])?;
    one_of(&choice["type"], "auto any tool none")?;
    match choice["type"].as_str() {
        Some("tool") => fields(choice, "type name", "disable_parallel_tool_use")?,
        Some("none") => fields(choice, "type", "")?,
        _ => fields_if_given(choice, "type", "disable_parallel_tool_use")?,
    }
    require(choice.is_null() || !list(&request["tools"])?.is_empty(), "`tool_choice` needs `tools`")?;
    one_of(&thinking["type"], "enabled adaptive between_tools disabled")?;
    if !thinking.is_null() && thinking["type"] != "disabled" {
        require(
            request["temperature"].as_f64().is_none_or(|heat| heat == 1.0),
            "`temperature` must be 1 with thinking",
        )?;
    }
    if thinking["type"] != "enabled" {
        return fields_if_given(thinking, "type", "display");
    }
    fields(thinking, "type budget_tokens", "display")?;
    let fits = thinking["budget_tokens"].as_u64().is_some_and(|budget| (1024..max_tokens).contains(&budget));
    require(fits, "`budget_tokens` must be at least 1024, and less than `max_tokens`")?;
    one_of(&choice["type"], "auto none")
}

fn blocks(content: &Value) -> Checked<Vec<Value>> {
    if content.is_string() { Ok(vec![json!({"type": "text", "text": content})]) } else { Ok(list(content)?.to_vec()) }
}

fn read_turn(role: &str, blocks: &[Value], reading: &mut Reading) -> Checked {
    require(!blocks.is_empty(), "`content` must not be empty")?;
    if role == "assistant" {
        reading.require_results()?;
    }
    let mut text = String::new();
    for block in blocks {
        match (string(&block["type"])?, role) {
            ("thinking", "assistant") => {
                fields(block, "type thinking signature", "")?;
                let is_intact = block["signature"] == reading.author.seal(string(&block["thinking"])?);
                require(is_intact, "the thinking or its `signature` was altered")?;
            }
            ("tool_use", "assistant") => {
                fields(block, "type id name input", "cache_control caller toolset_name")?;
                require(block["input"].is_object(), "`input` must be an object")?;
                let (id, name) = (name(&block["id"])?.into(), name_within(&block["name"], MAX_TOOL_NAME_BYTES)?.into());
                reading
                    .called(Call { id, name, arguments: block["input"].clone() }, blocks[0]["type"] == "thinking")?;
            }
            ("tool_result", "user") => {
                fields(block, "type tool_use_id", "content is_error cache_control")?;
                require(text.is_empty(), "results must come first in their turn")?;
                let result = if block["content"] == "" { String::new() } else { read_content(&block["content"])? };
                reading.returned(string(&block["tool_use_id"])?, result)?;
            }
            _ => text += &read_block(block)?,
        }
    }
    // Every result must be in the one turn that follows the calls.
    if role == "user" {
        reading.require_results()?;
    }
    if text.is_empty() { Ok(()) } else { reading.said(role, &text) }
}

fn read_content(content: &Value) -> Checked<String> {
    blocks(content)?.iter().map(read_block).collect()
}

fn read_block(block: &Value) -> Checked<String> {
    one_of(&block["type"], "text image")?;
    if block["type"] == "text" {
        fields(block, "type text", "cache_control citations")?;
        let text = string(&block["text"])?;
        require(!text.trim().is_empty(), "a text block must not be empty")?;
        let is_own = list(&block["citations"])?.iter().all(|cited| *cited == citation());
        require(is_own, "a citation is not of the provider's making")?;
        return Ok(text.into());
    }
    let source = &block["source"];
    fields(block, "type source", "cache_control")?;
    if source["type"] == "url" {
        fields(source, "type url", "")?;
        require(string(&source["url"])?.starts_with("https:"), "an image's URL must be HTTPS")?;
        return Ok(string(&source["url"])?.into());
    }
    fields(source, "type media_type data", "")?;
    one_of(&source["type"], "base64")?;
    one_of(&source["media_type"], "image/jpeg image/png image/gif image/webp")?;
    Ok(format!("data:{};base64,{}", string(&source["media_type"])?, string(&source["data"])?))
}

fn citation() -> Value {
    json!({
        "type": "web_search_result_location", "url": SOURCE_URL, "title": SOURCE_TITLE,
        "cited_text": "Winters in Oslo are mild for its latitude.", "encrypted_index": SOURCE_INDEX,
    })
}

fn content(reply: &Reply) -> Vec<Value> {
    let mut blocks = vec![json!({"type": "thinking", "thinking": reply.thought, "signature": reply.seal()})];
    match &reply.said {
        Said::Text(text) => blocks.push(json!({"type": "text", "text": text})),
        Said::Refusal => {}
        Said::Cited => {
            blocks.push(json!({"type": "text", "text": UNCITED}));
            blocks.push(json!({"type": "text", "text": CITED, "citations": [citation()]}));
        }
        Said::Calls(calls) => blocks.extend(
            calls
                .iter()
                .map(|call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})),
        ),
    }
    blocks
}

/// A block as it starts, and the deltas that fill it.
fn split(block: &Value) -> (Value, Vec<Value>) {
    let deltas = |kind: &str, field: &str, text: &str| -> Vec<Value> {
        pieces(text).map(|piece| json!({"type": kind, field: piece})).collect()
    };
    match block["type"].as_str().unwrap() {
        "thinking" => {
            let mut deltas = deltas("thinking_delta", "thinking", block["thinking"].as_str().unwrap());
            deltas.push(json!({"type": "signature_delta", "signature": block["signature"]}));
            (json!({"type": "thinking", "thinking": "", "signature": ""}), deltas)
        }
        "text" => {
            let mut deltas = deltas("text_delta", "text", block["text"].as_str().unwrap());
            if let Some(citation) = block["citations"].get(0) {
                deltas.insert(0, json!({"type": "citations_delta", "citation": citation}));
            }
            (json!({"type": "text", "text": ""}), deltas)
        }
        _ => {
            (with(block, json!({"input": {}})), deltas("input_json_delta", "partial_json", &block["input"].to_string()))
        }
    }
}

/// As it stands when a stream starts. `input_tokens` leaves out what the cache read or took.
fn input_usage() -> Value {
    json!({"input_tokens": 50, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 20, "output_tokens": 1})
}

fn output_usage() -> Value {
    json!({"output_tokens": 25, "output_tokens_details": {"thinking_tokens": 15}})
}
