//! An answer that its reply marks as one: by a box, a tag, or words such as "the answer is".

use super::{Value, markup, pattern, sentence};
use regex::Regex;
use std::sync::LazyLock;

/// What ends a marked answer, where its sentence goes on to explain it.
const EXPLANATIONS: [&str; 6] = [", because ", " because ", ", since ", ", which ", ", as ", " — "];
const DISPLAYS: [(&str, &str); 2] = [("\\[", "\\]"), ("$$", "$$")];

/// The last one, since a model may correct itself.
pub(super) fn find(text: &str) -> Option<String> {
    static MARK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?im)(?-u:\b)(?:answer|(?:correct|best) (?:option|choice))[*_]*(?:[ \t]+is(?-u:\b)[*_]*:?|[ \t]*[:：])(?:\*\*)?",
            r"|^[#* ]+(?:final )?answer[* ]*\r?$|答案(?:是|为)?[:：]?",
        ))
    });
    static HASHES: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|\s)#### +([-$]*[0-9][0-9,./]*)\z"));
    if let Some((_, tagged)) = text.rsplit_once("<answer>") {
        return tagged.split_once("</answer>").map(|(inside, _)| boxes(inside).unwrap_or_else(|| inside.trim().into()));
    }
    if let Some(found) = HASHES.captures(text) {
        return Some(found[1].into());
    }
    // A program's own variables and comments mark nothing.
    let mark = MARK.find_iter(text).last().filter(|mark| text[..mark.start()].matches("```").count().is_multiple_of(2));
    let Some(mark) = mark else { return boxes(text) };
    let after = &text[mark.end()..];
    let marked = marked(after).map(str::to_owned);
    // After a box, "the answer is consistent" is a remark, and "the answer is 6" a correction.
    let is_correction = marked.as_deref().is_some_and(|marked| Value::of(marked).is_number());
    boxes(after).or_else(|| if is_correction { marked } else { boxes(text).or(marked) })
}

/// What the last box holds. Several in one line are one answer of several parts.
fn boxes(text: &str) -> Option<String> {
    const BOX: &str = "\\boxed{";
    let line_start = text[..text.rfind(BOX)?].rfind('\n').unwrap_or(0);
    let mut parts = Vec::new();
    for after in text[line_start..].split(BOX).skip(1) {
        parts.push(until_closing_brace(after)?.trim());
    }
    parts.dedup();
    Some(parts.join(", "))
}

fn until_closing_brace(text: &str) -> Option<&str> {
    let mut depth = 1;
    for (at, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            return Some(&text[..at]);
        }
    }
    None
}

/// The answer at the start of `text`, which follows a mark.
fn marked(text: &str) -> Option<&str> {
    static LIST_ITEM: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*(?:[-*•]|[0-9]+[.)]|\(?[a-j]\)) "));
    let start = text.trim_start();
    for (open, close) in DISPLAYS {
        if let Some(display) = start.strip_prefix(open) {
            return display.split_once(close).map(|(inside, _)| last_side(inside.trim()));
        }
    }
    let mut lines = start.lines();
    let line = lines.next()?;
    if line.starts_with("```") {
        // One line is a value, and more are a program.
        return lines.next().filter(|_| lines.next() == Some("```"));
    }
    let is_on_own_line = text[..text.len() - start.len()].contains('\n');
    let next_line = lines.find(|line| !line.trim().is_empty() || !LIST_ITEM.is_match(start));
    let goes_on = next_line.is_some_and(|next| LIST_ITEM.is_match(next) || is_on_own_line && !next.trim().is_empty());
    if goes_on && (is_on_own_line || LIST_ITEM.is_match(line)) || line.trim_end_matches('*').ends_with(':') {
        return None;
    }
    if markup::quoted(markup::unwrapped(line)).is_some() {
        return Some(line.trim_end());
    }
    let mut answer = sentence::sentences(line).next()?;
    for explanation in EXPLANATIONS {
        answer = answer.split(explanation).next()?;
    }
    Some(last_side(markup::unwrapped(answer))).filter(|answer| answer.contains(|c: char| !"*:_".contains(c)))
}

/// "6 * 12 = 72" comes to 72. An equation with a variable is an answer as it stands.
pub(super) fn last_side(text: &str) -> &str {
    let is_arithmetic = |side: &str| Value::of(&format!("({})", side.trim())).is_number();
    match text.split_once('=').zip(text.rsplit_once('=')) {
        Some(((first, _), (_, last))) if is_arithmetic(first) && Value::of(last).is_number() => last.trim(),
        _ => text,
    }
}
