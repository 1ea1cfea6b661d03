//! An answer that is given as a sentence, such as "Canberra is the capital of Australia."

use super::{
    MAX_ANSWER_BYTES, Value, markup, pattern,
    quantity::numbers,
    question::{Question, stem},
    stated::last_side,
};
use regex::Regex;
use std::sync::LazyLock;

/// An answer that nothing marks as one is only a few words.
const MAX_BARE_WORDS: usize = 4;
/// A script without spaces has few "words" at any length, so text that is not ASCII is also held to this.
const MAX_BARE_BYTES: usize = 60;
/// A reply that opens with its answer adds a remark or two. A longer one is an essay, with more to get right or wrong.
const MAX_REMARKS_BYTES: usize = 600;
/// A full stop after these, or after an initial, ends no sentence.
const ABBREVIATIONS: [&str; 12] = ["St", "Mt", "Ft", "Dr", "Mr", "Mrs", "Ms", "Prof", "vs", "approx", "sq", "Gen"];
/// Words that join an answer to the question's own.
const FILLERS: &str = "the is are was were be been it it's that that's there they he she has have had will would does do \
    did of by in total equals equal to = so thus therefore hence called known as located";
const LINKS: [&str; 6] = [" is equal to ", " equals ", " is ", " are ", " was ", " were "];

/// Split at line breaks too. None is empty.
pub(super) fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    let next = move || {
        let end = rest.match_indices(['.', '?', '!', '\n']).map(|(at, _)| at + 1).find(|end| ends_sentence(rest, *end));
        let (sentence, after) = rest.split_at(end.unwrap_or(rest.len()));
        rest = after;
        (!sentence.is_empty()).then(|| sentence.trim())
    };
    std::iter::from_fn(next).filter(|sentence| !sentence.is_empty())
}

fn ends_sentence(text: &str, end: usize) -> bool {
    let (before, after) = text.split_at(end);
    let Some(before) = before.strip_suffix('.') else { return before.ends_with('\n') || after.starts_with(' ') };
    let last_word = before.rsplit(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    let is_initial = last_word.len() == 1 && last_word.starts_with(char::is_uppercase);
    let goes_on = after.trim_start().starts_with(char::is_lowercase) && before.ends_with(".m");
    after.starts_with(' ') && !goes_on && !is_initial && !ABBREVIATIONS.contains(&last_word)
}

/// The answer within text that is marked as the answer, if that is a sentence.
pub(super) fn stated(text: &str, question: &Question) -> Option<Value> {
    let whole = Value::of(text);
    let is_words = text.contains(' ') && !text.contains(['[', '{', '"', '=']) && !text.starts_with(['\'', '(']);
    if !is_words || question.shows_code() || whole.is_number() || whole.letter().is_some() {
        return None;
    }
    yes_or_no(text, question).or_else(|| in_sentence(text, question))
}

/// The answer of a reply that marks none. `tail` is the end of `reply`.
pub(super) fn unmarked(reply: &str, tail: &str, question: &Question) -> Option<Value> {
    if reply.contains("```") {
        return None;
    }
    let (reply, tail) = (without_courtesies(reply), without_courtesies(tail));
    let is_one_line = reply.len() <= MAX_ANSWER_BYTES && !reply.contains('\n');
    if is_one_line {
        let whole = Value::of(last_side(markup::unwrapped(reply)));
        if whole.letter().is_some() || is_symbols(reply) || whole.is_number() && is_few_words(reply) {
            return Some(whole);
        }
    }
    if let Some(verdict) = yes_or_no(reply, question) {
        return Some(verdict);
    }
    if is_one_line && sentences(reply).nth(1).is_none() {
        let bare = || is_few_words(reply).then(|| Value::of(markup::unwrapped(reply)));
        return in_sentence(reply, question).or_else(|| only_number(reply, question)).or_else(bare);
    }
    conclusion(tail, question).or_else(|| opening(reply, question)).or_else(|| bold_choice(reply))
}

fn without_courtesies(reply: &str) -> &str {
    static OPENING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:Sure|Certainly|Of course|Great question|Good question)[!.,]\s+"));
    static CLOSING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\s(?:Let me know|(?:I h|H)ope th|Feel free to|Enjoy your)[^\n.!]{0,100}[.!]?\z"));
    let reply = &reply[OPENING.find(reply).map_or(0, |opening| opening.end())..];
    CLOSING.find(reply).map_or(reply, |closing| reply[..closing.start()].trim_end())
}

