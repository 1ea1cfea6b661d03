//! The final answer in a reply, in a form that compares by value.

use regex::Regex;
use std::sync::LazyLock;

/// A final answer is near the end of a reply.
const TAIL_BYTES: usize = 4000;
const MAX_ANSWER_BYTES: usize = 300;
const MAX_BARE_WORDS: usize = 4;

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

impl Answer {
    pub fn in_reply(reply: &str) -> Self {
        let reply = reply.trim();
        let tail = &reply[reply.ceil_char_boundary(reply.len().saturating_sub(TAIL_BYTES))..];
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
        let whole = value.bytes().all(|byte| byte.is_ascii_digit());
        Some(if whole { 0 } else { 2 - usize::from(value.parse::<f64>().is_ok_and(f64::is_finite)) })
    }
}

fn boxed(text: &str) -> Option<&str> {
    let inside = text.rsplit_once("\\boxed{")?.1;
    let mut depth = 1;
    let end = inside.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    Some(&inside[..end])
}

fn marked(text: &str) -> Option<&str> {
    static MARK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)\banswer\**(?:[ \t]+is\b:?|[ \t]*:)(?:\*\*)?\s*"));
    let line = text[MARK.find_iter(text).last()?.end()..].lines().next()?;
    let answer = [". ", ", because ", " because ", ", since ", ", which "]
        .iter()
        .fold(line, |answer, end| answer.split_once(end).map_or(answer, |(answer, _)| answer));
    Some(answer)
        .filter(|answer| !answer.starts_with("```") && answer.contains(|c: char| !c.is_whitespace() && c != ':'))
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
    // A script without spaces has few "words" at any length.
    let few = |text: &&str| text.split_whitespace().count() <= MAX_BARE_WORDS && (text.is_ascii() || text.len() <= 60);
    if reply.len() > MAX_ANSWER_BYTES || reply.contains('\n') || (reply.contains(". ") && !few(&reply)) {
        return None;
    }
    let verbs = [" is equal to ", " equals ", " = ", " is ", " are ", " was "];
    let after = verbs.iter().filter_map(|verb| Some(reply.rfind(verb)? + verb.len())).max();
    after.map(|start| &reply[start..]).filter(few).or(Some(reply).filter(few))
}

/// Equal for texts that give the same value: "1,000" and "1000.0", or "(B)" and "b".
pub fn normalise(text: &str) -> String {
    let whole = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let mut core = whole.as_str();
    while let Some(inner) = unwrapped(core).map(str::trim).filter(|inner| !inner.is_empty()) {
        core = inner;
    }
    number(core).unwrap_or_else(|| core.to_owned())
}

fn unwrapped(text: &str) -> Option<&str> {
    let wrappers = [("*", "*"), ("`", "`"), ("$", "$"), ("\"", "\""), ("'", "'"), ("\\(", "\\)"), ("\\text{", "}")];
    let letter = || text.strip_suffix(')').map(|text| text.trim_start_matches('(')).filter(|letter| letter.len() == 1);
    let wrapped = wrappers.iter().find_map(|(open, close)| text.strip_prefix(open)?.strip_suffix(close));
    text.strip_suffix(['.', '。']).or(wrapped).or_else(letter).or_else(|| text.strip_suffix("**"))
}

/// The one spelling of a number, which may come with a currency sign or a unit.
pub fn number(text: &str) -> Option<String> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^([-+−]?)\\?[$€£]?([0-9]{1,3}(?:,[0-9]{3})+|[0-9]*)(?:\.([0-9]+))?(e[-+]?[0-9]+)?(?: ?/ ?([0-9]+))?(?: ([a-z]{3,}))?$",
        )
    });
    static FRACTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\[dt]?frac\{(-?[0-9]+)\}\{([0-9]+)\}"));
    if text.len() < 16 && text.starts_with(|c| matches!(c, '1'..='9')) && text.bytes().all(|byte| byte.is_ascii_digit())
    {
        return Some(text.to_owned());
    }
    let text = FRACTION.replace(text, "$1/$2");
    let parts = NUMBER.captures(&text)?;
    let [sign, whole, decimals, exponent, divisor, unit] =
        [1, 2, 3, 4, 5, 6].map(|at| parts.get(at).map_or("", |part| part.as_str()));
    let scales =
        ["hundred", "thousand", "dozen", "percent", "squared", "cubed"].contains(&unit) || unit.ends_with("illion");
    if scales || (whole.is_empty() && decimals.is_empty()) {
        return None;
    }
    let (sign, whole) = (if matches!(sign, "-" | "−") { "-" } else { "" }, whole.replace(',', ""));
    // Whole numbers keep every digit, however many.
    if exponent.is_empty() && divisor.is_empty() && decimals.bytes().all(|digit| digit == b'0') {
        let digits = whole.trim_start_matches('0');
        return Some(if digits.is_empty() { "0".into() } else { format!("{sign}{digits}") });
    }
    let value = format!("{sign}0{whole}.{decimals}0{exponent}").parse::<f64>().ok()? / divisor.parse().unwrap_or(1.0);
    // Nine digits, or every whole one and two decimals, forgive the rounding of floating point.
    let digits = (value.abs().log10() as usize + 2).clamp(8, 16);
    let rounded: f64 = format!("{value:.digits$e}").parse().ok()?;
    rounded.is_finite().then(|| (rounded + 0.0).to_string())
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
