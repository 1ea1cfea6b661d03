//! What a request is weighed by, and what to expect of a pair on those terms. Every path uses this one reckoning.

use atlas_router_core::{Alpha, Needs, Prices};
use atlas_router_profiler::{CostScale, statistics::PairStats};

#[derive(Clone, Copy)]
pub struct Terms {
    pub alpha: Alpha,
    /// The dollars that count as a cost of 1 for this request.
    pub cost_scale: f64,
    /// Of the whole request.
    pub tokens: f64,
    /// The part of `tokens` that is not the question.
    pub context_tokens: f64,
}

/// What to expect of one pair on one query.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    /// Its position in the profile.
    pub pair: usize,
    pub accuracy: f64,
    /// Dollars.
    pub cost: f64,
    pub utility: f64,
    /// `None` if the profile has no latencies for the pair.
    pub latency_ms: Option<f64>,
}

impl Terms {
    pub fn new(alpha: Alpha, scale: CostScale, tokens: f64, context_tokens: f64) -> Self {
        Self { alpha, cost_scale: scale.with_context(context_tokens), tokens, context_tokens }
    }

    pub fn of(alpha: Alpha, scale: CostScale, needs: &Needs) -> Self {
        Self::new(alpha, scale, needs.tokens as f64, needs.context_tokens() as f64)
    }

    /// Dollars. A model is taken to cache a conversation, and not a bare question.
    pub fn cost(&self, stats: &PairStats, prices: &Prices) -> f64 {
        let unseen_tokens = (self.tokens - f64::from(stats.cached)).max(0.0);
        let written_tokens = if self.context_tokens > 0.0 { unseen_tokens } else { 0.0 };
        stats.cost(prices, self.tokens) + prices.for_prompt(self.tokens).surcharge_for_writing(written_tokens)
    }

    /// The dollars that a later call would save by finding this one's context in the model's cache.
    pub fn saving_from_cache(&self, stats: &PairStats, prices: &Prices) -> f64 {
        let unseen_tokens = (self.context_tokens - f64::from(stats.cached)).max(0.0);
        let tier = prices.for_prompt(self.tokens);
        let written = tier.cost_of(unseen_tokens, 0.0, 0.0) + tier.surcharge_for_writing(unseen_tokens);
        written - tier.cost_of(unseen_tokens, unseen_tokens, 0.0)
    }

    pub fn estimate(&self, pair: usize, stats: &PairStats, cost: f64) -> Estimate {
        let accuracy = f64::from(stats.accuracy);
        let utility = self.alpha.utility(accuracy, cost / self.cost_scale);
        Estimate { pair, accuracy, cost, utility, latency_ms: stats.latency_ms.map(f64::from) }
    }
}

impl Estimate {
    /// Best first. At either end of alpha, a tie goes by the measure that is given no weight.
    pub fn order(a: &Self, b: &Self) -> std::cmp::Ordering {
        b.utility.total_cmp(&a.utility).then(a.cost.total_cmp(&b.cost)).then(b.accuracy.total_cmp(&a.accuracy))
    }

    /// Whether a call that starts after `waited_ms` is expected to end past the limit. `unknown_ms` stands in for a
    /// latency that has not been measured.
    pub fn would_overrun(&self, waited_ms: f64, unknown_ms: f64, max_latency_ms: Option<f64>) -> bool {
        max_latency_ms.is_some_and(|most| waited_ms + self.latency_ms.unwrap_or(unknown_ms) > most)
    }

    /// Pairs that are known to be in time come first, then those of unknown latency, and then the late, quickest first.
    pub fn lateness(&self, max_latency_ms: Option<f64>) -> f64 {
        match (max_latency_ms, self.latency_ms) {
            (Some(most), Some(latency_ms)) if latency_ms > most => latency_ms,
            (Some(most), None) => most,
            _ => 0.0,
        }
    }
}