/// "**B) Rome**" as a first line, if no other choice has a line. Any other text there may be a title.
fn bold_choice(reply: &str) -> Option<Value> {
    static CHOICE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^\*\*\(?[A-J]\)"));
    let is_only = CHOICE.find_iter(reply).map(|choice| choice.start()).eq([0]) && reply.len() <= MAX_REMARKS_BYTES;
    let first = reply.lines().next().filter(|_| is_only)?;
    Some(Value::of(first)).filter(|value| value.letter().is_some())
}

fn yes_or_no(text: &str, question: &Question) -> Option<Value> {
    static VERDICT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\**(?i:(yes|no))\**(?:[,.!;:\n]| [-–—]|$)"));
    static CORRECTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(?-u:\b)(?:wait|correction|mistake)(?-u:\b)"));
    let verdict = VERDICT.captures(text).filter(|_| question.asks_yes_or_no() && !CORRECTION.is_match(text))?;
    Some(Value::of(&verdict[1]))
}

/// The number that some working ends on, in a display or in a last sentence that says so.
fn conclusion(text: &str, question: &Question) -> Option<Value> {
    static DISPLAY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:\\\[|\$\$)((?:[^$\[]|\\\$)+)(?:\\\]|\$\$)\.?\z"));
    static CONCLUDING: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\**(?:So|Thus|Therefore|Hence|In total)\b"));
    if question.has_parts() {
        return None;
    }
    if let Some(display) = DISPLAY.captures(text) {
        return Some(Value::of(display[1].rsplit('=').next()?.trim())).filter(Value::is_number);
    }
    let last = sentences(text).last().filter(|last| last.len() <= MAX_ANSWER_BYTES)?;
    let number = || in_sentence(last, question).filter(Value::is_number);
    if CONCLUDING.is_match(last) {
        return number().or_else(|| only_number(last, question));
    }
    without_restatement(&markup::plain(last), question).map(Value::of).filter(Value::is_number)
}

/// A name or a number that a short reply gives first, in the question's own words.
fn opening(reply: &str, question: &Question) -> Option<Value> {
    static SECOND_THOUGHT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)\b(?:wait|actually|correction|however|but|wrong|mistake|then|so)\b"));
    if reply.len() > MAX_REMARKS_BYTES || SECOND_THOUGHT.is_match(reply) {
        return None;
    }
    let first = markup::plain(sentences(reply).next().filter(|first| first.ends_with('.'))?);
    let answer = without_restatement(&first, question)?;
    // Further numbers would make the first a step on the way.
    let is_only_number =
        Value::of(answer).is_number() && numbers(reply).filter(|number| !question.has(number)).count() == 1;
    let is_name = answer.split(' ').all(|word| word.starts_with(char::is_uppercase));
    (is_name || is_only_number).then(|| Value::of(answer))
}

fn in_sentence(sentence: &str, question: &Question) -> Option<Value> {
    let plain = markup::plain(sentence);
    without_restatement(&plain, question).or_else(|| beside_description(&plain)).map(Value::of)
}

/// What is left when the question's words are taken off both ends.
fn without_restatement<'a>(sentence: &'a str, question: &Question) -> Option<&'a str> {
    if is_qualified(sentence) || question.has_parts() {
        return None;
    }
    let words: Vec<&str> = sentence.split(' ').collect();
    let is_filler = |word: &str| FILLERS.split(' ').any(|filler| stem(filler) == stem(word) && !stem(word).is_empty());
    let is_given = |word: &&str| *word == "=" || is_filler(word) || question.has(word);
    let mut start = words.iter().position(|word| !is_given(word))?;
    let mut end = words.iter().rposition(|word| !is_given(word))? + 1;
    // A number keeps its sign and its unit, and a name all its words, even if the question has them too.
    let is_name = |word: &str| word.starts_with(char::is_uppercase) && !is_filler(word);
    if words[end - 1].ends_with(|c: char| c.is_ascii_digit()) && words.get(end).is_some_and(|unit| !is_filler(unit)) {
        end += 1;
    }
    while end < words.len() && is_name(words[end - 1]) && is_name(words[end]) {
        end += 1;
    }
    while start > 0 && (words[start - 1] == "-" || is_name(words[start]) && is_name(words[start - 1])) {
        start -= 1;
    }
    let restates = words[..start].iter().chain(&words[end..]).any(|word| !is_filler(word) && *word != "=");
    let length = |words: &[&str]| words.iter().map(|word| word.len() + 1).sum::<usize>();
    let answer = sentence[length(&words[..start])..length(&words[..end]) - 1].trim_end_matches(['.', ',', '!']);
    (restates && is_few_words(answer) && answer.contains(char::is_alphanumeric)).then_some(answer)
}

