//! What an episode is worth to a model that is being trained.

use atlas_router_core::Alpha;

/// The paper's three parts. Its penalty for a pair that is not the best is here what the pairs cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reward {
    /// 0, or -1 if any turn broke the format.
    pub format: f64,
    /// The answer's grade, from 0 to 1.
    pub outcome: f64,
    /// 0 or less.
    pub cost: f64,
}

impl Reward {
    /// `scaled_cost` is dollars over the request's cost scale.
    pub fn new(is_well_formed: bool, grade: f64, alpha: Alpha, scaled_cost: f64) -> Self {
        Self { format: if is_well_formed { 0.0 } else { -1.0 }, outcome: grade, cost: -alpha.get() * scaled_cost }
    }

    pub fn total(self) -> f64 {
        self.format + self.outcome + self.cost
    }
}
