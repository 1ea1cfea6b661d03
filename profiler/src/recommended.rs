//! The alpha and the mode that a profile recommends, and which of them apply to a request. It is part of the profile's format.

use atlas_router_core::{Alpha, Mode};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recommended {
    pub alpha: Alpha,
    pub mode: Mode,
    /// For a request that the policy does not serve. One call gives up accuracy at a lower alpha than a vote does.
    pub quick_alpha: Alpha,
    /// The policy answers nearly every query within this, if that is known.
    pub policy_wait_ms: Option<f64>,
}

/// What a request, or else its tenant, has said or needs.
#[derive(Clone, Copy, Default)]
pub struct Wishes {
    pub alpha: Option<Alpha>,
    pub mode: Option<Mode>,
    pub max_latency_ms: Option<f64>,
    /// The policy cannot serve it, as it cannot a step of a tool loop, or a caller that only asks for a decision.
    pub needs_one_call: bool,
}

/// For a profile that recommends nothing.
impl Default for Recommended {
    fn default() -> Self {
        Self { alpha: Alpha::DEFAULT, mode: Mode::Auto, quick_alpha: Alpha::DEFAULT, policy_wait_ms: None }
    }
}

impl Recommended {
    pub fn apply(self, wishes: Wishes) -> (Alpha, Mode) {
        // A policy that is short of time asks a cheap model, and cannot go on to a better one.
        let has_time = wishes.max_latency_ms.is_none_or(|most| self.policy_wait_ms.is_some_and(|wait| wait <= most));
        let is_unsuited = self.mode == Mode::Policy && (wishes.needs_one_call || !has_time);
        let mode = wishes.mode.unwrap_or(if is_unsuited { Mode::Auto } else { self.mode });
        let alpha = if mode == self.mode && !wishes.needs_one_call { self.alpha } else { self.quick_alpha };
        (wishes.alpha.unwrap_or(alpha), mode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_policy_and_its_alpha_apply_only_where_it_can_serve_in_time() {
        let [alpha, quick_alpha, own] = [0.05, 0.01, 0.5].map(Alpha::nearest);
        let recommended = Recommended { alpha, mode: Mode::Policy, quick_alpha, policy_wait_ms: Some(900.0) };
        let none = Wishes::default();
        for (wishes, expected) in [
            (none, (alpha, Mode::Policy)),
            (Wishes { max_latency_ms: Some(1000.0), ..none }, (alpha, Mode::Policy)),
            (Wishes { max_latency_ms: Some(800.0), ..none }, (quick_alpha, Mode::Auto)),
            (Wishes { needs_one_call: true, ..none }, (quick_alpha, Mode::Auto)),
            (Wishes { mode: Some(Mode::Fast), ..none }, (quick_alpha, Mode::Fast)),
            (Wishes { alpha: Some(own), ..none }, (own, Mode::Policy)),
        ] {
            assert_eq!(recommended.apply(wishes), expected);
        }
    }
}
