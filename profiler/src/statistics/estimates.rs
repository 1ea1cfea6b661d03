//! The estimates that a profile keeps for a group of queries.

use atlas_router_core::{Prices, answer::SHAPES, is_default};
use serde::{Deserialize, Serialize};

/// What to expect of one pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PairStats {
    /// How many outcomes it rests on.
    pub count: f32,
    pub accuracy: f32,
    /// Input tokens beyond the request's own.
    pub overhead: f32,
    pub cached: f32,
    pub output: f32,
    /// The chance of no answer.
    pub silent: f32,
    /// The chance of an open-ended reply.
    pub open: f32,
    /// Of its being right with another pair's being right.
    pub correlation: f32,
    /// `None` if no outcome of the pair has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<f32>,
    /// Uses of its tool beyond the first. A profile that counted none thus pays for one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_tool_uses: f32,
    /// Dollars for its tool's calls to another model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub helper_usd: f32,
}

impl PairStats {
    /// The mean under weights that add up to 1.
    pub fn blend<'a>(parts: impl IntoIterator<Item = (&'a Self, f32)>) -> Self {
        let mut mean = Self::default();
        for (cell, weight) in parts {
            mean.count += weight * cell.count;
            mean.accuracy += weight * cell.accuracy;
            mean.overhead += weight * cell.overhead;
            mean.cached += weight * cell.cached;
            mean.output += weight * cell.output;
            mean.silent += weight * cell.silent;
            mean.open += weight * cell.open;
            mean.correlation += weight * cell.correlation;
            mean.more_tool_uses += weight * cell.more_tool_uses;
            mean.helper_usd += weight * cell.helper_usd;
            if let Some(latency_ms) = cell.latency_ms {
                *mean.latency_ms.get_or_insert(0.0) += weight * latency_ms;
            }
        }
        mean
    }

    /// Dollars for a request of `tokens`.
    pub fn cost(&self, prices: &Prices, tokens: f64) -> f64 {
        let input = (tokens + f64::from(self.overhead)).max(0.0);
        let tool_usd = prices.tool_use * f64::from(1.0 + self.more_tool_uses) + f64::from(self.helper_usd);
        prices.cost_of(input, self.cached.into(), self.output.into()) + tool_usd
    }
}

/// What to expect on a group of queries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupStats {
    pub queries: usize,
    /// Mean tokens of a query.
    pub length: f32,
    /// The part of `length` that is not the question.
    #[serde(default, skip_serializing_if = "is_default")]
    pub context: f32,
    /// The share of its queries that did not open their conversations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub later_turns: f32,
    pub cells: Vec<PairStats>,
    /// For each two pairs, the chance that their answers coincide when both are wrong.
    pub same_wrong: Vec<f32>,
    /// How much more often than usual an answer of each shape is right.
    pub shape_lift: [f32; SHAPES],
}
