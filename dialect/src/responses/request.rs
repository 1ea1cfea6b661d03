//! A caller's request.

use super::raw;
use crate::{
    Allowance, CallerRequest,
    caller::{Body, find, read_model, read_stream, read_tools, read_tools_in_turn, scalar},
    fields::{items, string, text, type_of},
    fit::summary_turn,
    history::unseal,
};
use atlas_router_core::{Content, Dialect, Json, Message, Parameters, Part, Prompt, Raw, Role, ToolCall};
use bytes::Bytes;

const READ_PARAMETERS: [&str; 9] = [
    "model",
    "input",
    "instructions",
    "max_output_tokens",
    "temperature",
    "stream",
    "stream_options",
    "tools",
    "store",
];
const STATELESS: &str = ", since the router stores no responses: send the whole conversation in `input`";
const UNSUPPORTED: [(&str, &str); 5] = [
    ("previous_response_id", STATELESS),
    ("conversation", STATELESS),
    ("prompt", ": send its text in `instructions` and `input`"),
    ("background", ""),
    ("top_logprobs", ""),
];

pub(super) fn read(body: Bytes) -> Result<CallerRequest, String> {
    let Body { known, mut unknown, mut allowance } =
        Body::read(body, Dialect::Responses, READ_PARAMETERS, &UNSUPPORTED)?;
    let [model, input, instructions, max_output_tokens, temperature, stream, _stream_options, tools, store] = known;
    // The caller is told that this is withheld.
    unknown.extend(store.filter(|store| store.as_str() != "false").map(|store| ("store".into(), raw(store))));
    let format = find(&unknown, "text").and_then(|text| text.field("format"));
    let mut parameters = Parameters {
        dialect: Dialect::Responses,
        max_output_tokens: scalar(max_output_tokens, "max_output_tokens", "a whole number")?,
        temperature: scalar(temperature, "temperature", "a number")?,
        tools: read_tools(tools, Dialect::Responses, &mut allowance)?,
        response_format: format.filter(|format| type_of(format) != "text").map(raw),
        unknown,
        ..Parameters::default()
    };
    let mut messages = Vec::new();
    if let Some(instructions) = instructions {
        messages.push(Message::new(Role::System, instructions.text().ok_or("`instructions` must be a string")?));
    }
    let input = input.filter(|input| input.is_list() || input.text().is_some());
    let input = input.ok_or("`input` is required, as a string or a list of items")?;
    messages.extend(input.text().map(|question| Message::new(Role::User, question)));
    let mut is_at_start = true;
    for item in input.items() {
        let [kind, tools] = item.pick(["type", "tools"]);
        let kind = string(kind);
        // Codex gives its tools this way. As the request's own, they are routed, translated and withheld like any.
        if kind == "additional_tools" && is_at_start {
            parameters.tools.extend(read_tools(tools, Dialect::Responses, &mut allowance)?);
            continue;
        }
        if let Some(tools) = tools {
            let tools = read_tools_in_turn(tools, Dialect::Responses, &mut allowance)?;
            // Those are the tools of a server that the provider calls.
            parameters.tools.extend(tools.into_iter().filter(|_| kind != "mcp_list_tools"));
        }
        parameters.wants_compaction = kind == "compaction_trigger";
        let turn = read_item(item, &mut allowance)?;
        is_at_start &= turn.is_instruction();
        add_turn(&mut messages, turn, &mut allowance)?;
    }
    Ok(CallerRequest {
        model: read_model(model)?,
        prompt: Prompt { messages, parameters },
        stream: read_stream(stream)?,
        include_usage: true,
    })
}

/// The items that a model wrote in a row are one turn.
fn add_turn(messages: &mut Vec<Message>, turn: Message, allowance: &mut Allowance) -> Result<(), String> {
    match messages.last_mut().filter(|last| last.role == Role::Assistant && turn.role == Role::Assistant) {
        Some(last) => {
            // An item is kept as it came and as it is read, which takes twice the memory of a part.
            allowance.take_piece()?;
            allowance.take_piece()?;
            last.append(turn);
        }
        None => {
            allowance.take_message()?;
            messages.push(turn);
        }
    }
    Ok(())
}

