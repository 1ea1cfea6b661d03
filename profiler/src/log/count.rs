//! Token counts and latencies, as numbers or as people and data frames write them.

use atlas_router_core::answer::pattern;
use regex::Regex;
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;
use std::sync::LazyLock;

/// A day. More is a mistake of unit.
const MOST_LATENCY_MS: f64 = 86_400_000.0;
/// Read as decimals, a latency below this is too short for a model's reply, so its mark may well group thousands.
const LEAST_LIKELY_LATENCY_MS: f64 = 10.0;
const THOUSAND: f64 = 1000.0;
/// What data frames and people write for no value.
const NOTHING: [&str; 6] = ["", "-", "na", "n/a", "nan", "null"];

pub(super) fn is_nothing(text: &str) -> bool {
    NOTHING.iter().any(|nothing| text.trim().eq_ignore_ascii_case(nothing))
}

/// The mark before decimals that a file's format suggests. It is no proof: a spreadsheet writes those of its language.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Decimals {
    Point,
    Comma,
    Unknown,
}

impl Decimals {
    pub fn with_separator(separator: u8) -> Self {
        match separator {
            b',' => Self::Point,
            b';' => Self::Comma,
            _ => Self::Unknown,
        }
    }
}

enum Number {
    Clear(f64),
    /// One point or comma before three digits, which may start decimals or group thousands.
    Ambiguous {
        mark: Decimals,
        if_grouped: f64,
    },
}

impl Number {
    fn parse(text: &str) -> Option<Self> {
        static AMBIGUOUS: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[1-9][0-9]{0,2}[,.][0-9]{3}$"));
        // One mark groups all the thousands, so a different one after it starts the decimals.
        static GROUPED: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [(",", r"\."), (r"\.", ","), (r"['’\s]", "[,.]")].map(|(group, decimal)| {
                pattern(&format!(r"^([1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)(?:{decimal}([0-9]+))?$"))
            })
        });
        let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
        if AMBIGUOUS.is_match(text) {
            let mark = if text.contains(',') { Decimals::Comma } else { Decimals::Point };
            return Some(Self::Ambiguous { mark, if_grouped: digits(text).parse().ok()? });
        }
        let plain = match GROUPED.iter().find_map(|grouped| grouped.captures(text)) {
            Some(parts) => format!("{}.{}", digits(&parts[1]), parts.get(2).map_or("0", |decimals| decimals.as_str())),
            None => text.replace(',', "."),
        };
        plain.parse().ok().map(Self::Clear)
    }
}

fn ambiguity(text: &str, if_grouped: f64) -> String {
    let if_decimal = if_grouped / THOUSAND;
    format!(
        "{text} may mean {if_decimal} or {if_grouped}: write it without a thousands mark, and not with three decimals"
    )
}

pub(super) fn tokens_in(text: &str, decimals: Decimals) -> Result<u64, String> {
    match Number::parse(text).ok_or_else(|| format!("a token count is a whole number, not {text:.40}"))? {
        Number::Clear(count) => whole(count),
        Number::Ambiguous { mark, if_grouped } => {
            // The mark groups thousands if the format suggests so, and the other reading is no whole number.
            let groups = decimals != Decimals::Unknown && mark != decimals && if_grouped % THOUSAND != 0.0;
            if groups { whole(if_grouped) } else { Err(ambiguity(text, if_grouped)) }
        }
    }
}

/// Data frames write whole numbers as 96.0.
fn whole(count: f64) -> Result<u64, String> {
    let is_whole = (0.0..=1e12).contains(&count) && count.fract() == 0.0;
    is_whole
        .then_some(count as u64)
        .ok_or_else(|| format!("a token count is a whole number from 0 to 10^12, not {count}"))
}

pub(super) fn latency_in(text: &str, decimals: Decimals) -> Result<f64, String> {
    match Number::parse(text).ok_or_else(|| format!("a latency is a number of milliseconds, not {text:.40}"))? {
        Number::Clear(latency) => possible_latency(latency),
        Number::Ambiguous { mark, if_grouped } => {
            let if_decimal = if_grouped / THOUSAND;
            let is_decimal = mark == decimals && if_decimal >= LEAST_LIKELY_LATENCY_MS;
            if is_decimal { possible_latency(if_decimal) } else { Err(ambiguity(text, if_grouped)) }
        }
    }
}

fn possible_latency(latency: f64) -> Result<f64, String> {
    if !(0.0..=MOST_LATENCY_MS).contains(&latency) {
        return Err(format!("a latency is from 0 to {MOST_LATENCY_MS} milliseconds, not {latency}"));
    }
    Ok(latency)
}

/// `None` for null, and for a word that means the same.
fn value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Ok(Option::<Value>::deserialize(deserializer)?.filter(|value| !value.as_str().is_some_and(is_nothing)))
}

fn tokens_of(value: Value) -> Result<u64, String> {
    match (value.as_f64(), value.as_str()) {
        (Some(number), _) => whole(number),
        (_, Some(text)) => tokens_in(text.trim(), Decimals::Point),
        _ => tokens_in(&value.to_string(), Decimals::Point),
    }
}

pub(super) fn tokens<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    value(deserializer)?.map(tokens_of).transpose().map_err(D::Error::custom)
}

fn latency_of(value: Value) -> Result<f64, String> {
    match (value.as_f64(), value.as_str()) {
        (Some(number), _) => possible_latency(number),
        (_, Some(text)) => latency_in(text.trim(), Decimals::Point),
        _ => latency_in(&value.to_string(), Decimals::Point),
    }
}

pub(super) fn latency<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    value(deserializer)?.map(latency_of).transpose().map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::{Decimals::*, *};
    use atlas_router_fakes::seeded;
    use proptest::prelude::*;

    #[test]
    fn a_number_with_one_meaning_is_read() {
        for text in [
            "1500",
            "1500.0",
            "1500,000",
            "1 500",
            "1'500",
            "1\u{202f}500,0",
            "1,500.000",
            "1.500,00",
            "1 500,000",
            "1'500.000",
            "1.5e3",
        ] {
            for decimals in [Point, Comma, Unknown] {
                assert_eq!((tokens_in(text, decimals), latency_in(text, decimals)), (Ok(1500), Ok(1500.0)), "{text}");
            }
        }
        assert_eq!([tokens_in("1,500", Point), tokens_in("1.500", Comma)], [Ok(1500), Ok(1500)]);
        assert_eq!(tokens_in("1.000.000", Unknown), Ok(1_000_000));
        assert_eq!([latency_in("812.345", Point), latency_in("812,345", Comma)], [Ok(812.345), Ok(812.345)]);
    }

    #[test]
    fn a_latency_with_two_meanings_is_named() {
        for (text, decimals) in
            [("1,500", Point), ("1.500", Point), ("1,500", Comma), ("96.000", Comma), ("96.000", Unknown)]
        {
            assert!(latency_in(text, decimals).unwrap_err().starts_with(text));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_count_is_read_as_itself_or_named(count in prop_oneof![0..1000u64, 0..1_000_000u64], mark in "[,.]") {
            let with_decimals = format!("{count}{mark}000");
            let grouped = if count < 1000 { count.to_string() } else { format!("{}{mark}{:03}", count / 1000, count % 1000) };
            for text in [with_decimals, grouped] {
                for decimals in [Point, Comma, Unknown] {
                    let read = tokens_in(&text, decimals);
                    prop_assert!(read.as_ref().map_or_else(|cause| cause.starts_with(&text), |read| *read == count), "{text}");
                }
            }
        }
    }
}
