//! The graders of JSON replies and of tool calls.

use atlas_router_core::{
    ToolCall,
    answer::{fenced_json, json_in, without_reasoning},
    schema::equal,
};
use atlas_router_profiler::log::Reference;
use serde_json::{Value, json};

/// A sheet holds JSON as text.
pub(super) fn expected_json(reference: &Reference) -> Option<Value> {
    json_in(reference.as_str())?.to_tree().ok()
}

/// The share of the reference's fields that the reply has right. Other fields do not count.
pub(super) fn json_score(reply: &str, reference: &Reference) -> f64 {
    let reply = without_reasoning(reply);
    let after_label = || json_in(reply.rsplit_once("Answer:")?.1);
    let given = json_in(reply).or_else(|| fenced_json(reply)).or_else(after_label).and_then(|json| json.to_tree().ok());
    given.zip(expected_json(reference)).map_or(0.0, |(given, expected)| share_right(&given, &expected))
}

fn share_right(given: &Value, expected: &Value) -> f64 {
    match (given, expected) {
        (Value::Object(given), Value::Object(expected)) if !expected.is_empty() => {
            let scores = expected.iter().filter_map(|(name, field)| Some(share_right(given.get(name)?, field)));
            scores.fold(0.0, |sum, score| sum + score) / expected.len() as f64
        }
        (Value::Array(given), Value::Array(expected)) if !expected.is_empty() => {
            let scores = given.iter().zip(expected).map(|(given, expected)| share_right(given, expected));
            scores.fold(0.0, |sum, score| sum + score) / expected.len().max(given.len()) as f64
        }
        (Value::String(given), Value::String(expected)) => {
            f64::from(given.trim().to_lowercase() == expected.trim().to_lowercase())
        }
        _ => f64::from(equal(given, expected)),
    }
}

/// Each as its name and its arguments. An empty list says that no tool should be called.
pub(super) fn expected_calls(reference: &Reference) -> Option<Vec<Value>> {
    match expected_json(reference)? {
        Value::Array(calls) => calls.iter().map(expected_call).collect(),
        call => Some(vec![expected_call(&call)?]),
    }
}

/// Bare, or as any dialect writes one.
fn expected_call(call: &Value) -> Option<Value> {
    let call = call.get("function").unwrap_or(call);
    let arguments = match ["arguments", "input", "args", "parameters"].iter().find_map(|key| call.get(key)) {
        Some(Value::String(text)) => serde_json::from_str(text).ok()?,
        Some(other) => other.clone(),
        None if call.as_object()?.len() == 1 => json!({}),
        None => return None,
    };
    Some(json!([call["name"].as_str()?, arguments]))
}

/// The same calls, in any order, with the same arguments by value.
pub(super) fn calls_are_right(calls: &[ToolCall], reference: &Reference) -> bool {
    let mut expected = expected_calls(reference).unwrap_or_default();
    for call in calls {
        let arguments = call.parsed_arguments().and_then(|arguments| arguments.to_tree().ok());
        let given = json!([call.name.to_str(), arguments]);
        let Some(at) = expected.iter().position(|expected| equal(expected, &given)) else { return false };
        expected.swap_remove(at);
    }
    expected.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_graded_field_by_field() {
        let reference = Reference::Text(r#"{"city": "Oslo", "days": [1, 2]}"#.into());
        for (reply, score) in [
            ("```json\n{\"days\": [1.0, 2], \"city\": \"oslo\", \"note\": 1}\n```", 1.0),
            (r#"{"city": "Oslo", "days": [1, 3]}"#, 0.75),
            (r#"{"city": "Oslo"}"#, 0.5),
            ("Here:\n```json\n{\"city\": \"Oslo\"}\n```\nEnjoy!", 0.5),
            (r#"{"city": "Oslo", "days": [1, 2]"#, 0.0),
        ] {
            assert_eq!(json_score(reply, &reference), score, "{reply}");
        }
    }

    #[test]
    fn tool_calls_are_right_only_if_all_are() {
        let both = r#"[{"name": "f", "arguments": {"n": 1}}, {"function": {"name": "g", "arguments": "{}"}}]"#;
        let [f, g, other] = [("f", r#"{"n": 1.0}"#), ("g", ""), ("f", r#"{"n": 2}"#)];
        for (calls, reference, expected) in
            [(vec![g, f], both, true), (vec![f], both, false), (vec![other, g], both, false), (vec![], "[]", true)]
        {
            let calls: Vec<_> = calls.iter().map(|(name, arguments)| ToolCall::new(name, arguments)).collect();
            assert_eq!(calls_are_right(&calls, &Reference::Text(reference.into())), expected, "{calls:?}");
        }
    }
}
