//! The `messages` of a request or a log.

use super::{
    raw,
    reasoning::{EXTRA_CONTENT, ReasoningFields},
    tool_calls::{read_tool_call, write_tool_call},
};
use crate::{
    Allowance,
    fields::{items, patched, string},
    history::{is_written_in, marker_at, reasoning_in, unmarked_id, unseal, write_original},
};
use atlas_router_core::{Content, Dialect, Json, JsonWriter, Message, Part, Raw, Role};

pub fn read_messages(list: &Json, allowance: &mut Allowance) -> Result<Vec<Message>, String> {
    if !list.is_list() {
        return Err("`messages` must be a list".into());
    }
    let mut messages = Vec::new();
    for message in list.items() {
        allowance.take_message()?;
        messages.push(read_message(message, allowance)?);
    }
    Ok(messages)
}

fn read_message(original: Json, allowance: &mut Allowance) -> Result<Message, String> {
    let [role, content, calls, call_id, refusal, marker, reasoning_content, reasoning, details] = original.pick([
        "role",
        "content",
        "tool_calls",
        "tool_call_id",
        "refusal",
        "cache_control",
        "reasoning_content",
        "reasoning",
        "reasoning_details",
    ]);
    let role = role.and_then(|role| role.text()).ok_or("each of `messages` must be an object with a `role`")?;
    let mut message = Content::new(Role::named(&role.to_str()), Vec::new());
    if let Some(content) = content {
        read_content(&content, &mut message, allowance)?;
    }
    if let Some(refusal) = refusal.and_then(|refusal| refusal.text()).filter(|refusal| !refusal.is_empty()) {
        message.parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        message.parts.push(Part::Text(refusal));
    }
    message.cache_markers.extend(marker.map(|marker| (message.parts.len(), raw(marker))));
    let mut has_reasoning = reasoning_content.is_some() || reasoning.is_some() || details.is_some();
    for call in items(calls) {
        // A call takes twice the memory of a part.
        allowance.take_piece()?;
        allowance.take_piece()?;
        has_reasoning |= call.field(EXTRA_CONTENT).is_some();
        message.tool_calls.push(read_tool_call(call));
    }
    message.tool_call_id = call_id.and_then(|id| id.text());
    for sealed in items(details).filter_map(|detail| unseal(detail.field("data").as_ref())) {
        allowance.take_piece()?;
        message.reasoning.push(sealed);
    }
    if has_reasoning && message.reasoning.is_empty() {
        message.reasoning = vec![raw(original.clone())];
    }
    Ok(Message::as_written(message, vec![raw(original)]))
}

fn read_content(content: &Json, message: &mut Content, allowance: &mut Allowance) -> Result<(), String> {
    if let Some(text) = content.text() {
        allowance.take_piece()?;
        message.parts = vec![Part::Text(text)];
        return Ok(());
    }
    if !content.is_list() {
        return Err("`content` must be a string or a list of parts".into());
    }
    for part in content.items() {
        allowance.take_piece()?;
        let (part, marker) = read_part(part);
        message.cache_markers.extend(marker.map(|marker| (message.parts.len(), raw(marker))));
        message.parts.push(part);
    }
    Ok(())
}

/// With its cache marker.
fn read_part(part: Json) -> (Part, Option<Json>) {
    let [kind, text, refusal, image, marker] = part.pick(["type", "text", "refusal", "image_url", "cache_control"]);
    if let Some(text) = text.or(refusal).and_then(|text| text.text()) {
        return (Part::Text(text), marker);
    }
    // Some clients give the URL in place of the object that should hold it.
    let url = image.and_then(|image| image.text().or_else(|| image.field("url")?.text()));
    match url {
        Some(url) if matches!(string(kind).as_str(), "image_url" | "input_image" | "") => (Part::Image(url), marker),
        _ => (Part::Unknown(raw(part)), None),
    }
}

/// On one line, as logs hold them.
pub fn write_messages(messages: &[Message]) -> Json {
    let mut writer = JsonWriter::default();
    write_turns(&mut writer, messages);
    writer.into_json().compact()
}

/// One spelling for each conversation. Journals and logs recognise a query by it, so it must never change.
pub fn canonical_messages(list: &Json) -> Json {
    let canonical = |message: Json| {
        let [role, content] = message.pick(["role", "content"]);
        let mut writer = JsonWriter::default();
        writer.object(|writer| {
            writer.field("role").value(&role);
            writer.field("content").value(&content);
            for (name, value) in message.fields() {
                let name = name.to_str();
                if name != "role" && name != "content" {
                    writer.field(&name).value(&value);
                }
            }
        });
        writer.into_json().compact()
    };
    Json::list(list.items().map(canonical))
}

