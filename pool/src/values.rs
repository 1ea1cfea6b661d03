//! Values that several tables of a pool file take, each checked as it is read.

use serde::{Deserialize, Deserializer, de::Error as _};
use std::time::Duration;

/// Far above any price, and far below where sums of dollars lose their meaning.
const MAX_PRICE: f64 = 1e9;
/// A day.
const MAX_SECONDS: f64 = 86_400.0;

pub(crate) fn web_url(text: &str) -> Option<reqwest::Url> {
    reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Errors name the variable, so a key pasted in its place must stop here.
pub(crate) fn variable_name(name: String) -> Result<String, String> {
    let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    plain.then_some(name).ok_or_else(|| "api_key_env takes the name of an environment variable, not the key".into())
}

#[derive(Clone, Copy)]
pub(crate) struct Price(pub f64);

impl<'de> Deserialize<'de> for Price {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer)? {
            price if (0.0..=MAX_PRICE).contains(&price) => Ok(Self(price)),
            price => Err(D::Error::custom(format!("a price is 0 or more dollars per million tokens, not {price}"))),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Seconds(pub Duration);

impl Seconds {
    pub(crate) fn or(given: Option<Self>, default: Duration) -> Duration {
        given.map_or(default, |seconds| seconds.0)
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer)? {
            seconds if seconds > 0.0 && seconds <= MAX_SECONDS => Ok(Self(Duration::from_secs_f64(seconds))),
            seconds => Err(D::Error::custom(format!("a timeout is above 0 and at most 86400 seconds, not {seconds}"))),
        }
    }
}
