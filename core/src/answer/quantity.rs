//! An amount with its unit.

use super::{
    Value,
    expression::evaluate,
    markup,
    number::{self, WrittenNumber},
    pattern,
};
use regex::Regex;
use std::sync::LazyLock;

pub(super) const PERCENT: &str = "percent";
/// Words that multiply a number by a power of ten.
const SCALES: [(&str, i32); 7] =
    [("hundred", 2), ("thousand", 3), ("million", 6), ("billion", 9), ("trillion", 12), (PERCENT, -2), ("%", -2)];
/// After a number, these make it something other than that number of a unit.
const NOT_UNITS: &str = "or and to not but than plus minus times over divided multiplied squared cubed factorial point \
    half halves third thirds quarter quarters fifths tenths hundredths dozen dozens hundred thousand million billion \
    trillion hundreds thousands millions billions lakh crore bn pi sqrt root mod if least most below bc bce";
/// Each unit, and then its other names. Plurals need no entry.
const UNITS: &str = "dollar $ usd, euro € eur, pound £, lb, yen ¥, rupee ₹, second s sec, minute min, hour h hr, year yr, \
    metre m meter, centimetre cm centimeter, millimetre mm millimeter, kilometre km kilometer, mile mi, foot ft feet, \
    gram g, kilogram kg, ounce oz, litre l liter, millilitre ml milliliter, degree deg, per /, person people, \
    celsius c, fahrenheit f, kelvin, newton, joule, watt, volt, th st nd rd";

pub(super) struct Quantity {
    /// The one spelling of its value.
    pub amount: String,
    /// Each word in one spelling. It may be empty.
    pub unit: String,
    pub has_variables: bool,
}

impl Quantity {
    /// A whole number, the commonest answer, needs no patterns.
    pub fn plain(text: &str) -> Option<Self> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_digit()) && !text.is_empty() && !text.starts_with('0');
        is_plain.then(|| Self { amount: text.into(), unit: String::new(), has_variables: false })
    }

    /// From text with no markup.
    pub fn of(text: &str) -> Option<Self> {
        static HEDGE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^(?i:approximately|approx\.?|about|around|roughly|exactly|\\approx|≈|~) ?"));
        let text = &text[HEDGE.find(text).map_or(0, |hedge| hedge.end())..];
        Self::written(text).or_else(|| Self::worked_out(text)).or_else(|| Self::in_a_word(text))
    }

    fn written(text: &str) -> Option<Self> {
        let (number, rest) = WrittenNumber::at_start_of(text)?;
        let rest = rest.replace("per cent", PERCENT);
        // "2x" and "5k" are no number of anything.
        let touching = rest.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        if !touching.is_empty() && (touching.len() == 1 || !is_known_unit(touching) && !is_time_of_day(touching)) {
            return None;
        }
        let (first, after_first) = rest.trim_start().split_once(' ').unwrap_or((rest.trim_start(), ""));
        let scale = SCALES.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(first));
        let (power, words) = match scale {
            Some((_, power)) if power < 0 => (power, format!("{PERCENT} {}", unit(after_first)?)),
            Some((_, power)) => (power, unit(after_first)?),
            None => (0, unit(&rest)?),
        };
        let currency = unit_word(number.currency);
        let unit = if words.starts_with(&currency) { words } else { format!("{currency} {words}") };
        Some(Self { amount: number.spelling(power)?, unit: unit.trim().into(), has_variables: false })
    }

    /// A formula, and then any words.
    fn worked_out(text: &str) -> Option<Self> {
        static WORDS: LazyLock<Regex> = LazyLock::new(|| pattern(r" (?:[A-Za-z]{2,}|[msg](?:$|[ ^/]))"));
        let is_words = |found: &regex::Match| !["pi", "sqrt"].contains(&found.as_str().trim());
        let end = WORDS.find_iter(text).find(is_words).map_or(text.len(), |found| found.start());
        let result = evaluate(&text[..end])?;
        let amount = number::rounded(result.value)?;
        let amount = if result.has_variables { format!("formula {amount}") } else { amount };
        Some(Self { amount, unit: unit(&text[end..])?, has_variables: result.has_variables })
    }

    /// "Five" or "five minutes", and not "Twelve Monkeys".
    fn in_a_word(text: &str) -> Option<Self> {
        let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
        let amount = number::of_word(first).filter(|_| !rest.contains(char::is_uppercase))?;
        Some(Self { amount: amount.to_string(), unit: unit(rest)?, has_variables: false })
    }
}

