//! Which of the paths a query may take.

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
    /// Have the pool's planner split the query
    Planner,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Auto, Self::Fast, Self::Policy, Self::Planner];

    /// Whether it goes by replies, which a caller that only asks for a decision does not have.
    pub fn needs_replies(self) -> bool {
        matches!(self, Self::Policy | Self::Planner)
    }

    /// The mode with this label, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mode| mode.label().eq_ignore_ascii_case(name))
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Fast => "fast",
            Self::Policy => "policy",
            Self::Planner => "planner",
        }
    }
}
