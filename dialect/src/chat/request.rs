//! A request: read from a caller, and written for an upstream.

use super::{
    messages::{read_messages, write_message},
    own, raw, string,
};
use crate::{
    Allowance, MAX_STOPS,
    pricing::{KNOWN_PARAMETERS, is_withheld_tool, withheld_as},
    writer::Writer,
};
use atlas_router_core::{Function, Json, Parameters, Prompt, Raw, Text, ToolDefinition};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;

/// Their results would be lost on the way back.
const UNSUPPORTED_PARAMETERS: [&str; 3] = ["logprobs", "functions", "audio"];
/// Servers refuse these in a request that has no tools.
const TOOL_PARAMETERS: [&str; 2] = ["tool_choice", "parallel_tool_calls"];
/// The kinds of tool that the caller runs. The provider runs any other.
const CALLERS_TOOLS: [&str; 2] = ["function", "custom"];

pub struct CallerRequest {
    pub model: String,
    pub prompt: Prompt,
    pub stream: bool,
    pub include_usage: bool,
}

/// The result shares the bytes of `body`.
pub fn read_request(body: Bytes) -> Result<CallerRequest, String> {
    let allowance = &mut Allowance::for_request(body.len());
    let body = Json::parse(body).map_err(|error| format!("the request is not JSON: {error}"))?;
    if !body.is_object() {
        return Err("the request must be a JSON object".into());
    }
    let mut parameters = Parameters::default();
    let mut known = [const { None }; KNOWN_PARAMETERS.len()];
    for (name, value) in body.fields() {
        let name = name.to_str();
        if let Some(at) = KNOWN_PARAMETERS.iter().position(|known| *known == name) {
            if known[at].replace(value).is_some() {
                return Err(format!("`{name}` is given twice"));
            }
        } else if is_unsupported(&name, &value) {
            return Err(format!("`{name}` is not supported"));
        } else {
            allowance.take_piece()?;
            parameters.unknown.push((name.into_owned(), raw(value)));
        }
    }
    let [
        model,
        messages,
        max_tokens,
        max_completion_tokens,
        temperature,
        stop,
        stream,
        stream_options,
        n,
        tools,
        format,
    ] = known.map(|value: Option<Json>| value.filter(|value| !value.is_null()));

    if scalar::<u32>(n, "n", "1")?.is_some_and(|n| n != 1) {
        return Err("`n` must be 1".into());
    }
    let max_tokens = scalar(max_tokens, "max_tokens", "a whole number")?;
    let max_completion_tokens = scalar(max_completion_tokens, "max_completion_tokens", "a whole number")?;
    parameters.max_output_tokens = max_completion_tokens.or(max_tokens);
    parameters.temperature = scalar(temperature, "temperature", "a number")?;
    parameters.stop = stop.map(read_stop).transpose()?.unwrap_or_default();
    parameters.tools = tools.map(|tools| read_tools(&tools, allowance)).transpose()?.unwrap_or_default();
    parameters.response_format = format.and_then(read_format);
    let messages = read_messages(&messages.ok_or("`messages` is required")?, allowance)?;
    let include_usage = stream_options.and_then(|options| options.field("include_usage")?.scalar());
    Ok(CallerRequest {
        model: model.and_then(|model| model.text()).ok_or("`model` is required, as a string")?.to_string(),
        prompt: Prompt { messages, parameters },
        stream: scalar(stream, "stream", "true or false")?.unwrap_or(false),
        include_usage: include_usage.unwrap_or(false),
    })
}

/// `None` for plain text.
pub(super) fn read_format(format: Json) -> Option<Raw> {
    (string(format.field("type")) != "text").then(|| raw(format))
}

fn is_unsupported(name: &str, value: &Json) -> bool {
    let is_set = !matches!(value.as_str(), "null" | "false");
    is_set && UNSUPPORTED_PARAMETERS.iter().any(|unsupported| unsupported.eq_ignore_ascii_case(name))
}

fn scalar<T: for<'de> Deserialize<'de> + Copy>(
    value: Option<Json>,
    name: &str,
    kind: &str,
) -> Result<Option<T>, String> {
    value.map(|value| value.scalar().ok_or_else(|| format!("`{name}` must be {kind}"))).transpose()
}

fn read_stop(stop: Json) -> Result<Vec<String>, String> {
    // One past the limit is enough for the request to be refused.
    let stops = if stop.is_list() { stop.items().take(MAX_STOPS + 1).collect() } else { vec![stop] };
    let texts: Option<_> = stops.iter().map(|stop| Some(stop.text()?.to_string())).collect();
    texts.ok_or_else(|| "`stop` must be a string or a list of strings".into())
}

pub(super) fn read_tools(list: &Json, allowance: &mut Allowance) -> Result<Vec<ToolDefinition>, String> {
    if !list.is_list() {
        return Err("`tools` must be a list".into());
    }
    let mut tools = Vec::new();
    for tool in list.items() {
        allowance.take_piece()?;
        tools.push(match hosted_kind(&tool) {
            Some(kind) => ToolDefinition::Hosted { kind, definition: raw(tool) },
            None => ToolDefinition::Callers(raw(tool)),
        });
    }
    Ok(tools)
}

fn hosted_kind(tool: &Json) -> Option<Text> {
    let is_hosted = |kind: &Text| !CALLERS_TOOLS.contains(&&*kind.to_str());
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
    other_field.filter(|_| !has_kind)
}