/// With no help from the question: one side of "is" describes, as "the capital of Peru" does, and the other names.
fn beside_description(sentence: &str) -> Option<&str> {
    static DESCRIPTION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(?:(?:So|Thus|Therefore|Hence),? )?(?:(?i:the) \p{Ll}|\S+['’]s \p{Ll}|(?i:it|that)$)")
    });
    let (at, link) = LINKS.into_iter().find_map(|link| Some((sentence.rfind(link)?, link)))?;
    let (subject, complement) = (&sentence[..at], sentence[at + link.len()..].trim_end_matches(['.', '!']));
    let is_sum = subject.starts_with(|c: char| c.is_ascii_digit()) && numbers(subject).count() > 1;
    let answer = match (is_sum || DESCRIPTION.is_match(subject), DESCRIPTION.is_match(complement)) {
        (true, false) => complement,
        (false, true) => subject,
        _ => return None,
    };
    // In "The cheetah is fastest", the subject is the answer.
    let is_name_or_number = !answer.starts_with(char::is_lowercase) || subject.contains(" of ");
    (is_name_or_number && is_few_words(answer) && !is_qualified(sentence)).then_some(answer)
}

/// The one number of a sentence that the question does not have, with the word after it.
fn only_number(sentence: &str, question: &Question) -> Option<Value> {
    static DIRECTIONS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(?i:profit|los[set]|gain|owe|increas|decreas|rise|rose|f[ae]ll|drop|more|less|fewer|earlier|later)")
    });
    let plain = markup::plain(sentence);
    let mut new = numbers(&plain).filter(|number| !question.has(number));
    let (Some(number), None) = (new.next(), new.next()) else { return None };
    let (before, after) = plain.split_once(number)?;
    let words_around = before.split(' ').chain(after.split(' '));
    let restates = words_around.filter(|word| stem(word).len() > "the".len() && question.has(word)).count() > 1;
    let stands_alone = before.ends_with(' ') && !plain.contains(['\\', '^']);
    let is_new_direction = |word: &str| DIRECTIONS.is_match(word) && !question.has(word);
    if !restates
        || !stands_alone
        || plain.split(' ').any(is_new_direction)
        || is_qualified(&plain)
        || question.has_parts()
    {
        return None;
    }
    let unit = after.strip_prefix(' ').map_or(after, |words| words.split(' ').next().unwrap_or_default());
    let separator = if after.starts_with(' ') { " " } else { "" };
    Some(Value::of(format!("{number}{separator}{unit}").trim_end_matches(['.', ',', '!']))).filter(Value::is_number)
}

/// With such a word, no part of a sentence means what the whole does.
fn is_qualified(sentence: &str) -> bool {
    static QUALIFIER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)\b(?:not|no|never|cannot|or|but|if|unless|than|least|most \d|over|under|negative|minus \d+\.?$)\b|n['’]t\b|\?",
        )
    });
    QUALIFIER.is_match(sentence)
}

fn is_few_words(text: &str) -> bool {
    text.split_whitespace().count() <= MAX_BARE_WORDS && (text.is_ascii() || text.len() <= MAX_BARE_BYTES)
}

/// A list or a formula is one value, however many spaces it has.
fn is_symbols(text: &str) -> bool {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|[^\\\p{L}])(\p{L}{2,})"));
    let is_bracketed = text.starts_with(['(', '[', '{']) && text.trim_end_matches('.').ends_with([')', ']', '}']);
    is_bracketed || WORD.captures_iter(text).all(|word| &word[1] == "and")
}