/// `None` unless the words only say what is counted.
fn unit(text: &str) -> Option<String> {
    static POWER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\^ ?\{?([23])\}?"));
    static SQUARE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?:(square|sq\.?)|(cubic)) (\w+)"));
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:\p{L}[\p{L}.'’-]*|[/$€£²³])$"));
    if text.trim().is_empty() {
        return Some(String::new());
    }
    // "47 dollars for 3 people" is 47 dollars.
    static PURPOSE: LazyLock<Regex> = LazyLock::new(|| pattern(r" for (?:[0-9]+|the|all|both) [a-z]+$"));
    let text = PURPOSE.replace(text, "").split(' ').map(folded_unit).collect::<Vec<_>>().join(" ").replace('/', " / ");
    let power = |found: &regex::Captures| if &found[1] == "2" { " ²" } else { " ³" };
    let text = POWER.replace_all(&text, power);
    let square = |found: &regex::Captures| format!("{} {}", &found[3], if found.get(1).is_some() { '²' } else { '³' });
    let text = SQUARE.replace_all(&text, square);

    let mut words: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        let is_variable = words.is_empty() && word.len() == 1 && !is_known_unit(word) && word != "a";
        let is_barred =
            NOT_UNITS.split(' ').any(|barred| barred.eq_ignore_ascii_case(word)) || number::of_word(word).is_some();
        if is_variable || is_barred || !WORD.is_match(word) {
            return None;
        }
        match words.last_mut() {
            // An area is not a longer way to say a length.
            Some(last) if matches!(word, "²" | "³") => *last += word,
            _ => words.push(unit_word(word)),
        }
    }
    Some(words.join(" ").replace("degree celsius", "celsius").replace("degree fahrenheit", "fahrenheit"))
}

/// In lower case, but for a symbol such as "MW", which is not "mW".
fn folded_unit(word: &str) -> String {
    let is_symbol = word.len() == "MW".len() && !is_known_unit(word) && !is_time_of_day(word);
    if is_symbol { word.into() } else { word.to_lowercase() }
}

fn unit_word(word: &str) -> String {
    let word = word.replace('.', "");
    let singular = match word.strip_suffix("es") {
        Some(stem) if ["ch", "sh", "ss", "x"].iter().any(|ending| stem.ends_with(ending)) => stem,
        // "ms" is no plural of "m".
        _ => word.strip_suffix('s').filter(|stem| stem.len() > 1 && !stem.ends_with('s')).unwrap_or(&word),
    };
    known_unit(&word).or_else(|| known_unit(singular)).unwrap_or(singular).into()
}

fn known_unit(word: &str) -> Option<&'static str> {
    UNITS.split(", ").find(|names| names.split(' ').any(|name| name == word))?.split(' ').next()
}

pub(super) fn is_known_unit(word: &str) -> bool {
    known_unit(&unit_word(&word.to_lowercase())).is_some()
}

fn is_time_of_day(word: &str) -> bool {
    word.eq_ignore_ascii_case("am") || word.eq_ignore_ascii_case("pm")
}

/// Each number of a text, with its sign and its currency.
pub(super) fn numbers(text: &str) -> impl Iterator<Item = &str> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?:(?-u:\B)-)?[$€£]?[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?(?:/[0-9]+)?",
            r"(?: ?%| (?:percent|hundred|thousand|million|billion|trillion))?",
        ))
    });
    NUMBER.find_iter(text).map(|found| found.as_str())
}

/// For a grader that knows the answer to be a number. `text` is cut to its end. A number that is negated, bounded or
/// within a formula comes with the sign of that, and so is no number.
pub fn numbers_in(text: &str) -> Vec<Value> {
    static OPERATOR: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)(?:(?-u:\b)(?:not|than|negative|minus)|[-<>≤≥±^{]|\\[a-z]+) ?\z"));
    let plain = markup::plain(super::tail(text));
    let mut rest = plain.as_str();
    let mut values = Vec::new();
    for number in numbers(&plain) {
        let (before, after) = rest.split_once(number).unwrap_or_default();
        let operator = OPERATOR.find(before).map_or("", |operator| operator.as_str());
        values.push(Value::of(&format!("{operator}{number}")));
        rest = after;
    }
    values
}
