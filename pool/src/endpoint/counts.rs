//! What one call to a model has used: the upstream's counts where they can be true, and otherwise estimates.

use super::place::Endpoint;
use atlas_router_core::{
    Chunk, Delta, Failure, FailureKind, LARGEST_WINDOW, MOST_OUTPUT_TOKENS, Prompt, ReportedUsage, TOKENS_PER_MESSAGE,
    Usage, estimate_tokens,
};
use atlas_router_dialect::asks_for_hour_cache;

/// A token holds at least a byte, and a character of four bytes is estimated as one token.
const MOST_TOKENS_PER_ESTIMATED: u64 = 4;
/// For templates, control tokens and a server that overruns its limit a little.
pub(super) const SLACK_TOKENS: u64 = 1024;
/// An upstream's own figure is trusted up to this many times the pool's, for a more expensive tier or provider.
const MOST_DOLLARS_PER_LISTED: f64 = 10.0;
/// And this much more, for fees and for a pool that lists no price.
const SLACK_USD: f64 = 1.0;

/// What a bill may need to know of the prompt.
#[derive(Clone, Copy)]
pub(super) enum Sent<'a> {
    /// Most bills need little of it, so it is measured only on demand.
    Prompt(&'a Prompt),
    /// For a call that outlives its prompt.
    Measured { input_tokens: u64, max_output_tokens: Option<u32>, asks_for_hour_cache: bool },
}

impl Sent<'_> {
    pub fn measured(self) -> Sent<'static> {
        Sent::Measured {
            input_tokens: self.input_tokens(),
            max_output_tokens: self.max_output_tokens(),
            asks_for_hour_cache: self.asks_for_hour_cache(),
        }
    }

    fn input_tokens(self) -> u64 {
        match self {
            Self::Prompt(prompt) => {
                prompt.estimated_tokens() + TOKENS_PER_MESSAGE * prompt.messages.len() as u64 + parameter_tokens(prompt)
            }
            Self::Measured { input_tokens, .. } => input_tokens,
        }
    }

    fn max_output_tokens(self) -> Option<u32> {
        match self {
            Self::Prompt(prompt) => prompt.parameters.max_output_tokens,
            Self::Measured { max_output_tokens, .. } => max_output_tokens,
        }
    }

    fn asks_for_hour_cache(self) -> bool {
        match self {
            Self::Prompt(prompt) => asks_for_hour_cache(prompt),
            Self::Measured { asks_for_hour_cache, .. } => asks_for_hour_cache,
        }
    }
}

/// A model may read a schema for its reply, and parameters such as `documents`.
pub(super) fn parameter_tokens(prompt: &Prompt) -> u64 {
    let unknown = prompt.parameters.unknown.iter().map(|(_, value)| value);
    let parameters = unknown.chain(&prompt.parameters.response_format);
    parameters.map(|value| estimate_tokens(value.json.as_str())).sum()
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    /// An estimate of the output so far.
    written_tokens: u64,
    reported: Option<ReportedUsage>,
    has_begun: bool,
    is_finished: bool,
}

impl Counts {
    /// Says whether the upstream has done work that it charges for.
    pub fn add(&mut self, chunk: &Chunk) -> bool {
        for text in chunk.deltas.iter().map(Delta::text).chain([chunk.tool_call_text.as_str()]) {
            self.written_tokens += estimate_tokens(text);
        }
        if let Some(latest) = chunk.usage {
            self.reported = Some(updated(self.reported.unwrap_or_default(), latest));
        }
        self.is_finished |= chunk.finish_reason.is_some();
        // An error in place of a reply is a refusal, whatever the status. A server that breaks once it has begun has worked.
        let is_refusal = |error: &Failure| !self.has_begun || error.kind != FailureKind::Broken;
        let is_refused =
            chunk.error.as_ref().is_some_and(is_refusal) && self.written_tokens == 0 && self.reported.is_none();
        self.has_begun |= !chunk.is_heartbeat;
        !is_refused
    }

    /// The call's tokens and dollars, once no more will be learned of it.
    pub fn total(&self, endpoint: &Endpoint, sent: Sent) -> (Usage, f64) {
        let usage = self.usage(endpoint, sent);
        (usage, self.dollars(usage, endpoint, sent))
    }

    /// What a call that is still under way costs at least. Its prompt may yet turn out to have been cached.
    pub fn so_far(&self, endpoint: &Endpoint, sent: Sent) -> (Usage, f64) {
        let usage = self.usage(endpoint, sent);
        let cached_tokens = if self.reported.is_some() { usage.cached_tokens } else { usage.input_tokens };
        (usage, endpoint.spec.prices.cost(Usage { cached_tokens, ..usage }))
    }

