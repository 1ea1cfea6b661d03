//! Replies in JSON, whole or broken.

use super::{Answer, Value, pattern, question::Question, value::MAX_VALUE_BYTES};
use crate::Json;
use regex::Regex;
use std::sync::LazyLock;

/// Fields in which a model shows its working. No two replies have the same.
const WORKING: &str = "reasoning reason explanation rationale justification thought thoughts thinking analysis steps \
    stepbystep chainofthought work working solution confidence";
/// With no answer beside it, a shorter field is content, whatever its name.
const LEAST_PROSE_BYTES: usize = 80;

/// The JSON that a reply is, with or without a Markdown fence around it.
pub fn json_in(reply: &str) -> Option<Json> {
    let text = unfenced(reply);
    text.starts_with(['{', '[']).then(|| Json::parse(text.to_owned()).ok())?
}

/// The JSON of a reply's only fenced block, which may have prose around it.
pub fn fenced_json(reply: &str) -> Option<Json> {
    let (start, end) = (reply.find("```")?, reply.rfind("```")?);
    json_in(&reply[start..end])
}

/// After prose, JSON may be an example. It is the answer only if it says so.
pub(super) fn fenced_answer(text: &str, question: &Question) -> Option<Answer> {
    let json = fenced_json(text).filter(|json| json.field("answer").is_some())?;
    whole_reply(json.as_str(), question)
}

fn unfenced(reply: &str) -> &str {
    let Some(fenced) = reply.trim().strip_prefix("```") else { return reply.trim() };
    let inside = fenced.strip_prefix("json").or(fenced.strip_prefix("JSON")).unwrap_or(fenced);
    inside.strip_suffix("```").unwrap_or(inside).trim()
}

/// An object comes to all its fields but the working, or to the value of `answer` if no other is left.
pub(super) fn whole_reply(reply: &str, question: &Question) -> Option<Answer> {
    let json = json_in(reply)?;
    if json.is_list() {
        return Some(of_json(&json));
    }
    let plain_name = |name: &crate::Text| name.to_str().to_lowercase().replace(['_', ' ', '-'], "");
    let is_answer = |name: &str| name == "answer" || name == "finalanswer";
    let has_answer = json.fields().any(|(name, _)| is_answer(&plain_name(&name)));
    let mut kept = Vec::new();
    let mut kept_bytes = 0;
    for (name, value) in json.fields() {
        let plain = plain_name(&name);
        let is_prose = value.text().is_some() && value.as_str().len() >= LEAST_PROSE_BYTES;
        let is_listed = WORKING.split_whitespace().any(|working| working == plain);
        let is_working = is_listed && (has_answer || is_prose && plain != "solution");
        if is_answer(&plain) || !is_working {
            kept_bytes += name.as_written().len() + value.as_str().len();
            kept.push((name.to_string(), value));
        }
        if kept_bytes > MAX_VALUE_BYTES {
            return Some(Answer::Open);
        }
    }
    Some(match kept.as_slice() {
        [(_, answer)] if has_answer => of_field(answer, question),
        [] if json.fields().next().is_some() => Answer::Open,
        _ => of_json(&Json::object(kept.iter().map(|(name, value)| (name.as_str(), value.clone())))),
    })
}

/// Models break their JSON with LaTeX's backslashes and with quotes, and put it after prose.
pub(super) fn answer_field(text: &str, question: &Question) -> Option<Answer> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i)"(?:final[_ ]?)?answer"\s*:\s*"#));
    static LAST_VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(.*?),?\s*\}?\s*(?:```[^`]*)?\z"));
    static ENDS_OBJECT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*\}\s*(?:```|\n|\z)"));
    let after = &text[FIELD.find_iter(text).last()?.end()..];
    if let Some(value) = Json::at_start_of(after).filter(|value| ENDS_OBJECT.is_match(&after[value.as_str().len()..])) {
        return Some(of_field(&value, question));
    }
    let written = LAST_VALUE.captures(after)?.get(1)?.as_str();
    match written.strip_prefix('"') {
        Some(rest) => rest.strip_suffix('"').map(|inside| Answer::of_stated(&inside.replace("\\\\", "\\"), question)),
        // A number that the reply ends on may have been cut short.
        None => after.contains('}').then(|| Answer::of(written)),
    }
}

/// It began an object with its working, and never came to an answer.
pub(super) fn stops_in_its_working(reply: &str) -> bool {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^\{\s*"(\w+)"\s*:"#));
    let opening = OPENING.captures(unfenced(reply));
    opening.is_some_and(|opening| WORKING.split_whitespace().any(|working| working.eq_ignore_ascii_case(&opening[1])))
}

fn of_field(value: &Json, question: &Question) -> Answer {
    match value.text() {
        // Unescaped, LaTeX's "\frac", "\boxed" and "\text" begin with JSON's control characters.
        Some(text) => {
            let text = text.to_str().replace('\u{c}', "\\f").replace('\u{8}', "\\b").replace("\text{", "\\text{");
            Answer::of_stated(&text, question)
        }
        None if value.is_null() => Answer::Missing,
        None => of_json(value),
    }
}

fn of_json(json: &Json) -> Answer {
    of_value(json.compact().as_str())
}

pub(super) fn of_value(text: &str) -> Answer {
    if text.len() > MAX_VALUE_BYTES { Answer::Open } else { Answer::Value(Value::of(text)) }
}