fn read_item(item: Json, allowance: &mut Allowance) -> Result<Message, String> {
    let [kind, role, content, call_id, output] = item.pick(["type", "role", "content", "call_id", "output"]);
    let kind = string(kind);
    let mut turn = Content::new(Role::Assistant, Vec::new());
    match kind.as_str() {
        "message" | "" if role.is_some() => {
            turn.role = Role::named(&string(role));
            turn.parts = read_content(content, allowance)?;
        }
        "message" => return Err("a message of `input` must have a `role`".into()),
        "item_reference" | "" => {
            let advice = "the router stores no responses, so send each item whole, as clients such as Vercel's AI SDK do when they are given `store: false`";
            return Err(format!("an item of `input` has no `role` or `type`, or is an `item_reference`: {advice}"));
        }
        "reasoning" => turn.reasoning.push(read_reasoning(&item)),
        "compaction" if let Some(summary) = unseal(item.field("encrypted_content").as_ref()) => {
            return Ok(summary_turn(&string(Some(summary.json))));
        }
        "agent_message" if content.is_some() => {
            let sender = Part::Text(format!("A message from the agent {}:", string(item.field("author"))).into());
            turn = Content::new(Role::User, [vec![sender], read_content(content, allowance)?].concat());
        }
        "configuration_update" => turn.role = Role::Developer,
        _ if call_id.is_some() && kind.ends_with("_output") => {
            turn.role = Role::Tool;
            turn.tool_call_id = Some(text(call_id));
            turn.parts = match kind.as_str() {
                "function_call_output" | "custom_tool_call_output" => read_content(output, allowance)?,
                _ => vec![Part::Unknown(raw(item.clone()))],
            };
        }
        _ if call_id.is_some() => turn.tool_calls.push(read_call(item.clone())),
        _ if is_hosted_call(&kind) => turn.reasoning.push(raw(item.clone())),
        _ => turn = Content::new(Role::Developer, vec![Part::Unknown(raw(item.clone()))]),
    }
    Ok(Message::as_written(turn, vec![raw(item)]))
}

fn read_reasoning(item: &Json) -> Raw {
    match unseal(item.field("encrypted_content").as_ref()) {
        Some(foreign) => foreign,
        None if is_whole_reasoning(item) => raw(item.clone()),
        None => Raw::no_reasoning(),
    }
}

/// Reasoning that has only its id and a summary refers to what an upstream has stored, and none is asked to store.
pub(super) fn is_whole_reasoning(item: &Json) -> bool {
    let [kind, encrypted, content] = item.pick(["type", "encrypted_content", "content"]);
    match string(kind).as_str() {
        "reasoning" => !text(encrypted).is_empty() || items(content).next().is_some(),
        other => is_hosted_call(other),
    }
}

/// The provider's use of its own tools.
fn is_hosted_call(kind: &str) -> bool {
    kind.ends_with("_call") || kind == "mcp_list_tools"
}

pub(super) fn read_call(item: Json) -> ToolCall {
    let [kind, id, name, arguments, input] = item.pick(["type", "call_id", "name", "arguments", "input"]);
    // The call of a tool that has no name, such as `tool_search`, has the tool's type in its own.
    let name = name.and_then(|name| name.text()).unwrap_or_else(|| string(kind).trim_end_matches("_call").into());
    let arguments = arguments.or(input).map(|arguments| arguments.text().unwrap_or_else(|| arguments.into_source()));
    ToolCall { id: text(id), name, arguments: arguments.unwrap_or_default(), original: Some(raw(item)) }
}

fn read_content(content: Option<Json>, allowance: &mut Allowance) -> Result<Vec<Part>, String> {
    if let Some(text) = content.as_ref().and_then(Json::text) {
        return Ok(vec![Part::Text(text)]);
    }
    let list = content.filter(Json::is_list).ok_or("`content` and `output` must be a string or a list of parts")?;
    list.items().map(|part| allowance.take_piece().map(|()| read_part(part))).collect()
}

fn read_part(part: Json) -> Part {
    let [words, refusal, url] = part.pick(["text", "refusal", "image_url"]).map(|value| value?.text());
    words.or(refusal).map(Part::Text).or(url.map(Part::Image)).unwrap_or_else(|| Part::Unknown(raw(part)))
}
