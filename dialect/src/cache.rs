//! What a request asks of an upstream's prompt cache, and what the upstream's usage says of it.

use atlas_router_core::{Json, Prompt};

/// No field with a meaning has a longer name.
const MAX_NAME_BYTES: usize = 64;
/// LiteLLM has the deepest count, in `prompt_tokens_details.cache_creation_token_details`.
const MAX_DEPTH: usize = 3;
/// The fields that hold blocks, calls or tools. In a schema or a call's arguments, `cache_control` is only a name.
const MARKED_FIELDS: [&str; 6] = ["content", "source", "tool_calls", "function", "tool", "definition"];
/// The deepest is on a block of a document in a tool's result.
const MAX_MARKER_DEPTH: usize = 5;

/// Whether the request has a cache marker. Anthropic caches nothing without one.
pub(crate) fn has_cache_marker(prompt: &Prompt) -> bool {
    prompt.messages.iter().any(|message| !message.cache_markers.is_empty())
        || prompt.parameters.unknown.iter().any(|(name, _)| name == "cache_control")
        || pieces_that_may_have(prompt, "cache_control").any(|piece| is_marked(&piece, MAX_MARKER_DEPTH))
}

fn is_marked(piece: &Json, depth: usize) -> bool {
    let mut inner = piece.items().chain(piece.pick(MARKED_FIELDS).into_iter().flatten());
    piece.field("cache_control").is_some_and(|marker| marker.is_object())
        || (depth > 0 && inner.any(|inner| is_marked(&inner, depth - 1)))
}

/// Whether any of its markers asks for the cache that lasts an hour, which costs more to write to.
pub fn asks_for_hour_cache(prompt: &Prompt) -> bool {
    // To miss one would make a bill too low, so any depth counts. Inside a string the quotes would be escaped.
    pieces_that_may_have(prompt, "ttl").any(|piece| piece.compact().as_str().contains(r#""ttl":"1h""#))
}

/// The turns, tools and parameters that may have a field of this name. Most can be spared a closer look.
fn pieces_that_may_have(prompt: &Prompt, name: &str) -> impl Iterator<Item = Json> {
    let turns = prompt.messages.iter().flat_map(|message| {
        let markers = message.cache_markers.iter().map(|(_, marker)| marker);
        message.original().iter().chain(markers)
    });
    let parameters = prompt.parameters.unknown.iter().map(|(_, value)| value);
    let tools = prompt.parameters.tools.iter().map(|tool| tool.json());
    let pieces = turns.chain(parameters).map(|piece| piece.json.clone()).chain(tools);
    pieces.filter(move |piece| piece.as_str().contains(name) || piece.as_str().contains("\\u00"))
}

/// Tokens of a prompt that were read from the cache or written to it.
#[derive(Clone, Copy, Default)]
pub(crate) struct CacheCounts {
    pub read: u64,
    pub written: u64,
    /// The part of `written` that is kept for an hour, if the upstream tells.
    pub written_for_an_hour: Option<u64>,
}

impl CacheCounts {
    /// Every gateway has names of its own, and many give a count twice. So a count is known by the words in its name,
    /// and the largest of each kind stands.
    pub fn of(usage: &Json, count: impl Fn(&Json) -> Option<u64>) -> Self {
        let mut counts = Self::default();
        let mut written_for_minutes = None;
        visit(usage, "", MAX_DEPTH, &mut |path, value| {
            let has = |words: &[&str]| words.iter().any(|word| path.contains(word));
            if !has(&["cach"]) || !has(&["token"]) || has(&["cost", "price", "miss", "uncached"]) {
                return;
            }
            let Some(tokens) = count(value) else { return };
            if has(&["1h"]) {
                counts.written_for_an_hour = counts.written_for_an_hour.max(Some(tokens));
            } else if has(&["5m"]) {
                written_for_minutes = written_for_minutes.max(Some(tokens));
            } else if has(&["creat", "writ", "caching"]) {
                counts.written = counts.written.max(tokens);
            } else if has(&["read", "hit", "cached"]) {
                counts.read = counts.read.max(tokens);
            }
        });
        let by_lifetime = counts.written_for_an_hour.unwrap_or(0).saturating_add(written_for_minutes.unwrap_or(0));
        counts.written = counts.written.max(by_lifetime);
        // Some gateways give both lifetimes as 0 when they do not know.
        let is_split_known = by_lifetime > 0;
        counts.written_for_an_hour = is_split_known.then(|| counts.written_for_an_hour.unwrap_or(0));
        counts
    }
}

/// Shows each value that is no object, with the names that lead to it: in lower case, and with nothing between words.
fn visit(object: &Json, path: &str, depth: usize, show: &mut impl FnMut(&str, &Json)) {
    for (name, value) in object.fields().filter(|(name, _)| name.as_written().len() <= MAX_NAME_BYTES) {
        let path = format!("{path}.{}", name.to_str().to_lowercase().replace('_', ""));
        if !value.is_object() {
            show(&path, &value);
        } else if depth > 1 {
            visit(&value, &path, depth - 1, show);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;
    use atlas_router_core::Dialect;
    use serde_json::json;

    #[test]
    fn a_marker_is_found_at_any_depth_and_in_any_spelling_but_not_in_text() {
        let marker = r#""cache_control": {"type": "ephemeral", "tt\u006c" : "1h"}"#;
        let block = format!(r#"{{"type": "text", "text": "Hi", {marker}}}"#);
        let result = format!(r#"[{{"type": "tool_result", "tool_use_id": "c", "content": [{block}]}}]"#);
        let quoted = Json::of(marker).to_string();
        for (content, parameters, is_found) in [
            (format!("[{block}]"), String::new(), true),
            (result, String::new(), true),
            (r#""Hi""#.into(), format!("{marker},"), true),
            (r#""Hi""#.into(), format!(r#""tools": [{{"name": "f", "input_schema": {{}}, {marker}}}],"#), true),
            (quoted, String::new(), false),
        ] {
            let body =
                format!(r#"{{"model": "m", {parameters} "messages": [{{"role": "user", "content": {content}}}]}}"#);
            let prompt = codec(Dialect::Anthropic).read_request(body.clone().into()).unwrap().prompt;
            assert_eq!([has_cache_marker(&prompt), asks_for_hour_cache(&prompt)], [is_found; 2], "{body}");
        }
    }

    #[test]
    fn an_argument_of_that_name_is_no_marker() {
        let named = json!({"cache_control": {"type": "string"}});
        let schema = json!({"type": "object", "properties": named});
        let call = json!({"type": "tool_use", "id": "c", "name": "f", "input": named});
        let chat = json!({
            "model": "m", "messages": [],
            "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
        });
        let anthropic = json!({"model": "m", "messages": [{"role": "assistant", "content": [call]}]});
        for (dialect, body) in [(Dialect::Chat, chat), (Dialect::Anthropic, anthropic)] {
            assert!(!has_cache_marker(&codec(dialect).read_request(body.to_string().into()).unwrap().prompt), "{body}");
        }
    }
}
