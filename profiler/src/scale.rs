//! The dollars that a request's cost is measured against.

#[derive(Clone, Copy, Debug)]
pub struct CostScale {
    /// For a bare question.
    pub usd: f64,
    /// What the most expensive pair pays to read a token.
    pub usd_per_token: f64,
    /// The tokens of context that `usd` may already pay for.
    pub included_tokens: f64,
}

impl CostScale {
    /// Context raises every pair's cost. Unless it raised the scale too, a long prompt would act as a high alpha.
    pub fn with_context(&self, context_tokens: f64) -> f64 {
        self.usd + self.usd_per_token * (context_tokens - self.included_tokens).max(0.0)
    }
}
