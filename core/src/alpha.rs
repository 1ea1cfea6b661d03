//! The exchange rate between accuracy and cost.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// From 0 (the best answer at any price) to 1 (the cheapest).
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Alpha(f64);

impl Alpha {
    pub const BEST: Self = Self(0.0);
    pub const DEFAULT: Self = Self(0.1);
    pub const CHEAPEST: Self = Self(1.0);

    /// The nearest alpha to `value`.
    pub fn nearest(value: f64) -> Self {
        Self(if value > 0.0 { value.min(1.0) } else { 0.0 })
    }

    pub fn get(self) -> f64 {
        self.0
    }

    /// `cost` is in units of the profile's cost scale.
    pub fn utility(self, accuracy: f64, cost: f64) -> f64 {
        (1.0 - self.0) * accuracy - self.0 * cost
    }

    /// The values at which a router is evaluated.
    pub fn sweep() -> Vec<Self> {
        let spaced = (0..19).map(|step| 0.005 * 100_f64.powf(f64::from(step) / 18.0));
        [0.0].into_iter().chain(spaced).chain([0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0]).map(Self).collect()
    }
}

impl TryFrom<f64> for Alpha {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        (0.0..=1.0)
            .contains(&value)
            .then_some(Self(value))
            .ok_or_else(|| format!("alpha must be from 0 to 1, not {value}"))
    }
}

impl FromStr for Alpha {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<f64>().map_err(|_| format!("alpha must be a number from 0 to 1, not {text:?}"))?.try_into()
    }
}

impl fmt::Display for Alpha {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", (self.0 * 1e4).round() / 1e4)
    }
}
