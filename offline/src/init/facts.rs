//! A model's prices and limits, as LiteLLM writes them in its price map and in a config.

use super::prices::first_prices;
use anyhow::Context;
use atlas_router_pool::read_text;
use serde_json::{Map, Value};
use std::path::Path;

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
    pub max_output_tokens: Option<i64>,
    pub vision: bool,
}

impl Facts {
    /// Each fact is from the first source that has it.
    pub fn read(sources: &[&Value]) -> Self {
        let tokens = |key| {
            let count = sources.iter().find_map(|source| number(&source[key]))?;
            (1.0..=f64::from(u32::MAX)).contains(&count).then_some(count as i64)
        };
        Self {
            prices: first_prices(sources),
            context_window: tokens("max_input_tokens"),
            max_output_tokens: tokens("max_output_tokens"),
            vision: sources.iter().find_map(|source| source["supports_vision"].as_bool()).unwrap_or(false),
        }
    }

    /// Of a million tokens in and a million out, if it is known.
    pub fn price(&self) -> Option<f64> {
        Some(self.prices.get("input_price")?.as_float()? + self.prices.get("output_price")?.as_float()?)
    }
}

/// Some servers write numbers as text, and -1 for a price that varies.
pub(super) fn number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number.is_finite() && number >= 0.0).then_some(number)
}
