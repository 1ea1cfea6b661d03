//! Builds a whole reply from a stream's deltas, and holds the stream to its dialect's order of events.

use crate::harness::{
    Value, json,
    provider::{Dialect, with},
};

/// What is left out is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// What is left out is empty.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The data of each event. `[DONE]` becomes a string.
pub fn events(dialect: Dialect, body: &str) -> Vec<Value> {
    let mut events = Vec::new();
    for frame in body.split_terminator("\n\n") {
        let field = |name| frame.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let Some(data) = field("data:") else { continue };
        let event = if data == "[DONE]" { json!(data) } else { serde_json::from_str(data).unwrap() };
        if dialect != Dialect::Chat {
            assert_eq!(field("event:"), Some(text(&event["type"])), "{frame}");
        }
        events.push(event);
    }
    events
}

pub fn assemble(dialect: Dialect, body: &str) -> Value {
    dialect.pick([chat, responses, anthropic])(&events(dialect, body))
}

fn append(to: &mut Value, piece: &Value) {
    *to = format!("{}{}", text(to), piece.as_str().unwrap()).into();
}

fn push(to: &mut Value, item: &Value) {
    *to = [items(to), std::slice::from_ref(item)].concat().into();
}

/// Adds an item whose index must be the next.
fn open(list: &mut Value, index: &Value, item: &Value) {
    assert_eq!(*index, items(list).len(), "{item}");
    push(list, item);
}

fn at<'a>(list: &'a mut Value, index: &Value) -> &'a mut Value {
    &mut list[index.as_u64().unwrap() as usize]
}

/// As OpenAI's package does it: texts are joined, and the entries of lists are matched by their `index`.
fn merge(whole: &mut Value, delta: &Value) {
    for (name, piece) in delta.as_object().unwrap() {
        let field = &mut whole[name];
        match piece {
            Value::Null => {}
            _ if field.is_null() || name == "type" || name == "index" => *field = piece.clone(),
            Value::String(_) => append(field, piece),
            Value::Array(entries) => {
                for entry in entries {
                    match field.get_mut(entry["index"].as_u64().unwrap() as usize) {
                        Some(begun) => merge(begun, entry),
                        None => open(field, &entry["index"], entry),
                    }
                }
            }
            _ => merge(field, piece),
        }
    }
}

fn chat(events: &[Value]) -> Value {
    let (last, chunks) = events.split_last().unwrap();
    assert_eq!(last, "[DONE]");
    let (mut message, mut finish_reason) = (json!({}), &Value::Null);
    for chunk in chunks {
        assert!(chunk["object"] == "chat.completion.chunk" && chunk["id"] == chunks[0]["id"], "{chunk}");
        if let Some(choice) = chunk["choices"].get(0) {
            assert!(finish_reason.is_null(), "this follows the end: {chunk}");
            merge(&mut message, &choice["delta"]);
            finish_reason = &choice["finish_reason"];
        }
    }
    assert_eq!(message["role"], "assistant");
    json!({"choices": [{"message": message, "finish_reason": finish_reason}], "usage": chunks.last().unwrap()["usage"]})
}

fn responses(events: &[Value]) -> Value {
    let [first, middle @ .., last] = events else { panic!("too few events") };
    assert_eq!(first["type"], "response.created");
    assert_eq!(last["type"], format!("response.{}", text(&last["response"]["status"])));
    assert!(events.iter().enumerate().all(|(number, event)| event["sequence_number"] == number));
    let (mut begun, mut done) = (json!([]), json!([]));
    for event in middle {
        match text(&event["type"]).strip_prefix("response.").unwrap() {
            "in_progress" => {}
            "output_item.added" => open(&mut begun, &event["output_index"], &event["item"]),
            "output_item.done" => {
                let built = at(&mut begun, &event["output_index"]);
                for field in ["type", "id", "call_id", "name", "arguments", "summary", "content"] {
                    assert_eq!(built[field], event["item"][field], "the deltas give another `{field}`");
                }
                open(&mut done, &event["output_index"], &event["item"]);
            }
            kind => fill_item(at(&mut begun, &event["output_index"]), kind, event),
        }
    }
    assert_eq!((items(&begun).len(), &done), (items(&done).len(), &last["response"]["output"]));
    last["response"].clone()
}

fn fill_item(item: &mut Value, kind: &str, event: &Value) {
    assert_eq!(event["item_id"], item["id"]);
    let (subject, stage) = kind.rsplit_once('.').unwrap();
    let is_summary = subject.starts_with("reasoning_summary");
    let (parts, index) =
        if is_summary { ("summary", &event["summary_index"]) } else { ("content", &event["content_index"]) };
    let (holder, field) = match (subject, stage) {
        ("content_part" | "reasoning_summary_part", "added") => return open(&mut item[parts], index, &event["part"]),
        ("content_part" | "reasoning_summary_part", _) => {
            return assert_eq!(*at(&mut item[parts], index), event["part"]);
        }
        ("output_text.annotation", _) => {
            let annotations = &mut at(&mut item[parts], index)["annotations"];
            return open(annotations, &event["annotation_index"], &event["annotation"]);
        }
        ("function_call_arguments", _) => (item, "arguments"),
        ("refusal", _) => (at(&mut item[parts], index), "refusal"),
        ("output_text" | "reasoning_text" | "reasoning_summary_text", _) => (at(&mut item[parts], index), "text"),
        _ => panic!("an unknown event: {event}"),
    };
    match stage {
        "delta" => append(&mut holder[field], &event["delta"]),
        _ => assert_eq!(holder[field], event[field]),
    }
}

fn anthropic(events: &[Value]) -> Value {
    let [first, middle @ .., ending, last] = events else { panic!("too few events") };
    assert_eq!([&first["type"], &ending["type"], &last["type"]], ["message_start", "message_delta", "message_stop"]);
    let mut message = with(&first["message"], ending["delta"].clone());
    message["usage"] = with(&message["usage"], ending["usage"].clone());
    let (mut block, mut input) = (Value::Null, Value::Null);
    for event in middle.iter().filter(|event| event["type"] != "ping") {
        assert_eq!(event["index"], items(&message["content"]).len(), "{event}");
        assert_eq!(block.is_null(), event["type"] == "content_block_start", "blocks come one at a time: {event}");
        let delta = &event["delta"];
        match (text(&event["type"]), text(&block["type"]), text(&delta["type"])) {
            ("content_block_start", ..) => block = event["content_block"].clone(),
            ("content_block_stop", ..) => {
                if let Value::String(json) = input.take() {
                    block["input"] = serde_json::from_str(&json).unwrap();
                }
                push(&mut message["content"], &block.take());
            }
            (_, "text", "text_delta") => append(&mut block["text"], &delta["text"]),
            (_, "text", "citations_delta") => push(&mut block["citations"], &delta["citation"]),
            (_, "thinking", "thinking_delta") => append(&mut block["thinking"], &delta["thinking"]),
            (_, "thinking", "signature_delta") => block["signature"] = delta["signature"].clone(),
            (_, "tool_use", "input_json_delta") => append(&mut input, &delta["partial_json"]),
            _ => panic!("{event} does not belong in {block}"),
        }
    }
    assert!(block.is_null(), "this never stopped: {block}");
    message
}
