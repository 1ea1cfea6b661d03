//! The exchange rate between accuracy and cost.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// A sweep's least alpha above 0. From here its values rise by a constant ratio, so that small ones are well covered.
const SWEEP_START: f64 = 0.005;
/// They rise by this factor in all, to one half.
const SWEEP_FACTOR: f64 = 100.0;
/// In this many steps.
const SWEEP_STEPS: i32 = 18;
/// The rest of a sweep, where a constant ratio would step past 1.
const SWEEP_END: [f64; 7] = [0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0];
/// An alpha is shown to four decimals, since a swept or paced one has many.
const DISPLAY_SCALE: f64 = 1e4;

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
        // Unlike `clamp`, this turns NaN into an alpha too.
        if value > 0.0 { Self(value.min(1.0)) } else { Self::BEST }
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
        let mut alphas = vec![Self::BEST];
        for step in 0..=SWEEP_STEPS {
            let progress = f64::from(step) / f64::from(SWEEP_STEPS);
            alphas.push(Self(SWEEP_START * SWEEP_FACTOR.powf(progress)));
        }
        alphas.extend(SWEEP_END.map(Self));
        alphas
    }
}

impl TryFrom<f64> for Alpha {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        if !(0.0..=1.0).contains(&value) {
            return Err(format!("alpha must be from 0 to 1, not {value}"));
        }
        Ok(Self(value))
    }
}

impl FromStr for Alpha {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let value: f64 = text.parse().map_err(|_| format!("alpha must be a number from 0 to 1, not {text:?}"))?;
        Self::try_from(value)
    }
}

impl fmt::Display for Alpha {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounded = (self.0 * DISPLAY_SCALE).round() / DISPLAY_SCALE;
        write!(f, "{rounded}")
    }
}
