//! The checks that need only a reply and its request, in whichever dialect that came.

use crate::{
    chat::TaskParameters,
    fields::type_of,
    fit::{Callable, Input},
};
use atlas_router_core::{
    Check, Checks, FinishReason, Json, Parameters, Reply, ToolCall, ToolDefinition, answer, schema,
};

/// Bounds the work on one reply. Models make a few calls at once.
const CALLS_CHECKED: usize = 16;

pub fn check_reply(reply: &Reply, parameters: &Parameters) -> Checks {
    let is_cut_short = reply.finish_reason.is_out_of_room() || reply.finish_reason == FinishReason::ContentFilter;
    let refuses = !reply.refusal().is_empty();
    let checks = Checks::default()
        .with(Check::Finished, Some(!is_cut_short))
        .with(Check::Answered, Some(!refuses && !answer::declines(reply.text.trim())));
    if !reply.tool_calls.is_empty() {
        return checks.with(Check::ToolCalls, calls_fit(&reply.tool_calls, parameters));
    }
    // Each dialect lets a model refuse in place of giving the format.
    if refuses || parameters.response_format.is_none() {
        return checks;
    }
    checks.with(
        Check::ResponseFormat,
        TaskParameters::response_format(parameters).and_then(|format| text_fits(&reply.text, &format)),
    )
}

/// As a caller's parser would take it, so a Markdown fence fails. `None` for a format that is not JSON.
fn text_fits(text: &str, format: &Json) -> Option<bool> {
    let schema = match &*type_of(format) {
        "json_object" => Json::object([("type", Json::of("object"))]),
        "json_schema" => format.field("json_schema")?.field("schema").unwrap_or_else(|| Json::of(&true)),
        _ => return None,
    };
    Some(Json::parse(text.to_owned()).is_ok_and(|json| schema::fits(&json, &schema)))
}

/// `None` if the request has no tools.
fn calls_fit(calls: &[ToolCall], parameters: &Parameters) -> Option<bool> {
    parameters.tools.first()?;
    Some(calls.iter().take(CALLS_CHECKED).all(|call| call_fits(call, parameters)))
}

fn call_fits(call: &ToolCall, parameters: &Parameters) -> bool {
    let fits = |schema: Option<&Json>| {
        let arguments = call.parsed_arguments().filter(Json::is_object);
        arguments.is_some_and(|arguments| schema.is_none_or(|schema| schema::fits(&arguments, schema)))
    };
    let mut may_be_another_kind = false;
    for tool in &parameters.tools {
        let callables = match tool {
            ToolDefinition::Function(function) if function.name == call.name.to_str() => {
                return fits(Some(&function.parameters));
            }
            ToolDefinition::Function(_) => continue,
            ToolDefinition::Callers(raw) | ToolDefinition::InTurn(raw) => Callable::all_in(raw),
            ToolDefinition::Hosted { .. } => None,
        };
        // Such as a provider's own shell, whose name and arguments the request does not give.
        may_be_another_kind |= callables.is_none();
        match callables.into_iter().flatten().find(|callable| callable.is_called_by(call)) {
            Some(Callable { input: Input::FreeText, .. }) => return type_of(&call.json()).starts_with("custom"),
            Some(callable) => return fits(callable.function.parameters.as_ref()),
            None => {}
        }
    }
    may_be_another_kind
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_core::Delta;
    use serde_json::{Value, json};

    fn failed(reply: &Reply, tools: Option<Value>, format: Option<Value>) -> Vec<Check> {
        let (tools, response_format) = (tools.as_ref().map(Json::of), format.as_ref().map(Json::of));
        let parameters =
            TaskParameters { tools, response_format, ..TaskParameters::default() }.into_parameters().unwrap();
        check_reply(reply, &parameters).failed().collect()
    }

    fn schema() -> Value {
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})
    }

    #[test]
    fn json_must_parse_and_fit_its_schema() {
        let format = json!({"type": "json_schema", "json_schema": {"name": "a", "schema": schema()}});
        for (text, fits_any, fits_schema) in [
            (" {\"n\": 1}\n", true, true),
            (r#"{"n": "1"}"#, true, false),
            ("[]", false, false),
            (r#"{"n": 1"#, false, false),
            ("```json\n{\"n\": 1}\n```", false, false),
        ] {
            let fits = |format| failed(&Reply::from_text(text.into()), None, Some(format)).is_empty();
            assert_eq!((fits(json!({"type": "json_object"})), fits(format.clone())), (fits_any, fits_schema), "{text}");
        }
        let mut refusal = Reply::default();
        refusal.add(Delta::Refusal("No.".into()));
        assert_eq!(failed(&refusal, None, Some(format)), [Check::Answered]);
    }

    #[test]
    fn a_call_must_name_a_tool_and_fit_its_parameters() {
        let tools = json!([{"type": "function", "function": {"name": "f", "parameters": schema()}}]);
        for (name, arguments, fits) in
            [("f", r#"{"n": 1}"#, true), ("g", r#"{"n": 1}"#, false), ("f", "{}", false), ("f", r#"{"n": 1"#, false)]
        {
            let reply = Reply { tool_calls: vec![ToolCall::new(name, arguments)], ..Reply::default() };
            assert_eq!(failed(&reply, Some(tools.clone()), None).is_empty(), fits, "{name}({arguments})");
        }
    }
}
