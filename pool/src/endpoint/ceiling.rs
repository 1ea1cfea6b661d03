//! The most that one call can cost, and the limit on its output that brings that within a budget.

use super::counts::{SLACK_TOKENS, parameter_tokens};
use crate::{
    budget::{Claim, Room},
    model::{Backend, LOCAL_OUTPUT_TOKENS, ModelSpec},
};
use atlas_router_core::{Prompt, PromptSize, Usage};
use atlas_router_dialect::asks_for_hour_cache;
use std::sync::OnceLock;

/// The most that hosted models write when they are given no limit.
const LONGEST_REPLY_TOKENS: u64 = 128 << 10;
/// A call that has no limit of its own takes this share of what is free, so that others can run beside it.
const SHARE_OF_FREE: f64 = 0.5;
/// It waits for this many tokens, if they can be had. Few answers need more.
const FAIR_LIMIT: u64 = 4096;
/// A call whose limit is lowered leaves the rest, for another pair to take over with if it fails.
const SHARE_OF_LEFT: f64 = 0.9;
/// A model that refuses the limit which the router chose is given the next of these. They are common maximums.
pub(super) const LOWER_LIMITS: [u32; 3] = [16_384, 4096, 1024];
/// Some servers refuse a lower limit, and it would leave no room for an answer.
const LEAST_LIMIT: u64 = 16;
/// About what a provider adds to a prompt that has tools, to tell its model how to call them.
const TOOL_INSTRUCTION_TOKENS: u64 = 512;

pub(super) struct Ceiling<'a> {
    spec: &'a ModelSpec,
    prompt: &'a Prompt,
    /// The limit on output that the call has already.
    pub limit: Option<u64>,
    /// What no model can pass. It is some times too high for most text.
    most_input: Input,
    /// It takes time to count, and is needed only near the end of a budget.
    careful_input: OnceLock<Input>,
}

#[derive(Clone, Copy)]
struct Input {
    tokens: u64,
    may_be_written_to_cache: bool,
    may_be_cached_for_an_hour: bool,
}

impl<'a> Ceiling<'a> {
    /// `lowered` is a limit on output that takes the place of the prompt's own.
    pub fn of(spec: &'a ModelSpec, prompt: &'a Prompt, lowered: Option<u32>) -> Self {
        let own_limit = match spec.backends.as_slice() {
            [Backend::Local(_)] => Some(prompt.parameters.max_output_tokens.unwrap_or(LOCAL_OUTPUT_TOKENS).into()),
            _ => spec.rules.output_limit(prompt),
        };
        let limit = own_limit.map(|own| lowered.map_or(own, |lowered| own.min(lowered.into())));
        let most_tokens = PromptSize::of(prompt).most_tokens() + parameter_tokens(prompt) + SLACK_TOKENS;
        let tokens = most_tokens.min(spec.abilities.context_window.unwrap_or(u64::MAX));
        let most_input = Input { tokens, may_be_written_to_cache: true, may_be_cached_for_an_hour: true };
        Self { spec, prompt, limit, most_input, careful_input: OnceLock::new() }
    }

    /// The terms are a lower limit on output, if the call needs one. The router chooses none above `highest_limit`.
    pub fn claim(&self, room: Room, highest_limit: u32) -> Option<Claim<Option<u32>>> {
        let window = self.spec.abilities.context_window.unwrap_or(u64::MAX);
        let longest_reply = self.spec.rules.max_output_tokens.map_or(LONGEST_REPLY_TOKENS, u64::from);
        let longest = self.limit.unwrap_or(longest_reply.min(window));
        let whole_usd = self.cost(self.most_input, longest);
        if whole_usd <= SHARE_OF_FREE * room.free_usd {
            return Some(Claim { usd: whole_usd, terms: None });
        }

        let is_input_small = self.cost(self.most_input, 0) <= (1.0 - SHARE_OF_LEFT) * room.left_usd;
        let careful_input = *self.careful_input.get_or_init(|| self.count_input());
        let input = if is_input_small { self.most_input } else { careful_input };
        let input_usd = self.cost(input, 0);
        let claim = |tokens, terms| Some(Claim { usd: self.cost(input, tokens), terms });
        let room_in_window = window.saturating_sub(careful_input.tokens).max(1);
        let possible = self.limit.unwrap_or(longest_reply.min(room_in_window));
        let is_affordable = self.cost(input, possible) <= room.left_usd;
        let takes_limit = self.spec.rules.takes_output_limit();
        let usd_per_token = self.cost(input, 1) - input_usd;
        if !takes_limit || usd_per_token == 0.0 || (is_affordable && self.limit.is_some()) {
            return claim(possible, None).filter(|_| is_affordable);
        }

        let tokens_within = |usd: f64, share: f64| (share * (usd - input_usd) / usd_per_token) as u64;
        let mut tokens = tokens_within(room.left_usd, SHARE_OF_LEFT);
        if self.limit.is_none() {
            tokens = tokens.min(tokens_within(room.free_usd, SHARE_OF_FREE).max(FAIR_LIMIT)).min(highest_limit.into());
        }
        if tokens >= possible {
            return claim(possible, None);
        }
        claim(tokens, u32::try_from(tokens).ok()).filter(|_| tokens >= LEAST_LIMIT)
    }