pub struct UpstreamRequest<'a> {
    pub model: &'a str,
    pub prompt: &'a Prompt,
    pub stream: bool,
    /// The server knows `max_tokens`, and not `max_completion_tokens`.
    pub legacy_max_tokens: bool,
    /// What the caller may send although it changes the model or the price.
    pub allow_params: &'a [String],
}

impl UpstreamRequest<'_> {
    /// The body, as slices to send one after another.
    pub fn write(&self) -> Vec<Bytes> {
        let mut writer = Writer::default();
        writer.object(|writer| {
            writer.field("model").value(self.model);
            writer.field("messages").list(&self.prompt.messages, write_message);
            self.write_parameters(writer);
            if self.stream {
                writer.field("stream").value(&true);
                writer.field("stream_options").value(&json!({"include_usage": true}));
            }
        });
        writer.finish()
    }

    fn write_parameters(&self, writer: &mut Writer) {
        let Parameters { max_output_tokens, temperature, stop, tools, response_format, unknown, .. } =
            &self.prompt.parameters;
        if let Some(most) = max_output_tokens {
            writer.field(if self.legacy_max_tokens { "max_tokens" } else { "max_completion_tokens" }).value(most);
        }
        if let Some(temperature) = temperature {
            writer.field("temperature").value(temperature);
        }
        if !stop.is_empty() {
            writer.field("stop").value(stop);
        }
        let had_tools = !tools.is_empty();
        let tools: Vec<_> = tools.iter().filter(|tool| !is_withheld_tool(tool, self.allow_params)).collect();
        let has_lost_tools = had_tools && tools.is_empty();
        if !tools.is_empty() {
            writer.field("tools").list(tools, write_tool);
        }
        if let Some(format) = response_format {
            writer.field("response_format").json(own(format));
        }
        for (name, value) in unknown {
            let is_orphaned = has_lost_tools && TOOL_PARAMETERS.contains(&name.as_str());
            if !is_orphaned && withheld_as(name, self.allow_params).is_none() {
                writer.field(name).json(own(value));
            }
        }
    }
}

pub(super) fn write_tool(writer: &mut Writer, tool: &ToolDefinition) {
    match tool {
        ToolDefinition::Function(function) => writer.json(&write_function(function)),
        ToolDefinition::Callers(definition) | ToolDefinition::Hosted { definition, .. } => writer.json(own(definition)),
    }
}

/// As one of a request's `tools`.
pub fn write_function(function: &Function) -> Json {
    Json::object([("type", Json::of("function")), ("function", Json::of(function))])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chat::withheld_parameters;
    use serde_json::Value;

    fn read(fields: &str) -> Result<Prompt, String> {
        let body = format!(r#"{{"model": "auto", "messages": [{{"role": "user", "content": "Hi"}}], {fields}}}"#);
        read_request(body.into()).map(|request| request.prompt)
    }

    fn write(prompt: &Prompt, allow_params: &[String]) -> Vec<Bytes> {
        UpstreamRequest { model: "m", prompt, stream: false, legacy_max_tokens: false, allow_params }.write()
    }

    #[test]
    fn what_picks_a_model_or_a_price_is_withheld_in_any_spelling_unless_it_is_allowed() {
        let prompt = read(
            r#""seed": 7, "Model": "x", "mode\u006cs": ["x"], "ſervice_tier": "a", "serviceTier": "b", "N": 8,
               "tools": [{"type": "function"}, {"type": "function", "Type": "web_search"}, {"googleSearch": {}}]"#,
        );
        let prompt = prompt.unwrap();
        let sent = |allowed: &[String]| {
            let body: Value = serde_json::from_slice(&write(&prompt, allowed).concat()).unwrap();
            assert_eq!(body["model"], "m");
            let names: Vec<_> = body.as_object().unwrap().keys().cloned().collect();
            (names.join(" "), body["tools"].as_array().unwrap().len())
        };
        assert_eq!(sent(&[]), ("model messages tools seed".into(), 1));
        assert_eq!(withheld_parameters(&prompt.parameters, &[]), ["model", "models", "n", "service_tier", "tools"]);
        let allowed = ["service_tier".into(), "web_search".into()];
        assert_eq!(sent(&allowed), ("model messages tools seed ſervice_tier serviceTier".into(), 2));
    }

    #[test]
    fn a_large_value_is_forwarded_without_a_copy() {
        let prompt = read(&format!(r#""metadata": [{}0]"#, "0,".repeat(100_000))).unwrap();
        let received = prompt.parameters.unknown[0].1.json.as_str().as_ptr();
        assert!(write(&prompt, &[]).iter().any(|slice| slice.as_ptr() == received));
    }

    #[test]
    fn a_bad_request_names_its_field() {
        let many = |item: &str| item.repeat(5000);
        for (fields, cause) in [
            (r#""model": "again""#.to_owned(), "`model` is given twice"),
            (r#""max_tokens": -1"#.to_owned(), "`max_tokens` must be a whole number"),
            (r#""stop": [1]"#.to_owned(), "`stop` must be"),
            (r#""Logprobs": true"#.to_owned(), "`Logprobs` is not supported"),
            (format!(r#""tools": [{}0]"#, many("0,")), "too many parts"),
            (format!(r#"{}"a": 0"#, many(r#""a":0,"#)), "too many parts"),
        ] {
            let error = read(&fields).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
