//! A caller's request.

use super::raw;
use crate::{
    Allowance, CallerRequest,
    caller::{Body, find, read_model, read_stop, read_stream, read_tools, read_tools_in_turn, scalar},
    fields::{has_more_than, items, patched, string, text, type_of},
    history::unseal,
    setting::is_true,
};
use atlas_router_core::{
    Content, Dialect, Json, Message, Parameters, Part, Prompt, Role, Text, ToolCall, ToolDefinition,
};
use bytes::Bytes;

/// The router reads these, and writes its own.
pub(super) const OWN_PARAMETERS: [&str; 8] =
    ["model", "messages", "system", "max_tokens", "temperature", "stop_sequences", "stream", "tools"];
/// The other dialects have no flag for a tool that has failed.
const ERROR_PREFIX: &str = "Error:";
const NOT_CONTENT: &str = "`system` and `content` must be a string or a list of blocks";

pub(super) fn read(body: Bytes) -> Result<CallerRequest, String> {
    let Body { known, unknown, mut allowance } = Body::read(body, Dialect::Anthropic, OWN_PARAMETERS, &[])?;
    let [model, turns, system, max_tokens, temperature, stop, stream, tools] = known;
    let format = find(&unknown, "output_config").and_then(|config| config.field("format"));
    let format = format.or_else(|| find(&unknown, "output_format").filter(|format| !format.is_null()).cloned());
    let mut parameters = Parameters {
        dialect: Dialect::Anthropic,
        max_output_tokens: scalar(max_tokens, "max_tokens", "a whole number")?,
        temperature: scalar(temperature, "temperature", "a number")?,
        stop: read_stop(stop, "stop_sequences")?,
        tools: read_tools(tools, Dialect::Anthropic, &mut allowance)?,
        response_format: format.map(raw),
        unknown,
        ..Parameters::default()
    };
    let mut reader = TurnReader { messages: Vec::new(), allowance };
    if let Some(system) = system {
        reader.read_turn(Role::System, &system)?;
    }
    let mut is_at_start = true;
    for turn in turns.filter(Json::is_list).ok_or("`messages` is required, as a list")?.items() {
        let [role, content] = turn.pick(["role", "content"]);
        let role = Role::named(&string(role));
        if !matches!(role, Role::User | Role::Assistant | Role::System) {
            return Err("the `role` of each of `messages` must be user, assistant or system".into());
        }
        is_at_start &= role == Role::System && !has_more_than(&turn, &["role", "content"]);
        if role == Role::System && !is_at_start {
            parameters.tools.extend(reader.read_system_turn(turn, content)?);
        } else {
            reader.read_turn(role, &content.ok_or("each of `messages` must have `content`")?)?;
        }
    }
    Ok(CallerRequest {
        model: read_model(model)?,
        prompt: Prompt { messages: reader.messages, parameters },
        stream: read_stream(stream)?,
        include_usage: true,
    })
}

struct TurnReader {
    messages: Vec<Message>,
    allowance: Allowance,
}

impl TurnReader {
    /// Each tool result becomes a turn of its own, as it is in the other dialects.
    fn read_turn(&mut self, role: Role, content: &Json) -> Result<(), String> {
        if let Some(text) = content.text() {
            self.allowance.take_message()?;
            self.messages.push(Message::new(role, text));
            return Ok(());
        }
        if !content.is_list() {
            return Err(NOT_CONTENT.into());
        }
        let mut open = None;
        for block in content.items() {
            let kind = type_of(&block);
            if kind == "tool_result" {
                self.messages.extend(open.take());
                let result = self.read_result(block)?;
                self.messages.push(result);
                continue;
            }
            // Other dialects' models write such blocks, and Anthropic refuses them.
            if role == Role::Assistant && kind == "text" && text(block.field("text")).to_str().trim().is_empty() {
                continue;
            }
            if open.is_none() {
                self.allowance.take_message()?;
            }
            // A block is kept as it came and as it is read, which takes twice the memory of a part.
            self.allowance.take_piece()?;
            if kind != "text" {
                self.allowance.take_piece()?;
            }
            open.get_or_insert_with(|| Message::with_parts(role, Vec::new())).append(read_block(role, &kind, block));
        }
        self.messages.extend(open);
        Ok(())
    }

