//! A caller's tool loop on the wire: its tools, and the turns that call them and give their results.

use crate::refusal::{Cause, Result, require};
use atlas_router_core::{Json, ModelMark, Parameters, Raw, Reply, Role, ToolCall};
use atlas_router_dialect::{chat::TaskParameters, seal, unseal};
use atlas_router_proto::v1::{self, content_part};
use serde_json::json;

/// The choices that name no tool.
const CHOICES: [&str; 3] = ["auto", "none", "required"];

/// As Chat Completions would have them, so that they reach every dialect as an HTTP caller's do.
pub(super) fn parameters(tools: Vec<v1::Tool>, choice: &str) -> Result<Parameters> {
    if tools.is_empty() {
        require(choice.is_empty(), "`tool_choice` needs `tools`")?;
        return Ok(Parameters::default());
    }
    let tool_choice = match choice {
        "" => None,
        _ if CHOICES.contains(&choice) => Some(Json::of(choice)),
        name => {
            let is_offered = tools.iter().any(|tool| tool.name == name);
            require(is_offered, "`tool_choice` must be auto, none, required or the name of one of `tools`")?;
            Some(Json::of(&json!({"type": "function", "function": {"name": name}})))
        }
    };
    let tools = Json::list(tools.into_iter().map(function).collect::<Result<Vec<_>>>()?);
    let task = TaskParameters { tools: Some(tools), tool_choice, ..TaskParameters::default() };
    task.into_parameters().map_err(|cause| Cause::Invalid.because(cause))
}

fn function(v1::Tool { name, description, parameters_json }: v1::Tool) -> Result<Json> {
    require(!name.is_empty(), "each of `tools` needs a `name`")?;
    let schema = match parameters_json.trim() {
        "" => Some(Json::of(&json!({"type": "object", "properties": {}}))),
        _ => Json::parse(parameters_json).ok().filter(Json::is_object),
    };
    let schema = schema
        .ok_or_else(|| Cause::Invalid.because(format!("`parameters_json` of {name:.64} must be a JSON object")))?;
    let function = [("name", Json::of(&name)), ("description", Json::of(&description)), ("parameters", schema)];
    Ok(Json::object([("type", Json::of("function")), ("function", Json::object(function))]))
}

pub(super) fn call(v1::ToolCall { id, name, arguments_json }: v1::ToolCall) -> Result<ToolCall> {
    require(!id.is_empty() && !name.is_empty(), "each of `tool_calls` needs its `id` and its `name`")?;
    Ok(ToolCall { id: id.into(), name: name.into(), arguments: arguments_json.into(), original: None })
}

pub(super) fn reasoning(sealed: &str) -> Result<Raw> {
    unseal(Some(&Json::of(sealed))).ok_or_else(|| Cause::Invalid.because("`sealed_reasoning` is not as it was given"))
}

/// The turn that the caller is to send back, if the reply of `model` has calls.
pub(super) fn calling_turn(reply: &Reply, model: &str) -> Option<v1::Message> {
    let call = |call: &ToolCall| v1::ToolCall {
        id: ModelMark::of(model).added_to(&call.id.to_str()),
        name: call.name.to_string(),
        arguments_json: call.arguments.to_string(),
    };
    let text = |text: &String| v1::ContentPart { part: Some(content_part::Part::Text(text.clone())) };
    (!reply.tool_calls.is_empty()).then(|| v1::Message {
        role: Role::Assistant.label().into(),
        content: Some(&reply.text).filter(|text| !text.is_empty()).map(text).into_iter().collect(),
        tool_calls: reply.tool_calls.iter().map(call).collect(),
        tool_call_id: String::new(),
        sealed_reasoning: reply.reasoned().filter_map(|raw| seal(raw).text()).map(|it| it.to_string()).collect(),
    })
}
