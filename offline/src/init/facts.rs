//! A model's prices and limits, as LiteLLM writes them in its price map and in a config.

use anyhow::Context;
use atlas_router_pool::read_text;
use serde_json::{Map, Value};
use std::path::Path;

/// A pool's key for each price, and LiteLLM's, whose prices are for one token.
const PRICE_KEYS: [(&str, &str); 4] = [
    ("input_price", "input_cost_per_token"),
    ("output_price", "output_cost_per_token"),
    ("cached_input_price", "cache_read_input_token_cost"),
    ("cache_write_price", "cache_creation_input_token_cost"),
];

/// LiteLLM's `model_prices_and_context_window.json`.
#[derive(Default)]
pub struct PriceMap(Map<String, Value>);

impl PriceMap {
    pub fn load(file: &Path) -> anyhow::Result<Self> {
        let read = || anyhow::Ok(Self(serde_json::from_str(&read_text(file)?)?));
        read().with_context(|| format!("{}: it must be LiteLLM's price map", file.display()))
    }

    /// Another provider's price for a model of the same name is not taken.
    pub(super) fn entry(&self, provider: &str, model: &str) -> Option<&Value> {
        let own = || self.0.get(model).filter(|entry| entry["litellm_provider"] == provider);
        self.0.get(&format!("{provider}/{model}")).or_else(own)
    }

    pub(super) fn named(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Facts {
    /// By a pool's keys. It is empty unless both input and output have a price.
    pub prices: toml::Table,
    pub context_window: Option<i64>,
    pub vision: bool,
}

impl Facts {
    /// Each fact is from the first source that has it. Prices come together, so that none is another contract's.
    pub fn read(sources: &[&Value]) -> Self {
        let mut prices = sources.iter().map(|source| prices_in(source));
        let window = sources.iter().find_map(|source| number(&source["max_input_tokens"]));
        Self {
            prices: prices.find(|prices| !prices.is_empty()).unwrap_or_default(),
            context_window: window.map(|tokens| tokens as i64).filter(|tokens| *tokens > 0),
            vision: sources.iter().find_map(|source| source["supports_vision"].as_bool()).unwrap_or(false),
        }
    }

    /// Of a million tokens in and a million out, if it is known.
    pub fn price(&self) -> Option<f64> {
        Some(self.prices.get("input_price")?.as_float()? + self.prices.get("output_price")?.as_float()?)
    }

    pub fn is_price_key(key: &str) -> bool {
        PRICE_KEYS.iter().any(|(_, litellm_key)| key == *litellm_key)
    }
}

fn prices_in(source: &Value) -> toml::Table {
    let mut prices = tier(source, "");
    if let Some(thousands) = long_context_starts(source).filter(|_| !prices.is_empty()) {
        let mut long_context = tier(source, &format!("_above_{thousands}k_tokens"));
        if !long_context.is_empty() {
            long_context.insert("above".into(), (1000 * i64::from(thousands)).into());
            prices.insert("long_context".into(), long_context.into());
        }
    }
    prices
}

/// In thousands of tokens. LiteLLM writes it into the names of the keys.
fn long_context_starts(source: &Value) -> Option<u32> {
    let start = |key: &String| key.strip_prefix("input_cost_per_token_above_")?.strip_suffix("k_tokens")?.parse().ok();
    source.as_object()?.keys().filter_map(start).min()
}

fn tier(source: &Value, suffix: &str) -> toml::Table {
    let mut prices = toml::Table::new();
    for (key, litellm_key) in PRICE_KEYS {
        if let Some(price) = number(&source[format!("{litellm_key}{suffix}")]) {
            // Without rounding, 1e-7 a token would be 0.09999999999999999 a million.
            prices.insert(key.into(), ((price * 1e15).round() / 1e9).into());
        }
    }
    if prices.contains_key("input_price") && prices.contains_key("output_price") { prices } else { toml::Table::new() }
}

/// Some servers write numbers as text, and -1 for a price that varies.
pub(super) fn number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number.is_finite() && number >= 0.0).then_some(number)
}
