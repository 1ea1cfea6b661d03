//! The `instructions` and `input` of a request for an upstream.

use super::request::is_whole_reasoning;
use crate::{
    fields::{object, patched},
    history::{is_written_in, original_call, reasoning_in, unmarked_id, write_original},
};
use atlas_router_core::{Dialect, Json, JsonWriter, Message, Part, Role, ToolCall};

pub(super) fn write(writer: &mut JsonWriter, mut messages: &[Message]) {
    if let [first, rest @ ..] = messages
        && first.role == Role::System
        && first.attachments() == 0
        && !rest.is_empty()
        && !is_written_in(first, Dialect::Responses)
    {
        write_content(writer.field("instructions"), first);
        messages = rest;
    }
    writer.field("input").items(|writer| {
        for message in messages {
            if is_written_in(message, Dialect::Responses) {
                write_original(writer, message);
            } else {
                write_typed(writer, message);
            }
        }
    });
}

fn write_typed(writer: &mut JsonWriter, message: &Message) {
    for item in reasoning_in(message, Dialect::Responses).filter(|item| is_whole_reasoning(item)) {
        writer.item().json(item);
    }
    let own_items = message.original().iter().filter_map(|piece| piece.of(Dialect::Responses));
    let own_texts: Vec<_> = own_items.filter(|item| item.field("role").is_some()).collect();
    if !own_texts.is_empty() {
        for item in own_texts {
            writer.item().json(&without_id(item));
        }
    } else if let Some(id) = &message.tool_call_id {
        writer.item().object(|writer| {
            writer.field("type").value("function_call_output");
            writer.field("call_id").value(&unmarked_id(id));
            write_content(writer.field("output"), message);
        });
    } else if message.role != Role::Assistant || !message.text().is_empty() {
        writer.item().object(|writer| {
            writer.field("type").value("message");
            writer.field("role").value(message.role.label());
            write_content(writer.field("content"), message);
        });
    }
    for call in &message.tool_calls {
        let item = write_call(call, Json::of(&unmarked_id(&call.id)));
        writer.item().json(&without_id(&item));
    }
}

/// OpenAI refuses an item's own id without the reasoning that came with it.
fn without_id(item: &Json) -> Json {
    patched(item, &[("id", None)])
}

fn write_content(writer: &mut JsonWriter, message: &Message) {
    match message.parts.as_slice() {
        [Part::Text(text)] => writer.text(text),
        _ if message.attachments() == 0 => writer.value(&message.text()),
        parts => writer.list(parts, write_part),
    }
}

fn write_part(writer: &mut JsonWriter, part: &Part) {
    match part {
        Part::Text(text) => writer.object(|writer| {
            writer.field("type").value("input_text");
            writer.field("text").text(text);
        }),
        Part::Image(url) => writer.object(|writer| {
            writer.field("type").value("input_image");
            writer.field("image_url").text(url);
            writer.field("detail").value("auto");
        }),
        Part::Unknown(unknown) => writer.json(&unknown.json),
    }
}

/// With `call_id` in place of its own.
pub(super) fn write_call(call: &ToolCall, call_id: Json) -> Json {
    match original_call(call, Dialect::Responses) {
        Some(original) => patched(original, &[("call_id", Some(call_id))]),
        None => object! {
            "type": Json::of("function_call"),
            "call_id": call_id,
            "name": call.name.to_json(),
            "arguments": call.arguments.to_json(),
        },
    }
}
