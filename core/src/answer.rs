//! The final answer in a reply, in a form that compares by value.

use regex::Regex;
use std::sync::LazyLock;

/// A final answer is near the end of a reply.
const TAIL_BYTES: usize = 4000;
/// Anything longer is prose, which no other reply would repeat.
const MAX_ANSWER_BYTES: usize = 300;
/// An answer that nothing marks as one is only a few words.
const MAX_BARE_WORDS: usize = 4;
/// A script without spaces has few "words" at any length, so text that is not ASCII is also held to this.
const MAX_BARE_BYTES: usize = 60;
/// What ends a marked answer, where its line goes on to explain it.
const ANSWER_ENDS: [&str; 5] = [". ", ", because ", " because ", ", since ", ", which "];
/// What comes before the answer in a short sentence.
const LINKING_VERBS: [&str; 6] = [" is equal to ", " equals ", " = ", " is ", " are ", " was "];
/// Markdown, quotes and LaTeX that open and close around an answer without changing it.
const WRAPPERS: [(&str, &str); 7] =
    [("*", "*"), ("`", "`"), ("$", "$"), ("\"", "\""), ("'", "'"), ("\\(", "\\)"), ("\\text{", "}")];
/// Words that change a number's value, as a unit does not. So do those that end in "illion".
const SCALE_WORDS: [&str; 6] = ["hundred", "thousand", "dozen", "percent", "squared", "cubed"];
/// A whole number of up to this many digits, the commonest answer, is taken without the patterns.
const MAX_PLAIN_DIGITS: usize = 15;
/// A number keeps at least this many significant digits, which forgives the rounding of floating point.
const LEAST_DIGITS: usize = 9;
/// A large number keeps every whole digit and this many decimals, so that cents still count.
const KEPT_DECIMALS: usize = 2;
/// An `f64` has no more significant digits than this.
const MOST_DIGITS: usize = 17;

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
    Value(String),
}

/// The kinds of value, whose chances of being right differ by task.
pub const SHAPES: usize = 3;
/// The position of a whole number's shape in a profile's tables.
const WHOLE_NUMBER: usize = 0;
/// That of any other number.
const OTHER_NUMBER: usize = 1;
/// That of anything else.
const TEXT: usize = 2;

impl Answer {
    pub fn in_reply(reply: &str) -> Self {
        let reply = reply.trim();
        let tail_start = reply.ceil_char_boundary(reply.len().saturating_sub(TAIL_BYTES));
        let tail = &reply[tail_start..];
        let stated = boxed(tail).or_else(|| marked(tail));
        if stated.is_none() && (reply.is_empty() || declines(reply)) {
            return Self::Missing;
        }
        match stated.or_else(|| bare(reply)) {
            Some(answer) if answer.len() <= MAX_ANSWER_BYTES => Self::of(answer),
            _ => Self::Open,
        }
    }

    /// From text that is the answer and nothing else.
    pub fn of(text: &str) -> Self {
        if text.trim().is_empty() { Self::Missing } else { Self::Value(normalise(text)) }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        matches!(self, Self::Value(_)) && self == other
    }

    /// 0 for a whole number, 1 for any other number, and 2 for text.
    pub fn shape(&self) -> Option<usize> {
        let Self::Value(value) = self else { return None };
        if is_all_digits(value) {
            Some(WHOLE_NUMBER)
        } else if value.parse::<f64>().is_ok_and(f64::is_finite) {
            Some(OTHER_NUMBER)
        } else {
            Some(TEXT)
        }
    }
}

/// What the last `\boxed{...}` holds.
fn boxed(text: &str) -> Option<&str> {
    let (_, inside) = text.rsplit_once("\\boxed{")?;
    let mut depth = 1;
    for (at, character) in inside.char_indices() {
        match character {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            return Some(&inside[..at]);
        }
    }
    None
}

/// What follows the last "answer:" or "answer is".
fn marked(text: &str) -> Option<&str> {
    static MARK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)\banswer\**(?:[ \t]+is\b:?|[ \t]*:)(?:\*\*)?\s*"));
    let last_mark = MARK.find_iter(text).last()?;
    let mut answer = text[last_mark.end()..].lines().next()?;
    for end in ANSWER_ENDS {
        if let Some((before, _)) = answer.split_once(end) {
            answer = before;
        }
    }
    let opens_code = answer.starts_with("```");
    let is_blank = answer.chars().all(|c| c.is_whitespace() || c == ':');
    if opens_code || is_blank { None } else { Some(answer) }
}

