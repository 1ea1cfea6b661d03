//! What the decision core is asked, and what it decides.

use atlas_router_core::{Alpha, Needs, Prompt};
use atlas_router_profiler::{Classification, Profile, statistics::PairStats};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The gate chooses
    #[default]
    Auto,
    /// Always the best pair of the query's clusters
    Fast,
    /// Always think and route in turn
    Policy,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::Auto, Self::Fast, Self::Policy];

    /// The mode with this label, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mode| mode.label().eq_ignore_ascii_case(name))
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Fast => "fast",
            Self::Policy => "policy",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Fast,
    Policy,
    Fallback,
}

impl Path {
    pub fn label(self) -> &'static str {
        match self {
            Self::Fast => "fast",
            Self::Policy => "policy",
            Self::Fallback => "fallback",
        }
    }
}

pub struct Query<'a> {
    pub prompt: &'a Prompt,
    pub classification: &'a Classification,
    pub needs: Needs,
    pub alpha: Alpha,
    pub mode: Mode,
    pub max_cost_usd: Option<f64>,
    /// The pairs will be run here, so the policy is an option.
    pub will_run: bool,
}

/// What to expect of one pair on one query.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// Its position in the profile.
    pub pair: usize,
    pub accuracy: f64,
    /// Dollars.
    pub cost: f64,
    pub utility: f64,
}

pub struct Decision {
    pub path: Path,
    /// Every pair that can serve, best first. Never empty.
    pub ranked: Vec<Estimate>,
}

impl Estimate {
    pub fn new(profile: &Profile, pair: usize, stats: &PairStats, tokens: f64, alpha: Alpha) -> Self {
        let accuracy = f64::from(stats.accuracy);
        let cost = stats.cost(&profile.pairs[pair].prices, tokens);
        Self { pair, accuracy, cost, utility: alpha.utility(accuracy, cost / profile.cost_scale) }
    }

    /// Best first. At either end of alpha, a tie goes by the measure that is given no weight.
    pub fn order(a: &Self, b: &Self) -> std::cmp::Ordering {
        b.utility.total_cmp(&a.utility).then(a.cost.total_cmp(&b.cost)).then(b.accuracy.total_cmp(&a.accuracy))
    }
}
