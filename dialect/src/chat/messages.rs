//! The `messages` of a request or a log.

use super::{own, raw, string, tool_calls::read_tool_call};
use crate::{Allowance, writer::Writer};
use atlas_router_core::{Json, Message, ModelMark, Part, Role, Text};
use std::ops::Range;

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

fn read_message(message: Json, allowance: &mut Allowance) -> Result<Message, String> {
    let [role, content, calls, call_id] = message.pick(["role", "content", "tool_calls", "tool_call_id"]);
    let role = role.and_then(|role| role.text()).ok_or("each of `messages` must be an object with a `role`")?;
    let parts = match content {
        Some(content) => read_content(&content, allowance)?,
        None => Vec::new(),
    };
    let mut tool_calls = Vec::new();
    for call in calls.iter().flat_map(Json::items) {
        // A call takes twice the memory of a part.
        allowance.take_piece()?;
        allowance.take_piece()?;
        tool_calls.push(read_tool_call(call));
    }
    Ok(Message {
        role: Role::named(&role.to_str()),
        parts,
        tool_calls,
        tool_call_id: call_id.and_then(|id| id.text()),
        original: Some(raw(message)),
    })
}

fn read_content(content: &Json, allowance: &mut Allowance) -> Result<Vec<Part>, String> {
    if let Some(text) = content.text() {
        allowance.take_piece()?;
        return Ok(vec![Part::Text(text)]);
    }
    if !content.is_list() {
        return Err("`content` must be a string or a list of parts".into());
    }
    let mut parts = Vec::new();
    for part in content.items() {
        allowance.take_piece()?;
        parts.push(read_part(part));
    }
    Ok(parts)
}

fn read_part(part: Json) -> Part {
    let [kind, text, image] = part.pick(["type", "text", "image_url"]);
    if let Some(text) = text.and_then(|text| text.text()) {
        return Part::Text(text);
    }
    // Some clients give the URL in place of the object that should hold it.
    let url = image.and_then(|image| image.text().or_else(|| image.field("url")?.text()));
    match url {
        Some(url) if matches!(string(kind).as_str(), "image_url" | "input_image" | "") => Part::Image(url),
        _ => Part::Unknown(raw(part)),
    }
}

/// On one line, as logs hold them.
pub fn write_messages(messages: &[Message]) -> Json {
    let mut writer = Writer::default();
    writer.list(messages, write_message);
    writer.into_json().compact()
}

/// One spelling for each conversation. Journals and logs recognise a query by it, so it must never change.
pub fn canonical_messages(list: &Json) -> Json {
    let canonical = |message: Json| {
        let [role, content] = message.pick(["role", "content"]);
        let mut writer = Writer::default();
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

pub(super) fn write_message(writer: &mut Writer, message: &Message) {
    if let Some(original) = &message.original {
        return writer.json_without(own(original), model_marks(own(original), message));
    }
    writer.object(|writer| {
        writer.field("role").value(message.role.label());
        match message.parts.as_slice() {
            [] => writer.field("content").value(&()),
            [Part::Text(text)] => writer.field("content").text(text),
            parts => writer.field("content").list(parts, write_part),
        }
        if !message.tool_calls.is_empty() {
            writer.field("tool_calls").list(&message.tool_calls, |writer, call| writer.json(own(&call.original)));
        }
        if let Some(id) = &message.tool_call_id {
            writer.field("tool_call_id").text(id);
        }
    });
}

/// Where in the text of a message its ids end in the router's marks.
fn model_marks(original: &Json, message: &Message) -> Vec<Range<usize>> {
    let mut marks = Vec::new();
    for id in message.tool_calls.iter().map(|call| &call.id).chain(&message.tool_call_id) {
        if let Text::Quoted(quoted) = id
            && ModelMark::on(quoted.as_str().strip_suffix('"').unwrap_or_default()).is_some()
            && let Some(range) = original.range_of(quoted)
        {
            let closing_quote = range.end - 1;
            marks.push(closing_quote - ModelMark::BYTES..closing_quote);
        }
    }
    marks.sort_by_key(|mark| mark.start);
    marks
}

fn write_part(writer: &mut Writer, part: &Part) {
    match part {
        Part::Text(text) => writer.object(|writer| {
            writer.field("type").value("text");
            writer.field("text").text(text);
        }),
        Part::Image(url) => writer.object(|writer| {
            writer.field("type").value("image_url");
            writer.field("image_url").object(|writer| writer.field("url").text(url));
        }),
        Part::Unknown(unknown) => writer.json(own(unknown)),
    }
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
        let typed: Vec<_> = read(known.clone()).into_iter().map(|read| Message { original: None, ..read }).collect();
        assert_eq!(write_messages(&typed).as_str(), known.to_string());

        let unknown = read(json!([{"name": "ana", "content": "Hi", "role": "user"}]));
        assert_eq!(
            canonical_messages(&write_messages(&unknown)).as_str(),
            r#"[{"role":"user","content":"Hi","name":"ana"}]"#
        );
    }
}
