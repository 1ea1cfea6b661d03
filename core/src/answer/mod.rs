//! The final answer in a reply, in a form that compares by value.
//!
//! A false agreement is far worse than a missed one, so what is in doubt stays text, and equals only the same text.

mod camps;
mod collection;
mod direction;
mod expression;
mod letter_case;
mod markup;
mod number;
mod quantity;
mod question;
mod sentence;
mod stated;
mod structured;
#[cfg(test)]
mod tests;
mod value;

pub use camps::join_camp;
pub use quantity::numbers_in;
pub use structured::{fenced_json, json_in};
pub use value::Value;

use crate::{Check, Checks, Json, Reply, ToolCall};
use question::Question;
use regex::Regex;
use std::sync::LazyLock;

/// A final answer is near the end of a reply.
const TAIL_BYTES: usize = 4000;
/// Anything longer is prose, which no other reply would repeat.
const MAX_ANSWER_BYTES: usize = 300;
/// Some servers leave a model's reasoning in its text, between these.
const REASONING_TAGS: [(&str, &str); 7] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
];

#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests compile each")]
pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// What a reply comes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The pair declined, or its program failed.
    Missing,
    /// An essay or a program, which never agrees with another letter for letter.
    Open,
    Value(Value),
}

/// The kinds of value, whose chances of being right differ by task.
pub const SHAPES: usize = 3;

impl Answer {
    /// A reply that calls tools comes to those calls, in any order.
    pub fn of_reply(reply: &Reply, question: &str) -> Self {
        if reply.tool_calls.is_empty() {
            Self::in_text(&reply.text, question)
        } else {
            Self::of_calls(&reply.tool_calls)
        }
    }

    /// A refusal may have come apart from the text, where only its check shows it.
    pub fn of_checked_reply(reply: &Reply, checks: Checks, question: &str) -> Self {
        let has_declined = checks.result(Check::Answered) == Some(false) && reply.tool_calls.is_empty();
        if has_declined { Self::Missing } else { Self::of_reply(reply, question) }
    }

    /// `question` tells the answer from the words that restate it, and may be empty.
    pub fn in_text(reply: &str, question: &str) -> Self {
        let question = Question::new(question);
        let reply = without_reasoning(reply);
        match Self::find(reply, &question) {
            Self::Value(value) if question.shows_code() => Self::Value(value.into_output()),
            Self::Value(value) => Self::Value(value.in_context(tail(reply))),
            answer => answer,
        }
    }

    fn find(reply: &str, question: &Question) -> Self {
        if let Some(answer) = structured::whole_reply(reply, question) {
            return answer;
        }
        let tail = tail(reply);
        if let Some(answer) =
            structured::fenced_answer(tail, question).or_else(|| structured::answer_field(tail, question))
        {
            return answer;
        }
        if structured::stops_in_its_working(reply) {
            return Self::Missing;
        }
        if let Some(stated) = stated::find(tail) {
            return Self::of_stated(&stated, question);
        }
        if reply.is_empty() || declines(reply) {
            return Self::Missing;
        }
        sentence::unmarked(reply, tail, question).map_or(Self::Open, Self::Value)
    }

    /// From text that is the answer and nothing else.
    pub fn of(text: &str) -> Self {
        if text.trim().is_empty() { Self::Missing } else { Self::Value(Value::of(text)) }
    }

    /// From text that is marked as the answer, which may be a whole sentence.
    fn of_stated(text: &str, question: &Question) -> Self {
        if text.len() > MAX_ANSWER_BYTES {
            return Self::Open;
        }
        if declines(text) {
            return Self::Missing;
        }
        sentence::stated(text, question).map_or_else(|| Self::of(stated::last_side(text)), Self::Value)
    }

    fn of_calls(calls: &[ToolCall]) -> Self {
        let mut written = Vec::new();
        for call in calls {
            let Some(arguments) = call.parsed_arguments() else { return Self::Open };
            written.push(Json::list([call.name.to_json(), arguments]).compact().to_string());
        }
        structured::of_value(&format!("{{{}}}", written.join(",")))
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Value(own), Self::Value(other)) if own.agrees_with(other))
    }

    /// 0 for a whole number, 1 for any other number, and 2 for text.
    pub fn shape(&self) -> Option<usize> {
        if let Self::Value(value) = self { Some(value.shape()) } else { None }
    }
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..]
}

/// What follows the reasoning. Reasoning that was never finished is left out too.
pub fn without_reasoning(reply: &str) -> &str {
    let mut rest = reply.trim();
    for (open, close) in REASONING_TAGS {
        // A chat template may have written the opening tag itself.
        if let Some((_, after)) = rest.rsplit_once(close) {
            rest = after.trim();
        }
        if let Some((before, _)) = rest.split_once(open) {
            rest = before.trim();
        }
    }
    rest
}

/// Two models that both decline must not count as two votes.
pub fn declines(reply: &str) -> bool {
    static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)^(?:(?:(?:i['’]m |i am )?sorry|i apologi[sz]e|unfortunately|as an ai[\w ]*)\W+(?:but )?)?",
            r"i(?: do(?:n['’]t| not) (?:know|have (?:access|enough))| (?:can ?not|can['’]t|could not|won['’]t)",
            r"|(?:['’]m| am) (?:unable|not sure|not able))",
        ))
    });
    let is_idiom =
        |rest: &str| [" wait", " believe", " agree more", " stress"].iter().any(|idiom| rest.starts_with(idiom));
    reply.len() <= MAX_ANSWER_BYTES && REFUSAL.find(reply).is_some_and(|refusal| !is_idiom(&reply[refusal.end()..]))
}
