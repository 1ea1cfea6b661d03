//! A tool's result as the text that a model is given.

use crate::tool::Output;
use rmcp::model::CallToolResult;
use serde::Serialize;

pub(super) fn read_result(result: CallToolResult) -> Output {
    let text = match result.structured_content {
        Some(structured) if result.content.is_empty() => structured.to_string(),
        _ => {
            let parts: Vec<String> = result.content.iter().map(part_as_text).collect();
            parts.join("\n")
        }
    };
    if result.is_error == Some(true) { Err(text) } else { Ok(text) }
}

/// A part's own text, its embedded resource's, or its link.
fn part_as_text(part: &impl Serialize) -> String {
    let part = serde_json::to_value(part).unwrap_or_default();
    for field in [&part["text"], &part["resource"]["text"], &part["uri"]] {
        if let Some(text) = field.as_str() {
            return text.to_owned();
        }
    }
    let kind = part["type"].as_str().unwrap_or("other");
    format!("[{kind} content, which cannot be shown]")
}
