//! Keeps a server's messages from taking many times their size once rmcp has parsed them into trees.

use atlas_router_core::Json;
use bytes::Bytes;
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
    let refusal = json!({"code": INTERNAL_ERROR, "message": "the server's reply has too many values for its size"});
    let outcome = match result.and_then(|result| as_text(&result)).filter(Json::fits_a_tree) {
        Some(result) => ("result", result),
        None => ("error", Json::of(&refusal)),
    };
    Some(Json::object([("jsonrpc", Json::of("2.0")), ("id", id), outcome]))
}

/// A tool's result without its structured content, which reaches the model only as text in any case.
fn as_text(result: &Json) -> Option<Json> {
    let [content, structured, is_error] = result.pick(["content", "structuredContent", "isError"]);
    let content = match (content, structured) {
        (Some(content), _) if content.items().any(|part| has_text(&part)) => content,
        (content, Some(structured)) => {
            let mut parts = vec![Json::object([("type", Json::of("text")), ("text", Json::of(structured.as_str()))])];
            parts.extend(content.iter().flat_map(Json::items));
            Json::list(parts)
        }
        (content, None) => content?,
    };
    Some(Json::object([("content", content), ("isError", is_error.unwrap_or_else(|| Json::of(&false)))]))
}

fn has_text(part: &Json) -> bool {
    let Some(text) = part.field("text") else { return false };
    serde_json::from_str::<String>(text.as_str()).is_ok_and(|text| !text.trim().is_empty())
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
        assert_eq!(safe(format!(r#"{{"content": {dense}}}"#))["error"]["code"], INTERNAL_ERROR);
        assert_eq!(made_safe(format!("{dense} and no JSON").into()), None);
    }
}