/// Two models that both decline must not count as two votes.
fn declines(reply: &str) -> bool {
    static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)^(?:(?:i['’]m |i am )?sorry\W+(?:but )?)?i(?: do(?:n['’]t| not) know| (?:can ?not|can['’]t|could not)|(?:['’]m| am) (?:unable|not sure))",
        )
    });
    reply.len() <= MAX_ANSWER_BYTES && REFUSAL.is_match(reply)
}

/// A reply of a few words, or the end of one short sentence such as "The capital of Peru is Lima."
fn bare(reply: &str) -> Option<&str> {
    if reply.len() > MAX_ANSWER_BYTES || reply.contains('\n') {
        return None;
    }
    let has_several_sentences = reply.contains(". ");
    if has_several_sentences && !is_few_words(reply) {
        return None;
    }
    if let Some(ending) = after_last_verb(reply)
        && is_few_words(ending)
    {
        return Some(ending);
    }
    is_few_words(reply).then_some(reply)
}

fn is_few_words(text: &str) -> bool {
    text.split_whitespace().count() <= MAX_BARE_WORDS && (text.is_ascii() || text.len() <= MAX_BARE_BYTES)
}

fn after_last_verb(sentence: &str) -> Option<&str> {
    let end_of = |verb: &str| sentence.rfind(verb).map(|start| start + verb.len());
    let last_end = LINKING_VERBS.into_iter().filter_map(end_of).max()?;
    Some(&sentence[last_end..])
}

/// Equal for texts that give the same value: "1,000" and "1000.0", or "(B)" and "b".
pub fn normalise(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    let whole = words.join(" ").to_lowercase();
    let mut core = whole.as_str();
    while let Some(inner) = unwrapped(core) {
        let inner = inner.trim();
        if inner.is_empty() {
            break;
        }
        core = inner;
    }
    number(core).unwrap_or_else(|| core.to_owned())
}

/// Without its outermost layer of punctuation or markup, if it has one.
fn unwrapped(text: &str) -> Option<&str> {
    if let Some(sentence) = text.strip_suffix(['.', '。']) {
        return Some(sentence);
    }
    for (open, close) in WRAPPERS {
        if let Some(rest) = text.strip_prefix(open)
            && let Some(inner) = rest.strip_suffix(close)
        {
            return Some(inner);
        }
    }
    // A choice, as "(b)" or "b)".
    if let Some(rest) = text.strip_suffix(')') {
        let letter = rest.trim_start_matches('(');
        if letter.len() == 1 {
            return Some(letter);
        }
    }
    // Bold that opened before the answer, as in "**Answer: 12**".
    text.strip_suffix("**")
}

/// The one spelling of a number, which may come with a currency sign or a unit.
pub fn number(text: &str) -> Option<String> {
    static FRACTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\[dt]?frac\{(-?[0-9]+)\}\{([0-9]+)\}"));
    if is_plain_whole_number(text) {
        return Some(text.to_owned());
    }
    let text = FRACTION.replace(text, "$1/$2");
    let written = WrittenNumber::parse(&text)?;
    if written.is_whole() { Some(written.with_every_digit()) } else { written.rounded() }
}

fn is_plain_whole_number(text: &str) -> bool {
    text.len() <= MAX_PLAIN_DIGITS && !text.is_empty() && !text.starts_with('0') && is_all_digits(text)
}

fn is_all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The parts of a number. One that it lacks is empty.
struct WrittenNumber<'a> {
    /// A minus, or nothing.
    sign: &'static str,
    /// Without commas.
    whole: String,
    decimals: &'a str,
    /// With its "e".
    exponent: &'a str,
    divisor: &'a str,
}

