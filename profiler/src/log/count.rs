//! Token counts and latencies, as numbers or as people and data frames write them.

use super::record::unless_foreign;
use atlas_router_core::answer::pattern;
use regex::Regex;
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;
use std::sync::LazyLock;

/// A day. More is a mistake of unit.
const MOST_LATENCY_MS: f64 = 86_400_000.0;
/// What data frames and people write for no value.
const NOTHING: [&str; 6] = ["", "-", "na", "n/a", "nan", "null"];

pub(super) fn is_nothing(text: &str) -> bool {
    NOTHING.iter().any(|nothing| text.trim().eq_ignore_ascii_case(nothing))
}

/// A count is whole, so a mark before three digits can only group thousands.
pub(super) fn tokens_in(text: &str) -> Result<u64, String> {
    static GROUPED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[1-9][0-9]{0,2}([,.'\s][0-9]{3})+$"));
    let plain =
        if GROUPED.is_match(text) { text.replace(|c: char| !c.is_ascii_digit(), "") } else { text.replace(',', ".") };
    whole(plain.parse().map_err(|_| format!("a token count is a whole number, not {text:.40}"))?)
}

/// Data frames write whole numbers as 96.0.
fn whole(count: f64) -> Result<u64, String> {
    let is_whole = (0.0..=1e12).contains(&count) && count.fract() == 0.0;
    is_whole
        .then_some(count as u64)
        .ok_or_else(|| format!("a token count is a whole number from 0 to 10^12, not {count}"))
}

/// Its decimals follow a point or a comma.
pub(super) fn latency_in(text: &str) -> Option<f64> {
    // A comma before three digits may also group thousands.
    let is_ambiguous = text.rsplit_once(',').is_some_and(|(_, last)| last.len() == 3);
    possible_latency(text.replace(',', ".").parse().ok().filter(|_| !is_ambiguous))
}

fn possible_latency(number: Option<f64>) -> Option<f64> {
    unless_foreign("latency_ms", number.filter(|latency| (0.0..=MOST_LATENCY_MS).contains(latency)))
}

/// `None` for null, and for a word that means the same.
fn value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Ok(Option::<Value>::deserialize(deserializer)?.filter(|value| !value.as_str().is_some_and(is_nothing)))
}

fn tokens_of(value: Value) -> Result<u64, String> {
    match (value.as_f64(), value.as_str()) {
        (Some(number), _) => whole(number),
        (_, Some(text)) => tokens_in(text.trim()),
        _ => tokens_in(&value.to_string()),
    }
}

pub(super) fn tokens<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    value(deserializer)?.map(tokens_of).transpose().map_err(D::Error::custom)
}

pub(super) fn later_tokens<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    Ok(value(deserializer)?.and_then(|value| unless_foreign("cache_write_tokens", tokens_of(value).ok())))
}

pub(super) fn latency<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    Ok(value(deserializer)?.and_then(|value| match value.as_str() {
        Some(text) => latency_in(text.trim()),
        None => possible_latency(value.as_f64()),
    }))
}
