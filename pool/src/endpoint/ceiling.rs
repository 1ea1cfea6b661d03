//! The most that one call can cost, and the limit on its output that brings that within a budget.

use super::counts::{SLACK_TOKENS, parameter_tokens};
use crate::{
    budget::{Claim, Room},
    model::{Backend, LOCAL_OUTPUT_TOKENS, ModelSpec},
};
use atlas_router_core::{Dialect, Prompt, PromptSize, Usage};
use atlas_router_dialect::asks_for_hour_cache;
use std::sync::OnceLock;

/// The most that hosted models write when they are given no limit.
const LONGEST_REPLY_TOKENS: u64 = 128 << 10;
/// A call goes without a limit only if it can take no more than this share of what is free, so that others have room.
const UNLIMITED_SHARE: f64 = 0.5;
/// Otherwise it gets this limit, which current models allow and few answers need.
pub(super) const USUAL_LIMIT: u64 = 16_384;
/// Older and smaller models refuse that one, and allow this.
pub(super) const LOW_LIMIT: u64 = 4096;
/// Some servers refuse a lower limit, and it would leave no room for an answer.
const LEAST_LIMIT: u64 = 16;
/// About what a provider adds to a prompt that has tools, to tell its model how to call them.
const TOOL_INSTRUCTION_TOKENS: u64 = 512;

pub(super) struct Ceiling<'a> {
    spec: &'a ModelSpec,
    prompt: &'a Prompt,
    /// The limit on output that the call has already.
    pub limit: Option<u64>,
    most_input_tokens: u64,
    /// It takes time, and is needed only near the end of a budget.
    careful_input: OnceLock<Input>,
}

#[derive(Clone, Copy)]
struct Input {
    tokens: u64,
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
        let most_input_tokens = most_tokens.min(spec.abilities.context_window.unwrap_or(u64::MAX));
        Self { spec, prompt, limit, most_input_tokens, careful_input: OnceLock::new() }
    }

    /// The terms are a lower limit on output, if the call needs one. `usual_limit` is for a call that has none.
    pub fn claim(&self, room: Room, usual_limit: u64) -> Option<Claim<Option<u32>>> {
        let most_input = Input { tokens: self.most_input_tokens, may_be_cached_for_an_hour: true };
        let window = self.spec.abilities.context_window.unwrap_or(u64::MAX);
        let whole_usd = self.cost(most_input, self.limit.unwrap_or(LONGEST_REPLY_TOKENS.min(window)));
        let takes_limit = self.spec.rules.takes_output_limit();
        let may_choose_limit = self.limit.is_none() && takes_limit;
        if whole_usd <= if may_choose_limit { UNLIMITED_SHARE * room.free_usd } else { room.left_usd } {
            return Some(Claim { usd: whole_usd, terms: None });
        }

        let input = *self.careful_input.get_or_init(|| self.count_input());
        let for_output_usd = room.left_usd - self.cost(input, 0);
        if for_output_usd < 0.0 {
            return None;
        }
        let usd_per_token = self.cost(input, 1) - self.cost(input, 0);
        let claim = |tokens, terms| Claim { usd: self.cost(most_input, tokens).min(room.left_usd), terms };
        if usd_per_token == 0.0 {
            return Some(claim(0, None));
        }
        let affordable = (for_output_usd / usd_per_token) as u64;
        let room_in_window = window.saturating_sub(input.tokens).max(1);
        let possible = self.limit.unwrap_or(LONGEST_REPLY_TOKENS.min(room_in_window));
        let wanted = if may_choose_limit { possible.min(usual_limit) } else { possible };
        let tokens = wanted.min(affordable);
        if tokens == possible {
            return Some(claim(tokens, None));
        }
        (takes_limit && tokens >= LEAST_LIMIT).then(|| claim(tokens, u32::try_from(tokens).ok()))
    }

    fn count_input(&self) -> Input {
        let for_tools = if self.prompt.parameters.tools.is_empty() { 0 } else { TOOL_INSTRUCTION_TOKENS };
        let tokens = PromptSize::of(self.prompt).tokens_for(u64::MAX) + parameter_tokens(self.prompt) + for_tools;
        Input {
            tokens: tokens.min(self.most_input_tokens),
            may_be_cached_for_an_hour: asks_for_hour_cache(self.prompt),
        }
    }

    /// Dollars if nothing is read from the cache, and all is written to it that can be.
    fn cost(&self, input: Input, output_tokens: u64) -> f64 {
        let ModelSpec { prices, rules, .. } = self.spec;
        let uncached = Usage { input_tokens: input.tokens, output_tokens, ..Usage::default() };
        let charges_for_writing = prices.cache_write.is_some() || rules.dialect == Dialect::Anthropic;
        if !charges_for_writing && !input.may_be_cached_for_an_hour {
            return prices.cost(uncached);
        }
        let hour_tokens = if input.may_be_cached_for_an_hour { input.tokens as f64 } else { 0.0 };
        let surcharge = prices.for_prompt(input.tokens as f64).surcharge_for_an_hour(hour_tokens);
        let written = prices.cost(Usage { cache_write_tokens: input.tokens, ..uncached }) + surcharge;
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
        let claim = Ceiling::of(&pool.models["m"], &prompt, None).claim(room, USUAL_LIMIT)?;
        Some(((claim.usd * 1e5).round() as u64, claim.terms))
    }

    #[test]
    fn a_call_sets_aside_all_the_output_that_it_is_allowed() {
        for (keys, asked, left_usd, expected) in [
            ("", Some(16_000), 1.0, Some((16_000, None))),
            ("", Some(16_000), 0.040_005, Some((4000, Some(4000)))),
            ("", Some(16_000), 0.0001, None),
            ("", Some(5), 0.0001, Some((5, None))),
            ("", None, 100.0, Some((LONGEST_REPLY_TOKENS, None))),
            ("", None, 1.0, Some((USUAL_LIMIT, Some(16_384)))),
            ("context_window = 1005", None, 0.015, Some((1000, None))),
            ("params = { max_tokens = 500 }", Some(16_000), 1.0, Some((500, None))),
            ("dialect = 'anthropic'", None, 100.0, Some((16_384, None))),
            ("drop_params = ['max_completion_tokens']", Some(10), 2.0, Some((LONGEST_REPLY_TOKENS, None))),
            ("drop_params = ['max_completion_tokens']", Some(10), 1.0, None),
        ] {
            assert_eq!(claim(keys, asked, left_usd), expected, "{keys}, {asked:?}, {left_usd}");
        }
    }
}