    fn count_input(&self) -> Input {
        let for_tools = if self.prompt.parameters.tools.is_empty() { 0 } else { TOOL_INSTRUCTION_TOKENS };
        let tokens = PromptSize::of(self.prompt).likely_most_tokens() + parameter_tokens(self.prompt) + for_tools;
        Input {
            tokens: tokens.min(self.most_input.tokens),
            may_be_written_to_cache: self.spec.charges_for_cache_write(self.prompt),
            may_be_cached_for_an_hour: asks_for_hour_cache(self.prompt),
        }
    }

    /// Dollars if nothing is read from the cache, and all is written to it that can be.
    fn cost(&self, input: Input, output_tokens: u64) -> f64 {
        let prices = &self.spec.prices;
        let uncached = Usage { input_tokens: input.tokens, output_tokens, ..Usage::default() };
        let cache_write_tokens = if input.may_be_written_to_cache { input.tokens } else { 0 };
        let hour_tokens = if input.may_be_cached_for_an_hour { cache_write_tokens as f64 } else { 0.0 };
        let surcharge = prices.for_prompt(input.tokens as f64).surcharge_for_an_hour(hour_tokens);
        let written = prices.cost(Usage { cache_write_tokens, ..uncached }) + surcharge;
        written.max(prices.cost(uncached))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PoolSpec;

    /// For a model whose input is free, and whose output costs a dollar for 100,000 tokens.
    fn claim(keys: &str, max_output_tokens: Option<u32>, left_usd: f64) -> Option<(u64, Option<u32>)> {
        let pool = format!("[models.m]\ninput_price = 0\noutput_price = 10\nbase_url = 'http://h'\n{keys}");
        let pool = PoolSpec::parse(&pool, "pool.toml".as_ref()).unwrap();
        let mut prompt = Prompt::from_query("Hi");
        prompt.parameters.max_output_tokens = max_output_tokens;
        let room = Room { left_usd, free_usd: left_usd };
        let claim = Ceiling::of(&pool.models["m"], &prompt, None).claim(room, u32::MAX)?;
        Some(((claim.usd * 1e5).round() as u64, claim.terms))
    }

    #[test]
    fn a_call_sets_aside_all_the_output_that_it_is_allowed() {
        for (keys, asked, left_usd, expected) in [
            ("", Some(16_000), 1.0, Some((16_000, None))),
            ("", Some(16_000), 0.040_005, Some((3600, Some(3600)))),
            ("", Some(16_000), 0.0001, None),
            ("", Some(5), 0.0001, Some((5, None))),
            ("", None, 100.0, Some((LONGEST_REPLY_TOKENS, None))),
            ("", None, 1.000_01, Some((50_000, Some(50_000)))),
            ("", None, 0.05, Some((FAIR_LIMIT, Some(4096)))),
            ("context_window = 1005", None, 0.015, Some((1000, None))),
            ("params = { max_tokens = 500 }", Some(16_000), 1.0, Some((500, None))),
            ("max_output_tokens = 500", Some(16_000), 1.0, Some((500, None))),
            ("dialect = 'anthropic'\nmax_output_tokens = 8192", None, 100.0, Some((8192, None))),
            ("dialect = 'anthropic'", None, 100.0, Some((16_384, None))),
            ("drop_params = ['max_completion_tokens']", Some(10), 2.0, Some((LONGEST_REPLY_TOKENS, None))),
            ("drop_params = ['max_completion_tokens']", Some(10), 1.0, None),
        ] {
            assert_eq!(claim(keys, asked, left_usd), expected, "{keys}, {asked:?}, {left_usd}");
        }
    }
}
