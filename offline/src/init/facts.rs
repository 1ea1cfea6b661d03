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
    /// It is known to take no tools.
    pub lacks_tools: bool,
    /// The model that a deployment runs, where its own name does not tell.
    pub base_model: Option<String>,
}

impl Facts {
    /// Each fact is from the first source that has it. `listed` is the model's entry in the price map, or null.
    pub fn read(params: &Value, info: &Value, listed: &Value) -> Self {
        let sources = [params, info, listed];
        let whole = |count: f64| (1.0..=f64::from(u32::MAX)).contains(&count).then_some(count as i64);
        let tokens = |key| whole(sources.iter().find_map(|source| number(&source[key]))?);
        let flag = |key| sources.iter().find_map(|source| source[key].as_bool());
        let context_window = tokens("max_input_tokens");
        // LiteLLM's older key has the window where it knows no limit on output. In `params` it is only a default.
        let older_limit = || {
            let mut limits = [info, listed].into_iter().filter_map(|source| whole(number(&source["max_tokens"])?));
            limits.find(|limit| context_window.is_none_or(|window| *limit < window))
        };
        Self {
            prices: first_prices(&sources),
            context_window,
            max_output_tokens: tokens("max_output_tokens").or_else(older_limit),
            vision: flag("supports_vision").unwrap_or(false),
            // The price map leaves out what a model does not support.
            lacks_tools: !flag("supports_function_calling").unwrap_or(listed.is_null()),
            base_model: [info, params].iter().find_map(|source| source["base_model"].as_str()).map(String::from),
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
