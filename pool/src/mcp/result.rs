//! A tool's result as the text that a model is given.

use crate::tool::Output;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

pub(super) fn read_result(result: CallToolResult) -> Output {
    let has_own_text = result.content.iter().filter_map(ContentBlock::as_text).any(|part| !part.text.trim().is_empty());
    let mut texts: Vec<String> = result.content.into_iter().map(part_as_text).collect();
    // A server should repeat its structured content as text, and some send an empty text or an image instead.
    if let Some(structured) = result.structured_content.filter(|_| !has_own_text) {
        texts.retain(|text| !text.trim().is_empty());
        texts.insert(0, structured.to_string());
    }
    let text = texts.join("\n");
    if result.is_error == Some(true) { Err(text) } else { Ok(text) }
}

/// A part's own text, its embedded resource's, or its link.
fn part_as_text(part: ContentBlock) -> String {
    let kind = match part {
        ContentBlock::Text(part) => return part.text,
        ContentBlock::ResourceLink(link) => return link.uri,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => return text,
            _ => "resource",
        },
        ContentBlock::Image(_) => "image",
        ContentBlock::Audio(_) => "audio",
        _ => "other",
    };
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
            (json!([{"type": "resource", "resource": {"uri": "a:b", "text": "Hi"}}]), "{\"a\":1}\nHi"),
            (json!([{"type": "resource_link", "uri": "a:b", "name": "b"}]), "{\"a\":1}\na:b"),
        ] {
            let result = serde_json::from_value(json!({"content": content, "structuredContent": {"a": 1}})).unwrap();
            assert_eq!(read_result(result).unwrap(), expected);
        }
    }
}