    /// One that stands among the other turns. Gives the tools that it defines.
    fn read_system_turn(&mut self, turn: Json, content: Option<Json>) -> Result<Vec<ToolDefinition>, String> {
        self.allowance.take_message()?;
        if content.as_ref().is_some_and(|content| !content.is_list() && content.text().is_none()) {
            return Err(NOT_CONTENT.into());
        }
        let mut system =
            Content::new(Role::System, Vec::from_iter(content.as_ref().and_then(Json::text).map(Part::Text)));
        let mut tools = Vec::new();
        for block in items(content) {
            self.allowance.take_piece()?;
            add_part(&mut system, &block);
            if let Some(definition) = block.field("tool").and_then(|tool| tool.field("definition")) {
                tools.extend(read_tools_in_turn(Json::list([definition]), Dialect::Anthropic, &mut self.allowance)?);
            }
        }
        self.messages.push(Message::as_written(system, vec![raw(turn)]));
        Ok(tools)
    }

    fn read_result(&mut self, block: Json) -> Result<Message, String> {
        self.allowance.take_message()?;
        let [id, content, is_error, marker] = block.pick(["tool_use_id", "content", "is_error", "cache_control"]);
        let mut result = Content::new(Role::Tool, Vec::new());
        result.tool_call_id = Some(text(id));
        if is_true(is_error) {
            result.parts.push(Part::Text(ERROR_PREFIX.into()));
        }
        result.parts.extend(content.as_ref().and_then(Json::text).map(Part::Text));
        for inner in items(content) {
            self.allowance.take_piece()?;
            add_part(&mut result, &inner);
        }
        result.cache_markers.extend(marker.map(|marker| (result.parts.len(), raw(marker))));
        Ok(Message::as_written(result, vec![raw(block)]))
    }
}

fn read_block(role: Role, kind: &str, mut block: Json) -> Message {
    let mut message = Content::new(role, Vec::new());
    if kind == "tool_use" {
        message.tool_calls.push(read_tool_use(block.clone()));
    } else if role == Role::Assistant && is_reasoning(kind) {
        let [signature, data] = block.pick(["signature", "data"]);
        message.reasoning.push(unseal(signature.or(data).as_ref()).unwrap_or_else(|| raw(block.clone())));
    } else {
        add_part(&mut message, &block);
    }
    if role == Role::Assistant && has_foreign_citation(&block) {
        block = patched(&block, &[("citations", None)]);
    }
    Message::as_written(message, vec![raw(block)])
}

/// Thinking, and the provider's use of its own tools.
pub(super) fn is_reasoning(kind: &str) -> bool {
    ["thinking", "_tool_use", "_tool_result"].iter().any(|ending| kind.ends_with(ending))
}

/// One that the router made of another dialect's. Anthropic would refuse it.
fn has_foreign_citation(block: &Json) -> bool {
    let mut indexes = items(block.field("citations")).filter_map(|citation| citation.field("encrypted_index"));
    indexes.any(|index| text(Some(index)).is_empty())
}

pub(super) fn read_tool_use(block: Json) -> ToolCall {
    let [id, name, input] = block.pick(["id", "name", "input"]);
    let arguments = input.map_or_else(|| "{}".into(), Json::into_source);
    ToolCall { id: text(id), name: text(name), arguments, original: Some(raw(block)) }
}

fn add_part(message: &mut Content, block: &Json) {
    let [kind, words, source, marker] = block.pick(["type", "text", "source", "cache_control"]);
    let part = match string(kind).as_str() {
        "text" => words.and_then(|words| words.text()).map(Part::Text),
        "image" => source.and_then(|source| image_url(&source)).map(Part::Image),
        _ => None,
    };
    message.cache_markers.extend(marker.map(|marker| (message.parts.len(), raw(marker))));
    message.parts.push(part.unwrap_or_else(|| Part::Unknown(raw(block.clone()))));
}

/// `None` for a file that the provider keeps.
fn image_url(source: &Json) -> Option<Text> {
    match source.pick(["url", "media_type", "data"]) {
        [Some(url), ..] => url.text(),
        [None, media_type, data] => Some(format!("data:{};base64,{}", media_type?.text()?, data?.text()?).into()),
    }
}