pub(super) fn write_turns(writer: &mut JsonWriter, messages: &[Message]) {
    writer.items(|writer| {
        for run in messages.chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool) {
            let mut attachments = Vec::new();
            for message in run {
                if is_written_in(message, Dialect::Chat) {
                    write_original(writer, message);
                    continue;
                }
                if message.role == Role::Tool {
                    attachments.extend(message.parts.iter().filter(|part| !matches!(part, Part::Text(_))).cloned());
                }
                // Such a turn had only reasoning, which this model does not get.
                if message.role != Role::Assistant || !message.parts.is_empty() || !message.tool_calls.is_empty() {
                    writer.item().object(|writer| write_typed(writer, message));
                }
            }
            // A tool's turn can hold only text, so its pictures follow the results as a user's.
            if !attachments.is_empty() {
                writer.item().object(|writer| write_typed(writer, &Message::with_parts(Role::User, attachments)));
            }
        }
    });
}

fn write_typed(writer: &mut JsonWriter, message: &Message) {
    // Few servers know the role of a developer, or take any but a user's text in parts.
    let is_translated = !message.original().is_empty();
    let role = if is_translated && message.is_instruction() { Role::System } else { message.role };
    let has_markers = message.cache_markers.iter().any(|(_, marker)| marker.dialect == Dialect::Chat);
    let is_joined =
        role == Role::Tool || ((is_translated || !message.tool_calls.is_empty()) && message.attachments() == 0);
    writer.field("role").value(role.label());
    match message.parts.as_slice() {
        [] if role == Role::Assistant => writer.field("content").value(&()),
        [Part::Text(text)] if !has_markers => writer.field("content").text(text),
        _ if is_joined && !has_markers => writer.field("content").value(&message.text()),
        parts => writer.field("content").list(parts.iter().enumerate(), |writer, (at, part)| {
            let marker = marker_at(message, at).or(marker_at(message, at + 1).filter(|_| at + 1 == parts.len()));
            write_part(writer, part, marker);
        }),
    }
    let mut reasoning = ReasoningFields::default();
    for fields in reasoning_in(message, Dialect::Chat) {
        reasoning.add(fields);
    }
    for (name, value) in reasoning.fields() {
        writer.field(name).json(&value);
    }
    if !message.tool_calls.is_empty() {
        let mut signatures = reasoning.signatures();
        writer.field("tool_calls").list(&message.tool_calls, |writer, call| {
            let call = write_tool_call(call, Json::of(&unmarked_id(&call.id)));
            writer.json(&patched(&call, &[(EXTRA_CONTENT, signatures.next().flatten())]));
        });
    }
    if let Some(id) = &message.tool_call_id {
        writer.field("tool_call_id").value(&unmarked_id(id));
    }
}

fn write_part(writer: &mut JsonWriter, part: &Part, marker: Option<&Raw>) {
    let (kind, value) = match part {
        Part::Text(text) => ("text", text),
        Part::Image(url) => ("image_url", url),
        Part::Unknown(unknown) => return writer.json(&unknown.json),
    };
    writer.object(|writer| {
        writer.field("type").value(kind);
        match part {
            Part::Image(_) => writer.field(kind).object(|writer| writer.field("url").text(value)),
            _ => writer.field(kind).text(value),
        }
        if let Some(marker) = marker.and_then(|marker| marker.of(Dialect::Chat)) {
            writer.field("cache_control").json(marker);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read(messages: serde_json::Value) -> Vec<Message> {
        read_messages(&Json::parse(format!("{messages:#}")).unwrap(), &mut Allowance::unlimited()).unwrap()
    }

    #[test]
    fn a_part_that_is_not_known_is_no_image() {
        let image = json!({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}});
        let file = json!({"type": "file", "file": {"file_id": "f"}});
        let messages = read(json!([{"role": "user", "content": [image]}, {"role": "user", "content": [file]}]));
        assert_eq!([messages[0].has_image(), messages[1].has_image()], [true, false]);
    }

    #[test]
    fn a_conversation_is_written_as_it_came_or_else_from_its_typed_parts() {
        let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}});
        let parts = json!([
            {"type": "text", "text": "Look\n"}, {"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "file"}
        ]);
        let known = json!([
            {"role": "user", "content": parts},
            {"role": "assistant", "content": null, "tool_calls": [call]},
            {"role": "tool", "content": "é \"quoted\"", "tool_call_id": "c"},
        ]);
        let typed: Vec<_> = read(known.clone()).iter().map(|read| Message::from(Content::clone(read))).collect();
        assert_eq!(write_messages(&typed).as_str(), known.to_string());

        let unknown = read(json!([{"name": "ana", "content": "Hi", "role": "user"}]));
        assert_eq!(
            canonical_messages(&write_messages(&unknown)).as_str(),
            r#"[{"role":"user","content":"Hi","name":"ana"}]"#
        );
    }
}