    /// What the upstream has said of the prompt so far, if that can be true.
    pub fn reported_input(&self, endpoint: &Endpoint, sent: Sent) -> Option<Usage> {
        self.reported?.input_tokens.filter(|tokens| *tokens > 0 && is_possible_input(*tokens, endpoint, sent))?;
        Some(Usage { output_tokens: 0, reasoning_tokens: 0, estimated: false, ..self.usage(endpoint, sent) })
    }

    fn usage(&self, endpoint: &Endpoint, sent: Sent) -> Usage {
        let reported = self.reported.unwrap_or_default();
        // No prompt or reply has zero tokens: that is a server's way of not counting.
        let input = reported.input_tokens.filter(|tokens| *tokens > 0);
        let output = reported.output_tokens.filter(|tokens| *tokens > 0 || self.written_tokens == 0);
        let possible_input = input.filter(|tokens| is_possible_input(*tokens, endpoint, sent));
        let possible_output = output.filter(|tokens| *tokens <= self.most_output_tokens(sent));
        if reported.is_malformed || possible_input != input || possible_output != output {
            tracing::warn!(
                model = endpoint.name,
                input_tokens = reported.input_tokens,
                output_tokens = reported.output_tokens,
                "the upstream's token counts are malformed or cannot be true, so the call is billed by an estimate"
            );
        }
        // A count that came early in a stream that then broke off is out of date.
        let current_output = possible_output.filter(|tokens| self.is_finished || *tokens >= self.written_tokens);
        let cached_tokens = possible_input.map_or(0, |input| reported.cached_tokens.min(input));
        Usage {
            input_tokens: possible_input.unwrap_or_else(|| sent.input_tokens()),
            output_tokens: current_output.unwrap_or(self.written_tokens),
            cached_tokens,
            cache_write_tokens: possible_input
                .map_or(0, |input| reported.cache_write_tokens.min(input - cached_tokens)),
            reasoning_tokens: current_output.map_or(0, |output| reported.reasoning_tokens.min(output)),
            estimated: reported.is_malformed || possible_input.is_none() || current_output.is_none(),
            ..Usage::default()
        }
    }

    fn dollars(&self, usage: Usage, endpoint: &Endpoint, sent: Sent) -> f64 {
        let reported = self.reported.unwrap_or_default();
        let prices = endpoint.spec.prices;
        let written = usage.cache_write_tokens;
        let hour_tokens = match reported.hour_cache_write_tokens {
            Some(tokens) => tokens.min(written),
            None if written > 0 && sent.asks_for_hour_cache() => written,
            None => 0,
        };
        let surcharge = prices.for_prompt(usage.input_tokens as f64).surcharge_for_an_hour(hour_tokens as f64);
        let listed = prices.cost(usage) + surcharge;
        match reported.cost_usd.filter(|_| self.is_finished) {
            Some(own) if own <= MOST_DOLLARS_PER_LISTED * listed + SLACK_USD => own,
            Some(own) => {
                tracing::warn!(
                    model = endpoint.name,
                    cost_usd = own,
                    "the upstream's cost cannot be true, so the pool's prices count"
                );
                listed
            }
            None => listed,
        }
    }

    fn most_output_tokens(&self, sent: Sent) -> u64 {
        // Some servers leave reasoning out of the limit.
        let has_reasoning = self.reported.is_some_and(|reported| reported.reasoning_tokens > 0);
        let limit = sent.max_output_tokens().filter(|_| !has_reasoning);
        let hidden = limit.map_or(MOST_OUTPUT_TOKENS, |limit| MOST_OUTPUT_TOKENS.min(limit.into()));
        MOST_TOKENS_PER_ESTIMATED * self.written_tokens + hidden + SLACK_TOKENS
    }
}

/// A gateway may give the counts of the cache at a stream's start, and leave them out at its end.
fn updated(earlier: ReportedUsage, latest: ReportedUsage) -> ReportedUsage {
    if latest.cached_tokens > 0 || latest.cache_write_tokens > 0 {
        return latest;
    }
    let ReportedUsage { cached_tokens, cache_write_tokens, hour_cache_write_tokens, .. } = earlier;
    let has_cache = cached_tokens > 0 || cache_write_tokens > 0;
    let input_tokens = if has_cache { latest.input_tokens.max(earlier.input_tokens) } else { latest.input_tokens };
    ReportedUsage { input_tokens, cached_tokens, cache_write_tokens, hour_cache_write_tokens, ..latest }
}

fn is_possible_input(tokens: u64, endpoint: &Endpoint, sent: Sent) -> bool {
    let hidden = endpoint.spec.abilities.context_window.unwrap_or(LARGEST_WINDOW).saturating_add(SLACK_TOKENS);
    // The prompt is measured only when it has to be.
    tokens <= hidden || tokens - hidden <= MOST_TOKENS_PER_ESTIMATED * sent.input_tokens()
}
