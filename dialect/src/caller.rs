//! What the requests of all dialects have in common, as they are read from a caller.

use crate::{
    Allowance, MAX_STOPS,
    fields::{items, text},
};
use atlas_router_core::{Dialect, Json, Raw, Text, ToolDefinition};
use bytes::Bytes;
use serde::Deserialize;

/// Each tool in a namespace has its name again in another dialect. No provider takes a longer name for a tool.
pub(crate) const MAX_NAMESPACE_BYTES: usize = 128;
/// The rest of each type is a date.
const ANTHROPIC_CLIENT_TOOLS: [&str; 7] =
    ["bash_2", "text_editor_2", "computer_2", "memory_2", "wait_2", "computer_toolset_2", "browser_toolset_2"];

/// A request, taken apart at its top level.
pub(crate) struct Body<const N: usize> {
    /// The values of the names that were asked for. Null counts as absent.
    pub known: [Option<Json>; N],
    pub unknown: Vec<(String, Raw)>,
    pub allowance: Allowance,
}

impl<const N: usize> Body<N> {
    /// Each of `unsupported` is a parameter that is refused, and what to add to the refusal.
    pub fn read(body: Bytes, dialect: Dialect, names: [&str; N], unsupported: &[(&str, &str)]) -> Result<Self, String> {
        let mut allowance = Allowance::for_request(body.len());
        let body = Json::parse(body).map_err(|error| format!("the request is not JSON: {error}"))?;
        if !body.is_object() {
            return Err("the request must be a JSON object".into());
        }
        let mut known = [const { None }; N];
        let mut unknown = Vec::new();
        for (name, value) in body.fields() {
            let name = name.to_str();
            if let Some(at) = names.iter().position(|known| *known == name) {
                if known[at].replace(value).is_some() {
                    return Err(format!("`{name}` is given twice"));
                }
                continue;
            }
            let is_set = !matches!(value.as_str(), "null" | "false" | "0");
            match unsupported.iter().find(|(refused, _)| refused.eq_ignore_ascii_case(&name)) {
                Some((_, advice)) if is_set => return Err(format!("`{name}` is not supported{advice}")),
                Some(_) => {}
                None => {
                    allowance.take_piece()?;
                    unknown.push((name.into_owned(), Raw { dialect, json: value }));
                }
            }
        }
        let known = known.map(|value: Option<Json>| value.filter(|value| !value.is_null()));
        Ok(Self { known, unknown, allowance })
    }
}

/// The value of a parameter that was not asked for by name.
pub(crate) fn find<'a>(unknown: &'a [(String, Raw)], wanted: &str) -> Option<&'a Json> {
    unknown.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| &value.json)
}

pub(crate) fn read_model(model: Option<Json>) -> Result<String, String> {
    Ok(model.and_then(|model| model.text()).ok_or("`model` is required, as a string")?.to_string())
}

pub(crate) fn read_stream(stream: Option<Json>) -> Result<bool, String> {
    Ok(scalar(stream, "stream", "true or false")?.unwrap_or(false))
}

pub(crate) fn scalar<T: for<'de> Deserialize<'de> + Copy>(
    value: Option<Json>,
    name: &str,
    kind: &str,
) -> Result<Option<T>, String> {
    value.map(|value| value.scalar().ok_or_else(|| format!("`{name}` must be {kind}"))).transpose()
}

pub(crate) fn read_stop(stop: Option<Json>, name: &str) -> Result<Vec<String>, String> {
    let Some(stop) = stop else { return Ok(Vec::new()) };
    // One past the limit is enough for the request to be refused.
    let stops = if stop.is_list() { stop.items().take(MAX_STOPS + 1).collect() } else { vec![stop] };
    let texts: Option<_> = stops.iter().map(|stop| Some(stop.text()?.to_string())).collect();
    texts.ok_or_else(|| format!("`{name}` must be a string or a list of strings"))
}

pub(crate) fn read_tools(
    list: Option<Json>,
    dialect: Dialect,
    allowance: &mut Allowance,
) -> Result<Vec<ToolDefinition>, String> {
    let Some(list) = list else { return Ok(Vec::new()) };
    if !list.is_list() {
        return Err("`tools` must be a list".into());
    }
    let mut tools = Vec::new();
    for json in list.items() {
        // Each tool of a namespace becomes one of its own in another dialect.
        let inner_tools = if dialect == Dialect::Responses { items(json.field("tools")).count() } else { 0 };
        if inner_tools > 0 && text(json.field("name")).to_str().len() > MAX_NAMESPACE_BYTES {
            return Err(format!("the name of a namespace is over the limit of {MAX_NAMESPACE_BYTES} bytes"));
        }
        for _ in 0..=inner_tools {
            allowance.take_tool()?;
        }
        tools.push(match hosted_kind(&json, dialect) {
            Some(kind) => ToolDefinition::Hosted { kind, definition: Raw { dialect, json } },
            None => ToolDefinition::Callers(Raw { dialect, json }),
        });
    }
    Ok(tools)
}

/// The tools that a turn defines, which join those of the request.
pub(crate) fn read_tools_in_turn(
    list: Json,
    dialect: Dialect,
    allowance: &mut Allowance,
) -> Result<Vec<ToolDefinition>, String> {
    let in_turn = |tool| match tool {
        ToolDefinition::Callers(definition) => Ok(ToolDefinition::InTurn(definition)),
        _ => Err("a tool that the provider runs must be in `tools`, and not in the conversation".to_owned()),
    };
    read_tools(Some(list), dialect, allowance)?.into_iter().map(in_turn).collect()
}

/// The provider runs any other kind of tool.
fn is_run_by_caller(kind: &str, tool: &Json, dialect: Dialect) -> bool {
    let is = |value: Option<Json>, word: &str| value == Some(Json::of(word));
    match (dialect, kind) {
        (_, "custom") | (Dialect::Chat | Dialect::Responses, "function") => true,
        (Dialect::Responses, "namespace" | "local_shell" | "apply_patch" | "computer" | "computer_use_preview") => true,
        (Dialect::Responses, "tool_search") => is(tool.field("execution"), "client"),
        (Dialect::Responses, "shell") => is(tool.field("environment").and_then(|place| place.field("type")), "local"),
        (Dialect::Anthropic, _) => ANTHROPIC_CLIENT_TOOLS.iter().any(|start| kind.starts_with(start)),
        _ => false,
    }
}

fn hosted_kind(tool: &Json, dialect: Dialect) -> Option<Text> {
    let is_hosted = |kind: &Text| !is_run_by_caller(&kind.to_str(), tool, dialect);
    let mut has_kind = false;
    let mut other_field = None;
    for (name, value) in tool.fields() {
        // Every spelling and repeat of the field counts, since servers differ in which they read.
        if !name.to_str().eq_ignore_ascii_case("type") {
            other_field = other_field.or(Some(name).filter(is_hosted));
        } else if let Some(kind) = value.text() {
            if is_hosted(&kind) {
                return Some(kind);
            }
            has_kind = true;
        }
    }
    // Gemini's tools have no type, and are named by their one field.
    other_field.filter(|_| !has_kind && dialect == Dialect::Chat)
}
