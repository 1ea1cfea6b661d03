//! The `system` and `messages` of a request for an upstream.

use super::request::is_reasoning;
use crate::{
    fields::{object, patched, type_of},
    history::{is_written_in, marker_at, original_call, reasoning_in, unmarked_id, write_original},
};
use atlas_router_core::{Dialect, Json, JsonWriter, Message, Part, Raw, Role, Text, ToolCall};

pub(super) fn write(writer: &mut JsonWriter, messages: &[Message]) {
    let leading =
        messages.iter().take_while(|message| message.is_instruction() && whole_turn(message).is_none()).count();
    let (system, turns) = messages.split_at(leading);
    let [system, turns] = [system, turns].map(|turns| Vec::from_iter(turns.iter().filter(|turn| has_blocks(turn))));
    if !system.is_empty() {
        write_blocks(writer.field("system"), &system);
    }
    let is_one_turn = |a: &&Message, b: &&Message| role(a) == role(b) && !a.is_instruction();
    writer.field("messages").list(turns.chunk_by(is_one_turn), |writer, run| match whole_turn(run[0]) {
        Some(turn) => writer.json(turn),
        None => writer.object(|writer| {
            writer.field("role").value(role(run[0]));
            write_blocks(writer.field("content"), run);
        }),
    });
}

/// A system turn among the others is kept whole, since it may have settings beside its blocks.
fn whole_turn(message: &Message) -> Option<&Json> {
    let original = message.original().first().filter(|_| message.is_instruction())?.of(Dialect::Anthropic);
    original.filter(|original| original.field("role").is_some())
}

fn role(message: &Message) -> &'static str {
    match message.role {
        Role::Assistant => "assistant",
        Role::System | Role::Developer => "system",
        Role::User | Role::Tool | Role::Other => "user",
    }
}

/// Anthropic refuses a turn that has none.
fn has_blocks(message: &Message) -> bool {
    is_written_in(message, Dialect::Anthropic)
        || message.role == Role::Tool
        || !message.tool_calls.is_empty()
        || !message.parts.iter().all(is_blank)
}

/// Anthropic refuses such a block.
fn is_blank(part: &Part) -> bool {
    matches!(part, Part::Text(text) if text.is_blank())
}

fn write_blocks(writer: &mut JsonWriter, messages: &[&Message]) {
    writer.items(|writer| {
        for message in messages {
            if is_written_in(message, Dialect::Anthropic) {
                write_original(writer, message);
            } else if let Some(id) = &message.tool_call_id {
                writer.item().object(|writer| write_result(writer, id, message));
            } else {
                write_turn(writer, message);
            }
        }
    });
}

fn write_turn(writer: &mut JsonWriter, message: &Message) {
    for block in reasoning_in(message, Dialect::Anthropic).filter(|block| is_reasoning(&type_of(block))) {
        writer.item().json(block);
    }
    let turn_marker = marker_at(message, message.parts.len());
    write_parts(writer, message, turn_marker.filter(|_| message.tool_calls.is_empty()));
    for (at, call) in message.tool_calls.iter().enumerate() {
        let mut block = write_tool_use(call, Json::of(&unmarked_id(&call.id)));
        if let Some(marker) = turn_marker.filter(|_| at + 1 == message.tool_calls.len()) {
            block = patched(&block, &[("cache_control", Some(marker.json.clone()))]);
        }
        writer.item().json(&block);
    }
}

fn write_result(writer: &mut JsonWriter, id: &Text, message: &Message) {
    writer.field("type").value("tool_result");
    writer.field("tool_use_id").value(&unmarked_id(id));
    if !message.parts.iter().all(is_blank) {
        writer.field("content").items(|writer| write_parts(writer, message, None));
    }
    write_marker(writer, marker_at(message, message.parts.len()));
}

fn write_parts(writer: &mut JsonWriter, message: &Message, last_marker: Option<&Raw>) {
    let last = message.parts.iter().rposition(|part| !is_blank(part));
    for (at, part) in message.parts.iter().enumerate().filter(|(_, part)| !is_blank(part)) {
        let marker = marker_at(message, at).or(last_marker.filter(|_| Some(at) == last));
        match part {
            Part::Text(text) => writer.item().object(|writer| {
                writer.field("type").value("text");
                writer.field("text").text(text);
                write_marker(writer, marker);
            }),
            Part::Image(url) => writer.item().object(|writer| {
                writer.field("type").value("image");
                writer.field("source").object(|writer| write_source(writer, &url.to_str()));
                write_marker(writer, marker);
            }),
            Part::Unknown(unknown) => writer.item().json(&unknown.json),
        }
    }
}

fn write_marker(writer: &mut JsonWriter, marker: Option<&Raw>) {
    if let Some(marker) = marker {
        writer.field("cache_control").json(&marker.json);
    }
}

fn write_source(writer: &mut JsonWriter, url: &str) {
    match url.strip_prefix("data:").and_then(|inline| inline.split_once(";base64,")) {
        Some((media_type, data)) => {
            writer.field("type").value("base64");
            writer.field("media_type").value(media_type);
            writer.field("data").value(data);
        }
        None => {
            writer.field("type").value("url");
            writer.field("url").value(url);
        }
    }
}

/// With `id` in place of its own.
pub(super) fn write_tool_use(call: &ToolCall, id: Json) -> Json {
    match original_call(call, Dialect::Anthropic) {
        Some(original) => patched(original, &[("id", Some(id))]),
        None => object! {"type": Json::of("tool_use"), "id": id, "name": call.name.to_json(), "input": input_of(call)},
    }
}

/// It must be an object, so arguments that are not one are put inside one.
pub(super) fn input_of(call: &ToolCall) -> Json {
    let arguments = call.arguments.to_string();
    if arguments.trim().is_empty() {
        return Json::object([]);
    }
    let object = Json::parse(arguments).ok().filter(Json::is_object);
    object.unwrap_or_else(|| object! {"arguments": call.arguments.to_json()})
}
