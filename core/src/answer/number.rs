//! A number as people write it, and the one spelling of its value.

use super::pattern;
use regex::Regex;
use std::sync::LazyLock;

/// A number keeps at least this many significant digits, which forgives the rounding of floating point.
const LEAST_DIGITS: usize = 9;
/// A large number keeps every whole digit and this many decimals, so that cents still count.
const KEPT_DECIMALS: usize = 2;
/// An `f64` has no more significant digits than this.
const MOST_DIGITS: usize = 17;
const NUMBER_WORDS: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen \
    fifteen sixteen seventeen eighteen nineteen twenty";

/// The parts of a number. One that it lacks is empty.
pub(super) struct WrittenNumber<'a> {
    is_negative: bool,
    /// Without commas.
    whole: String,
    decimals: &'a str,
    exponent: i32,
    /// Of a mixed number, such as "2 1/2".
    numerator: &'a str,
    divisor: &'a str,
    pub currency: &'a str,
}

impl<'a> WrittenNumber<'a> {
    /// The number that `text` starts with, and what follows it.
    pub fn at_start_of(text: &'a str) -> Option<(Self, &'a str)> {
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r"^(?<sign>[-+]?)(?:(?<currency>[$€£¥₹]) ?)?(?<inner_sign>-?)",
                r"(?<whole>[0-9]{1,3}(?:,[0-9]{3})+|[1-9][0-9]{0,2}(?: [0-9]{3})+\b|[0-9]*)",
                r"(?: (?<numerator>[0-9]+)/(?<denominator>[0-9]+)|(?:\.(?<decimals>[0-9]+))?",
                r"(?:(?:[eE]| ?[*x] ?10\^\{?)(?<exponent>[-+]?[0-9]{1,3})\}?)?(?: ?/ ?(?<divisor>[0-9]+))?)",
            ))
        });
        let captures = NUMBER.captures(text)?;
        let part = |name: &str| captures.name(name).map_or("", |found| found.as_str());
        let number = Self {
            is_negative: (part("sign") == "-") != (part("inner_sign") == "-"),
            whole: part("whole").replace([',', ' '], ""),
            decimals: part("decimals"),
            exponent: part("exponent").parse().unwrap_or(0),
            numerator: part("numerator"),
            divisor: if part("numerator").is_empty() { part("divisor") } else { part("denominator") },
            currency: part("currency"),
        };
        let has_digits = !number.whole.is_empty() || !number.decimals.is_empty();
        has_digits.then_some((number, &text[captures.get(0)?.end()..]))
    }

    /// The spelling of its value times ten to the `power`. `None` if that is not finite.
    pub fn spelling(&self, power: i32) -> Option<String> {
        let Self { whole, decimals, numerator, divisor, .. } = self;
        let sign = if self.is_negative { "-" } else { "" };
        let exponent = self.exponent + power;
        if exponent == 0 && divisor.is_empty() && decimals.bytes().all(|digit| digit == b'0') {
            // A whole number does not go through floating point, so that it may be of any length.
            let digits = whole.trim_start_matches('0');
            return Some(if digits.is_empty() { "0".into() } else { format!("{sign}{digits}") });
        }
        // The zeros stand in for a part that is empty.
        let scaled = |digits: &str| format!("{sign}0{digits}e{exponent}").parse::<f64>().ok();
        let leading = scaled(&format!("{whole}.{decimals}0"))?;
        let divisor = divisor.parse().unwrap_or(1.0);
        rounded(if numerator.is_empty() { leading / divisor } else { leading + scaled(numerator)? / divisor })
    }
}

/// `None` if it is not finite.
pub(super) fn rounded(value: f64) -> Option<String> {
    if !value.is_finite() {
        return None;
    }
    let whole_digits = value.abs().log10() as usize + 1;
    let after_first = (whole_digits + KEPT_DECIMALS).clamp(LEAST_DIGITS, MOST_DIGITS) - 1;
    let rounded: f64 = format!("{value:.after_first$e}").parse().ok()?;
    // Adding zero turns a negative zero into a plain one.
    Some((rounded + 0.0).to_string())
}

pub(super) fn of_word(word: &str) -> Option<usize> {
    NUMBER_WORDS.split(' ').position(|listed| listed.eq_ignore_ascii_case(word))
}
