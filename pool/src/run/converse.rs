//! The loop in which a model calls a tool's functions until it answers.

use super::{instructed, record};
use crate::{
    Meter, Reply,
    endpoint::Slot,
    tool::{Output, Session},
};
use atlas_router_core::{Content, Failure, FailureKind, Message, Prompt, text::unfence};
use serde_json::{Map, Value, json};

pub(super) async fn converse(
    slot: &Slot<'_>,
    session: &mut dyn Session,
    request: &Prompt,
    meter: &mut Meter,
) -> Result<Reply, Failure> {
    let native = slot.endpoint.spec.abilities.native_tools;
    let mut prompt = instructed(request, &session.instructions());
    if !native {
        prompt = instructed(&prompt, &calling_in_text(&session.functions()));
    }
    let (mut failures, mut told_to_finish) = (0, false);
    loop {
        if native {
            prompt.parameters.extra.insert("tools".into(), session.functions().into());
        }
        let reply = slot.complete(&prompt, 0, meter, None).await?;
        let calls = if native { reply.tool_calls.clone() } else { call_in_text(&reply.text).into_iter().collect() };
        if calls.is_empty() {
            return Ok(reply);
        }
        let budget = session.budget();
        if told_to_finish {
            return Err(
                FailureKind::NoAnswer.because(format!("the model used up its {budget} tool calls without answering"))
            );
        }
        prompt.messages.push(assistant_turn(reply));
        for call in calls {
            let output = if meter.tool_calls < budget {
                run_call(session, &call["function"], meter).await?
            } else {
                told_to_finish = true;
                Err(format!("all {budget} tool calls are used: answer with what you have"))
            };
            failures = if output.is_ok() { 0 } else { failures + 1 };
            let text = match output {
                Err(error) if failures > session.patience() && !told_to_finish => {
                    return Err(FailureKind::NoAnswer.because(format!("the tool failed {failures} times: {error}")));
                }
                Err(error) => format!("Error: {error}"),
                Ok(text) => text,
            };
            prompt.messages.push(match native {
                true => Message { extra: field("tool_call_id", call["id"].clone()), ..Message::new("tool", text) },
                false => Message::new("user", format!("Tool result:\n{text}")),
            });
        }
    }
}

async fn run_call(session: &mut dyn Session, function: &Value, meter: &mut Meter) -> Result<Output, Failure> {
    let name = function["name"].as_str().unwrap_or_default();
    let arguments = match &function["arguments"] {
        Value::String(text) if !text.trim().is_empty() => serde_json::from_str(text),
        Value::String(_) | Value::Null => Ok(json!({})),
        parsed => Ok(parsed.clone()),
    };
    let (before, shown) =
        (meter.tool_calls, format!("{name}({})", arguments.as_ref().unwrap_or(&function["arguments"])));
    let output = match arguments {
        Ok(arguments) => session.call(name, arguments, meter).await?,
        Err(error) => Err(format!("the arguments are not JSON: {error}")),
    };
    // A call that reached no tool still counts, or a confused model would never run out.
    meter.tool_calls = meter.tool_calls.max(before + 1);
    record(meter, &shown, &output);
    Ok(output)
}

fn assistant_turn(reply: Reply) -> Message {
    Message {
        role: "assistant".into(),
        content: (!reply.text.is_empty()).then_some(Content::Text(reply.text)),
        extra: if reply.tool_calls.is_empty() { Map::new() } else { field("tool_calls", reply.tool_calls.into()) },
    }
}

fn field(name: &str, value: Value) -> Map<String, Value> {
    Map::from_iter([(name.to_owned(), value)])
}

fn calling_in_text(functions: &[Value]) -> String {
    let listed: Vec<String> = functions.iter().map(|function| function["function"].to_string()).collect();
    format!(
        "To call a function, reply with one JSON object and nothing else, as in \
         {{\"name\": \"get_weather\", \"arguments\": {{\"city\": \"Oslo\"}}}}. \
         To answer, reply in plain text. The functions are:\n{}",
        listed.join("\n")
    )
}

fn call_in_text(text: &str) -> Option<Value> {
    let call: Value = serde_json::from_str(unfence(text)).ok()?;
    (call["name"].is_string() && call.get("arguments").is_some()).then(|| json!({"function": call}))
}
