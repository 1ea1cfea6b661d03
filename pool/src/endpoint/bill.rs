//! What one call to a model is charged: the upstream's counts where they can be true, and otherwise estimates.

use crate::{
    Meter,
    model::{Call, ModelSpec},
};
use atlas_router_core::{
    Chunk, Delta, Failure, FailureKind, Prompt, ReportedUsage, TOKENS_PER_MESSAGE, Usage, estimate_tokens,
};
use std::sync::atomic::Ordering::Relaxed;

/// A token holds at least a byte, and a character of four bytes is estimated as one token.
const MOST_TOKENS_PER_ESTIMATED: u64 = 4;
/// Files and pictures that are given by their address may fill a window unseen. No common window is larger.
const MOST_HIDDEN_INPUT_TOKENS: u64 = 1 << 20;
/// Twice the longest reasoning that hosted models allow themselves.
const MOST_HIDDEN_OUTPUT_TOKENS: u64 = 256 << 10;
/// For templates, control tokens and a server that overruns its limit a little.
const SLACK_TOKENS: u64 = 1024;
/// An upstream's own figure is believed up to this many times the pool's, for a dearer tier or provider.
const MOST_DOLLARS_PER_LISTED: f64 = 10.0;
/// And this much more, for fees and for a pool that lists no price.
const SLACK_USD: f64 = 1.0;

/// Adds itself to the meter when it is dropped, so that a call that is cut off at any point is counted.
pub(super) struct Bill<'a> {
    pub meter: &'a mut Meter,
    model: &'a str,
    spec: &'a ModelSpec,
    call: &'a Call<'a>,
    /// An estimate of the output so far.
    written_tokens: u64,
    reported: Option<ReportedUsage>,
    has_begun: bool,
    is_finished: bool,
}

impl<'a> Bill<'a> {
    pub fn new(meter: &'a mut Meter, model: &'a str, spec: &'a ModelSpec, call: &'a Call<'a>) -> Self {
        Self { meter, model, spec, call, written_tokens: 0, reported: None, has_begun: false, is_finished: false }
    }

    pub fn add(&mut self, chunk: &Chunk) {
        for text in chunk.deltas.iter().map(Delta::text).chain([chunk.tool_call_text.as_str()]) {
            self.written_tokens += estimate_tokens(text);
        }
        self.reported = chunk.usage.or(self.reported);
        self.is_finished |= chunk.finish_reason.is_some();
        // An error in place of a reply is a refusal, whatever the status. A server that breaks once it has begun has worked.
        let is_refusal = |error: &Failure| !self.has_begun || error.kind != FailureKind::Broken;
        let is_refused =
            chunk.error.as_ref().is_some_and(is_refusal) && self.written_tokens == 0 && self.reported.is_none();
        self.call.billable.store(!is_refused, Relaxed);
        self.has_begun = true;
    }

    fn usage(&self) -> Usage {
        let reported = self.reported.unwrap_or_default();
        // No prompt or reply has zero tokens: that is a server's way of not counting.
        let input = reported.input_tokens.filter(|tokens| *tokens > 0);
        let output = reported.output_tokens.filter(|tokens| *tokens > 0 || self.written_tokens == 0);
        let possible_input = input.filter(|tokens| self.is_possible_input(*tokens));
        let possible_output = output.filter(|tokens| *tokens <= self.most_output_tokens(reported.reasoning_tokens > 0));
        if reported.is_malformed || possible_input != input || possible_output != output {
            tracing::warn!(
                model = self.model,
                input_tokens = reported.input_tokens,
                output_tokens = reported.output_tokens,
                "the upstream's token counts are malformed or cannot be true, so the call is billed by an estimate"
            );
        }
        // A count that came early in a stream that then broke off is out of date.
        let current_output = possible_output.filter(|tokens| self.is_finished || *tokens >= self.written_tokens);
        let cached_tokens = possible_input.map_or(0, |input| reported.cached_tokens.min(input));
        Usage {
            input_tokens: possible_input.unwrap_or_else(|| estimate_input(self.call.prompt)),
            output_tokens: current_output.unwrap_or(self.written_tokens),
            cached_tokens,
            cache_write_tokens: possible_input
                .map_or(0, |input| reported.cache_write_tokens.min(input - cached_tokens)),
            reasoning_tokens: current_output.map_or(0, |output| reported.reasoning_tokens.min(output)),
            estimated: reported.is_malformed || possible_input.is_none() || current_output.is_none(),
            ..Usage::default()
        }
    }

    fn dollars(&self, usage: Usage) -> f64 {
        let reported = self.reported.unwrap_or_default();
        let prices = self.spec.prices;
        let hour_tokens = reported.hour_cache_write_tokens.min(usage.cache_write_tokens);
        let surcharge = prices.for_prompt(usage.input_tokens as f64).surcharge_for_an_hour(hour_tokens as f64);
        let listed = prices.cost(usage) + surcharge;
        match reported.cost_usd.filter(|_| self.is_finished) {
            Some(own) if own <= MOST_DOLLARS_PER_LISTED * listed + SLACK_USD => own,
            Some(own) => {
                tracing::warn!(
                    model = self.model,
                    cost_usd = own,
                    "the upstream's cost cannot be true, so the pool's prices count"
                );
                listed
            }
            None => listed,
        }
    }

    fn is_possible_input(&self, tokens: u64) -> bool {
        let hidden =
            self.spec.abilities.context_window.unwrap_or(MOST_HIDDEN_INPUT_TOKENS).saturating_add(SLACK_TOKENS);
        // The prompt is measured only when it has to be.
        tokens <= hidden || tokens - hidden <= MOST_TOKENS_PER_ESTIMATED * estimate_input(self.call.prompt)
    }

    fn most_output_tokens(&self, has_reasoning: bool) -> u64 {
        // Some servers leave reasoning out of the limit.
        let limit = self.call.prompt.parameters.max_output_tokens.filter(|_| !has_reasoning);
        let hidden = limit.map_or(MOST_HIDDEN_OUTPUT_TOKENS, |limit| MOST_HIDDEN_OUTPUT_TOKENS.min(limit.into()));
        MOST_TOKENS_PER_ESTIMATED * self.written_tokens + hidden + SLACK_TOKENS
    }
}

impl Drop for Bill<'_> {
    fn drop(&mut self) {
        if self.call.billable.load(Relaxed) {
            let usage = self.usage();
            self.meter.tokens_usd += self.dollars(usage);
            self.meter.usage = self.meter.usage + usage;
        }
    }
}

/// Of all that the model may read, which includes a schema for its reply and parameters such as `documents`.
fn estimate_input(prompt: &Prompt) -> u64 {
    let unknown = prompt.parameters.unknown.iter().map(|(_, value)| value);
    let parameters = unknown.chain(&prompt.parameters.response_format);
    let parameter_tokens: u64 = parameters.map(|value| estimate_tokens(value.json.as_str())).sum();
    prompt.estimated_tokens() + TOKENS_PER_MESSAGE * prompt.messages.len() as u64 + parameter_tokens
}
