//! Keeps a server's messages from taking many times their size once rmcp has parsed them into trees.

use atlas_router_core::Json;
use bytes::Bytes;
use serde::Serialize;
use serde_json::json;

/// From the JSON-RPC specification.
const INTERNAL_ERROR: i32 = -32603;
/// The router's own ids are short numbers.
const MAX_ID_BYTES: usize = 64;
pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The message to hand to rmcp in place of `message`. There is none for what is not JSON, or is not awaited.
pub(super) fn made_safe(message: Bytes) -> Option<Json> {
    let message = Json::parse(message).ok()?;
    if message.fits_a_tree() {
        return Some(message);
    }
    let [id, method, result] = message.pick(["id", "method", "result"]);
    let id = id.filter(|id| method.is_none() && id.as_str().len() <= MAX_ID_BYTES)?;
    let as_text = result.and_then(|result| as_text(&id, &result)).filter(Json::fits_a_tree);
    as_text.or_else(|| {
        let refusal = json!({"code": INTERNAL_ERROR, "message": "the server's reply has too many values for its size"});
        Some(Json::object([("jsonrpc", Json::of("2.0")), ("id", id), ("error", Json::of(&refusal))]))
    })
}

/// The reply with a tool's result and without its structured content, which reaches the model only as text in any case.
fn as_text(id: &Json, result: &Json) -> Option<Json> {
    let [content, structured, is_error] = result.pick(["content", "structuredContent", "isError"]);
    let is_a_tools_result = content.is_some() || structured.is_some();
    if !is_a_tools_result || !content.iter().all(Json::fits_a_tree) {
        return None;
    }
    let own_parts = || content.iter().flat_map(Json::items);
    let mut parts: Vec<Part> = own_parts().map(Part::Own).collect();
    if let Some(structured) = structured.as_ref().filter(|_| !own_parts().any(|part| has_text(&part))) {
        parts.insert(0, Part::Text { text: structured.as_str() });
    }
    let result = ToolResult { content: parts, is_error };
    Some(Json::of(&Reply { jsonrpc: "2.0", id, result }))
}

/// Written in one pass, since a text of megabytes would otherwise be copied at each level.
#[derive(Serialize)]
struct Reply<'a> {
    jsonrpc: &'a str,
    id: &'a Json,
    result: ToolResult<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    content: Vec<Part<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    is_error: Option<Json>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Part<'a> {
    Text {
        text: &'a str,
    },
    #[serde(untagged)]
    Own(Json),
}

fn has_text(part: &Json) -> bool {
    let text = part.field("text").and_then(|text| text.text());
    text.is_some_and(|text| !text.to_str().trim().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dense_result_becomes_text_or_an_error() {
        let dense = format!("[{}0]", "{\"a\":0},".repeat(100_000));
        let safe = |result: String| {
            let message = format!(r#"{{"jsonrpc": "2.0", "id": 7, "result": {result}}}"#);
            made_safe(message.into()).unwrap().to_tree().unwrap()
        };
        for content in ["[]", r#"[{"type": "text", "text": "\n"}]"#] {
            let structured = safe(format!(r#"{{"content": {content}, "structuredContent": {dense}}}"#));
            assert!(structured["id"] == 7 && structured["result"]["content"][0]["text"] == dense);
        }
        let linked = safe(format!(r#"{{"content": [{{"uri": "file:///a"}}], "structuredContent": {dense}}}"#));
        assert_eq!(linked["result"]["content"][1]["uri"], "file:///a");
        for other in [r#""content""#, r#""structuredContent": {}, "content""#, r#""tools""#] {
            assert_eq!(safe(format!("{{{other}: {dense}}}"))["error"]["code"], INTERNAL_ERROR);
        }
        assert_eq!(made_safe(format!("{dense} and no JSON").into()), None);
    }
}
