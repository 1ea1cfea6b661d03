//! Tokens, and what they cost.

use serde::{Deserialize, Serialize};
use std::ops::Add;

/// Providers quote prices for a million tokens.
const TOKENS_PER_PRICE: f64 = 1e6;
/// The usual rule of thumb for English text.
const ASCII_CHARS_PER_TOKEN: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Includes `cached_tokens`.
    pub input_tokens: u64,
    /// Includes reasoning.
    pub output_tokens: u64,
    pub cached_tokens: u64,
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
}

impl Prices {
    pub fn cost(&self, usage: Usage) -> f64 {
        self.cost_of(usage.input_tokens as f64, usage.cached_tokens as f64, usage.output_tokens as f64)
    }

    /// The cost of token counts that may be means.
    pub fn cost_of(&self, input: f64, cached: f64, output: f64) -> f64 {
        let cached = cached.min(input);
        let uncached = input - cached;
        (uncached * self.input + cached * self.cached_input + output * self.output) / TOKENS_PER_PRICE
    }
}

/// A guess that needs no tokeniser: four ASCII characters to a token, and a token for every other character.
pub fn estimate_tokens(text: &str) -> u64 {
    // Most text is all ASCII, which is much quicker to check than to count.
    if text.is_ascii() {
        return text.len().div_ceil(ASCII_CHARS_PER_TOKEN) as u64;
    }
    let ascii = text.bytes().filter(u8::is_ascii).count();
    let other = text.chars().count() - ascii;
    (ascii.div_ceil(ASCII_CHARS_PER_TOKEN) + other) as u64
}
