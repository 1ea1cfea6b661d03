//! Tokens, and what they cost.

use serde::{Deserialize, Serialize};
use std::ops::Add;

/// Providers quote prices for a million tokens.
const TOKENS_PER_PRICE: f64 = 1e6;
/// Anthropic's price for writing to its cache for an hour, as a multiple of the price of input.
const HOUR_CACHE_WRITE_MULTIPLE: f64 = 2.0;
/// What Anthropic, OpenAI and Alibaba charge for writing to their caches for minutes, as such a multiple.
pub const CACHE_WRITE_MULTIPLE: f64 = 1.25;
/// Providers cache no shorter prompt.
pub const LEAST_CACHED_TOKENS: u64 = 1024;
/// Twice the longest reasoning that hosted models allow themselves.
pub const MOST_OUTPUT_TOKENS: u64 = 256 << 10;
/// The usual rule of thumb for English text.
pub(crate) const ASCII_CHARS_PER_TOKEN: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Includes `cached_tokens`.
    pub input_tokens: u64,
    /// Includes reasoning.
    pub output_tokens: u64,
    pub cached_tokens: u64,
    /// The part of `input_tokens` that was written to the upstream's cache.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
    /// The part of `output_tokens` that the upstream called reasoning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reasoning_tokens: u64,
    /// Of the pair's tool, which may have a price for each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool_uses: u32,
    /// Dollars for the calls that the pair's tool made to another model, whose tokens are not among these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub helper_usd: f64,
    /// Whether any count is a guess.
    pub estimated: bool,
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cached_tokens: self.cached_tokens.saturating_add(other.cached_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_add(other.cache_write_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_add(other.reasoning_tokens),
            tool_uses: self.tool_uses.saturating_add(other.tool_uses),
            helper_usd: self.helper_usd + other.helper_usd,
            estimated: self.estimated || other.estimated,
        }
    }
}

/// Dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    pub cached_input: f64,
    /// In place of `input`, for tokens that are written to the cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long_context: Option<LongContext>,
    /// Dollars for one use of a pair's tool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool_use: f64,
}

/// The prices of the whole of a call whose prompt has more than `above` tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LongContext {
    pub above: u64,
    pub input: f64,
    pub output: f64,
    pub cached_input: f64,
    pub cache_write: Option<f64>,
}

impl Prices {
    /// Of one call, or one run of a pair.
    pub fn cost(&self, usage: Usage) -> f64 {
        let prompt_tokens = usage.input_tokens as f64;
        let tier = self.for_prompt(prompt_tokens);
        self.cost_of(prompt_tokens, usage.cached_tokens as f64, usage.output_tokens as f64)
            + usage.cache_write_tokens as f64 * (tier.of_writing() - tier.input) / TOKENS_PER_PRICE
            + self.tool_use * f64::from(usage.tool_uses)
            + usage.helper_usd
    }

    /// The tier that a prompt of this size is in.
    pub fn for_prompt(&self, tokens: f64) -> Self {
        match self.long_context {
            Some(LongContext { above, input, output, cached_input, cache_write }) if tokens > above as f64 => {
                Self { input, output, cached_input, cache_write, long_context: None, ..*self }
            }
            _ => Self { long_context: None, ..*self },
        }
    }

    /// An upstream that reports a write to its cache charges for it, whether or not the pool has the price.
    pub fn of_writing(&self) -> f64 {
        self.cache_write.unwrap_or(CACHE_WRITE_MULTIPLE * self.input)
    }

    /// Beyond the usual price of writing them.
    pub fn surcharge_for_an_hour(&self, tokens: f64) -> f64 {
        tokens * (HOUR_CACHE_WRITE_MULTIPLE * self.input - self.of_writing()).max(0.0) / TOKENS_PER_PRICE
    }

    /// Whether what a model has read before changes what it costs.
    pub fn depend_on_cache(&self) -> bool {
        self.cached_input != self.input || self.cache_write.is_some()
    }

    /// What is expected for tokens that may be written to the cache, beyond their price as input.
    pub fn surcharge_for_writing(&self, tokens: f64) -> f64 {
        self.cache_write.map_or(0.0, |price| tokens * (price - self.input) / TOKENS_PER_PRICE)
    }

    /// The cost of token counts that may be means.
    pub fn cost_of(&self, input: f64, cached: f64, output: f64) -> f64 {
        let cached = cached.min(input);
        let uncached = input - cached;
        let tier = self.for_prompt(input);
        (uncached * tier.input + cached * tier.cached_input + output * tier.output) / TOKENS_PER_PRICE
    }
}

/// For a stored field that is left out while it has its default.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A guess that needs no tokeniser: four ASCII characters to a token, and a token for every other character.
pub fn estimate_tokens(text: &str) -> u64 {
    estimate_tokens_without(text, 0)
}

/// As if `markup` of its ASCII characters were not there.
pub(crate) fn estimate_tokens_without(text: &str, markup: usize) -> u64 {
    // Most text is all ASCII, which is much quicker to check than to count.
    if text.is_ascii() {
        return (text.len() - markup).div_ceil(ASCII_CHARS_PER_TOKEN) as u64;
    }
    let ascii = text.bytes().filter(u8::is_ascii).count();
    let other = text.chars().count() - ascii;
    ((ascii - markup).div_ceil(ASCII_CHARS_PER_TOKEN) + other) as u64
}
