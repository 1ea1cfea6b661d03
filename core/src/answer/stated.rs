//! An answer that its reply marks as one: by a box, a tag, or words such as "the answer is".

use super::{Value, markup, pattern, sentence};
use regex::{Match, Regex};
use std::sync::LazyLock;

/// What ends a marked answer, where its sentence goes on to explain it.
const EXPLANATIONS: [&str; 6] = [", because ", " because ", ", since ", ", which ", ", as ", " — "];
const DISPLAYS: [(&str, &str); 2] = [("\\[", "\\]"), ("$$", "$$")];

/// The last one, since a model may correct itself, unless the reply answers several things.
pub(super) fn find(text: &str) -> Option<String> {
    static HASHES: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|\s)#### +([-$]*[0-9][0-9,./]*)\z"));
    if let Some((_, tagged)) = text.rsplit_once("<answer>") {
        return tagged.split_once("</answer>").map(|(inside, _)| boxes(inside).unwrap_or_else(|| inside.trim().into()));
    }
    if let Some(found) = HASHES.captures(text) {
        return Some(found[1].into());
    }
    let marks = marks(text);
    let Some(last) = marks.last() else { return boxes(text) };
    let last_answer = marked(&text[last.end()..]);
    // After a box or a label, "the answer is consistent" is a remark, and "the answer is 6" a correction.
    let is_correction = last_answer.map(Value::of).is_some_and(|value| value.is_number() || value.letter().is_some());
    if let Some(boxed) = boxes(&text[last.end()..]).or_else(|| boxes(text).filter(|_| !is_correction)) {
        return Some(boxed);
    }
    let labels: Vec<&Match> = marks.iter().filter(|mark| !is_in_sentence(mark)).collect();
    if labels.is_empty() || is_in_sentence(last) && is_correction {
        return last_answer.map(str::to_owned);
    }
    let parts = labels.iter().map(|label| Some((label.start(), marked(&text[label.end()..])?)));
    of_parts(text, parts.collect())
}

/// The words that say that an answer follows.
fn marks(text: &str) -> Vec<Match<'_>> {
    static MARK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?im)(?-u:\b)(?:answer|(?:correct|best) (?:option|choice))[*_]*(?:[ \t]+is(?-u:\b)[*_]*:?|[ \t]*[:：])(?:\*\*)?",
            r"|^[#* ]+(?:final )?answer[* ]*\r?$|答案(?:是|为)?[:：]?",
        ))
    });
    static ANOTHER_ANSWER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)(?-u:\b)(?:this|that|wrong|incorrect|common|tempting|naive|other|each|an) \z"));
    static REMARK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^ (?:(?:very|quite|pretty|also|indeed) )?(?:as follows|correct|helpful|useful|clear|simple|straightforward",
            r"|complicated|complex|nuanced|reasonable|consistent|valid|verified|confirmed|rounded|based|below|above)(?-u:\b)",
        ))
    });
    let is_mark = |mark: &Match| {
        let (before, after) = (&text[..mark.start()], &text[mark.end()..]);
        // A program's own variables and comments mark nothing.
        let is_in_code = !before.matches("```").count().is_multiple_of(2);
        let is_remark = is_in_sentence(mark) && REMARK.is_match(after);
        !is_in_code && !is_remark && !ANOTHER_ANSWER.is_match(before)
    };
    MARK.find_iter(text).filter(is_mark).collect()
}

/// As "the answer is" is, and the label "Answer:" is not.
fn is_in_sentence(mark: &Match) -> bool {
    mark.as_str().trim_end_matches(['*', '_', ':']).to_lowercase().ends_with("is")
}

fn boxes(text: &str) -> Option<String> {
    const BOX: &str = "\\boxed{";
    let part = |(at, _): (usize, &str)| Some((at, until_closing_brace(&text[at + BOX.len()..])?.trim()));
    of_parts(text, text.match_indices(BOX).map(part).collect())
}

/// Several marked answers, each with where it starts, are the parts of one. Words that conclude or correct start anew.
fn of_parts(text: &str, parts: Vec<Option<(usize, &str)>>) -> Option<String> {
    static ANEW: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)(?-u:\b)(?:final|therefore|thus|hence|wait|actually|correct|corrected|mistake|wrong)(?-u:\b)")
    });
    let (mut next_start, last) = (*parts.last()?)?;
    let mut answers = vec![last];
    for (start, answer) in parts.into_iter().rev().skip(1).flatten() {
        if ANEW.is_match(&text[start..next_start]) {
            break;
        }
        if !Value::of(answer).agrees_with(&Value::of(answers[0])) {
            answers.insert(0, answer);
        }
        next_start = start;
    }
    Some(answers.join(", "))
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