impl<'a> WrittenNumber<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r"^(?<sign>[-+−]?)\\?[$€£]?",
                r"(?<whole>[0-9]{1,3}(?:,[0-9]{3})+|[0-9]*)",
                r"(?:\.(?<decimals>[0-9]+))?",
                r"(?<exponent>e[-+]?[0-9]+)?",
                r"(?: ?/ ?(?<divisor>[0-9]+))?",
                r"(?: (?<unit>[a-z]{3,}))?$",
            ))
        });
        let captures = NUMBER.captures(text)?;
        let part = |name: &str| captures.name(name).map_or("", |found| found.as_str());
        let unit = part("unit");
        if SCALE_WORDS.contains(&unit) || unit.ends_with("illion") {
            return None;
        }
        let written = Self {
            sign: if matches!(part("sign"), "-" | "−") { "-" } else { "" },
            whole: part("whole").replace(',', ""),
            decimals: part("decimals"),
            exponent: part("exponent"),
            divisor: part("divisor"),
        };
        let has_digits = !written.whole.is_empty() || !written.decimals.is_empty();
        has_digits.then_some(written)
    }

    fn is_whole(&self) -> bool {
        self.exponent.is_empty() && self.divisor.is_empty() && self.decimals.bytes().all(|digit| digit == b'0')
    }

    /// A whole number does not go through floating point, so that it may be of any length.
    fn with_every_digit(&self) -> String {
        let digits = self.whole.trim_start_matches('0');
        if digits.is_empty() { "0".into() } else { format!("{}{digits}", self.sign) }
    }

    /// `None` if its value is not finite.
    fn rounded(&self) -> Option<String> {
        let Self { sign, whole, decimals, exponent, divisor } = self;
        // The zeros stand in for a part that is empty.
        let dividend: f64 = format!("{sign}0{whole}.{decimals}0{exponent}").parse().ok()?;
        let divisor: f64 = divisor.parse().unwrap_or(1.0);
        let value = dividend / divisor;
        if !value.is_finite() {
            return None;
        }
        let whole_digits = value.abs().log10() as usize + 1;
        let digits = (whole_digits + KEPT_DECIMALS).clamp(LEAST_DIGITS, MOST_DIGITS);
        let after_first = digits - 1;
        let rounded: f64 = format!("{value:.after_first$e}").parse().ok()?;
        // Adding zero turns a negative zero into a plain one.
        Some((rounded + 0.0).to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_fakes::seeded;
    use proptest::prelude::*;

    #[test]
    fn final_answers_are_found_and_compared_by_value() {
        for (reply, expected) in [
            ("First 2 + 2 = 4.\nAnswer: 1,000", "1000"),
            ("**Final answer:** 1000.0", "1000"),
            ("**Answer: 12**", "12"),
            ("So the answer is $1,000. Hope that helps!", "1000"),
            ("The answer is 3. No, wait: the answer is (B), because of the tides.", "b"),
            ("Thus \\boxed{\\frac{1}{2}} it is, after a long and winding argument.", "0.5"),
            ("0.30000000000000004", "0.3"),
            ("18 apples", "18"),
            ("5 million", "5 million"),
            ("123456789012345678901234567891", "123456789012345678901234567891"),
            ("The capital of Japan is Tokyo.", "tokyo"),
            ("-0.0", "0"),
            ("05/01/2021", "05/01/2021"),
            ("1,5", "1,5"),
        ] {
            assert_eq!(Answer::in_reply(reply), Answer::Value(expected.into()), "{reply}");
        }
    }

    #[test]
    fn essays_and_programs_are_open_and_never_agree() {
        let chinese = "从前有一座山，山里有一座庙，庙里有一个老和尚在给小和尚讲故事。";
        for reply in ["Rain falls softly on the roof. The cat is asleep.", "def f(x):\n    return x", chinese] {
            let answer = Answer::in_reply(reply);
            assert!(answer == Answer::Open && !answer.agrees_with(&answer), "{reply}");
        }
    }

    #[test]
    fn declining_is_no_answer() {
        for reply in ["", "I don't know.", "I'm sorry, but I cannot determine that."] {
            assert_eq!(Answer::in_reply(reply), Answer::Missing, "{reply}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_logged_answer_reads_back_unchanged(reply in "(\\PC|[0-9]|Answer: |\\\\boxed\\{|[}*$.,/e\n-]| is ){0,12}") {
            if let Answer::Value(value) = Answer::in_reply(&reply) {
                prop_assert_eq!(Answer::of(&value), Answer::Value(value));
            }
        }
    }
}
