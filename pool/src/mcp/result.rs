//! A tool's result as the text that a model is given.

use crate::tool::Output;
use rmcp::model::CallToolResult;
use serde_json::Value;

pub(super) fn read_result(result: CallToolResult) -> Output {
    let mut texts = Vec::new();
    let mut has_own_text = false;
    for part in &result.content {
        let part = serde_json::to_value(part).unwrap_or_default();
        has_own_text |= part["text"].as_str().is_some_and(|text| !text.trim().is_empty());
        texts.push(part_as_text(&part));
    }
    // A server should repeat its structured content as text, and some send an empty text or an image instead.
    if let Some(structured) = result.structured_content.filter(|_| !has_own_text) {
        texts.retain(|text| !text.trim().is_empty());
        texts.insert(0, structured.to_string());
    }
    let text = texts.join("\n");
    if result.is_error == Some(true) { Err(text) } else { Ok(text) }
}

/// A part's own text, its embedded resource's, or its link.
fn part_as_text(part: &Value) -> String {
    for field in [&part["text"], &part["resource"]["text"], &part["uri"]] {
        if let Some(text) = field.as_str() {
            return text.to_owned();
        }
    }
    let kind = part["type"].as_str().unwrap_or("other");
    format!("[{kind} content, which cannot be shown]")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn structured_content_is_shown_unless_there_is_text() {
        let text = |text: &str| json!({"type": "text", "text": text});
        let image = json!({"type": "image", "data": "", "mimeType": "image/png"});
        for (content, expected) in [
            (json!([]), r#"{"a":1}"#),
            (json!([text("")]), r#"{"a":1}"#),
            (json!([text(" \n"), text("")]), r#"{"a":1}"#),
            (json!([text(""), image]), "{\"a\":1}\n[image content, which cannot be shown]"),
            (json!([text("a is 1")]), "a is 1"),
        ] {
            let result = serde_json::from_value(json!({"content": content, "structuredContent": {"a": 1}})).unwrap();
            assert_eq!(read_result(result).unwrap(), expected);
        }
    }
}
