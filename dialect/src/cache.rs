//! What a request asks of an upstream's prompt cache, and what the upstream's usage says of it.

use atlas_router_core::{Json, Prompt};

/// No field with a meaning has a longer name.
const MAX_NAME_BYTES: usize = 64;
/// LiteLLM has the deepest count, in `prompt_tokens_details.cache_creation_token_details`.
const MAX_DEPTH: usize = 3;

/// Whether the request has a cache marker anywhere. Anthropic caches nothing without one.
pub(crate) fn has_cache_marker(prompt: &Prompt) -> bool {
    prompt.messages.iter().any(|message| !message.cache_markers.is_empty())
        || prompt.parameters.unknown.iter().any(|(name, _)| name == "cache_control")
        || mentions(prompt, "cache_control", "{")
}

/// Whether any of its markers asks for the cache that lasts an hour, which costs more to write to.
pub fn asks_for_hour_cache(prompt: &Prompt) -> bool {
    mentions(prompt, "ttl", r#""1h""#)
}

/// A marker may be at any depth of a turn, a tool or a parameter. Inside a string its quotes would be escaped.
fn mentions(prompt: &Prompt, name: &str, start_of_value: &str) -> bool {
    let field = format!(r#""{name}":{start_of_value}"#);
    let turns = prompt.messages.iter().flat_map(|message| {
        let markers = message.cache_markers.iter().map(|(_, marker)| marker);
        message.original().iter().chain(markers)
    });
    let parameters = prompt.parameters.unknown.iter().map(|(_, value)| value);
    let tools = prompt.parameters.tools.iter().map(|tool| tool.json());
    let mut pieces = turns.chain(parameters).map(|piece| piece.json.clone()).chain(tools);
    // To make a piece compact is to copy it, which most can be spared.
    let may_have_name = |piece: &Json| piece.as_str().contains(name) || piece.as_str().contains("\\u00");
    pieces.any(|piece| may_have_name(&piece) && piece.compact().as_str().contains(&field))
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
}
