//! What an operator sets for a tenant. The database holds it as JSON, so a new field needs a default.

use super::snapshot::DEFAULT;
use crate::refusal::{Result, require};
use atlas_router_core::{Alpha, Permission};
use atlas_router_offline::eval::Constraints;
use atlas_router_policy::Mode;
use atlas_router_profiler::Wishes;
use serde::{Deserialize, Serialize};

/// Some hundred thousand short queries: more than `profile` samples.
const DEFAULT_KEEP_MAX_MIB: u32 = 256;
/// A name is part of every id, and a label of every metric.
pub(super) const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TenantSettings {
    pub alpha: f64,
    /// An operator has set the alpha. Otherwise the profile's applies.
    pub has_own_alpha: bool,
    pub min_alpha: f64,
    pub max_alpha: f64,
    pub mode: Mode,
    pub has_own_mode: bool,
    #[serde(flatten)]
    pub may_use: Permission,
    pub rate_limit: Option<f64>,
    pub monthly_budget_usd: Option<f64>,
    pub pacing: bool,
    pub keep_queries_days: u32,
    pub exploration: f64,
    /// The share of conversations that are served as if there were no router.
    pub control: f64,
    /// The most that its kept queries may take in the database.
    pub keep_max_mib: u32,
    /// For requests that give none.
    pub max_latency_ms: Option<f64>,
    /// Whatever model a request names counts as `auto`.
    pub route_named: bool,
    /// In the mode auto, novel queries go to the planner.
    pub plan_novel: bool,
}

impl Default for TenantSettings {
    fn default() -> Self {
        Self {
            alpha: Alpha::DEFAULT.get(),
            has_own_alpha: false,
            min_alpha: 0.0,
            max_alpha: 1.0,
            mode: Mode::Auto,
            has_own_mode: false,
            may_use: Permission::unlimited(),
            rate_limit: None,
            monthly_budget_usd: None,
            pacing: false,
            keep_queries_days: 0,
            exploration: 0.0,
            control: 0.0,
            keep_max_mib: DEFAULT_KEEP_MAX_MIB,
            max_latency_ms: None,
            route_named: false,
            plan_novel: false,
        }
    }
}

impl TenantSettings {
    /// What a tenant starts with. The tenant `default` is the operator's own, and so has the private tools too.
    pub fn for_new(name: &str) -> Self {
        if name == DEFAULT { Self::default() } else { Self { may_use: Permission::public(), ..Self::default() } }
    }

    /// Earlier releases stored an alpha and a mode for every tenant. Only one that is not the default shows a choice.
    pub fn from_stored(text: &str) -> serde_json::Result<Self> {
        let mut settings: Self = serde_json::from_str(text)?;
        settings.has_own_alpha |= settings.alpha != Self::default().alpha;
        settings.has_own_mode |= settings.mode != Self::default().mode;
        Ok(settings)
    }

    pub fn follow_profile(&mut self) {
        let Self { alpha, mode, .. } = Self::default();
        *self = Self { alpha, mode, has_own_alpha: false, has_own_mode: false, ..self.clone() };
    }

    fn own_alpha(&self) -> Option<Alpha> {
        self.has_own_alpha.then(|| Alpha::nearest(self.alpha))
    }

    fn own_mode(&self) -> Option<Mode> {
        self.has_own_mode.then_some(self.mode)
    }

    /// For a request that says nothing itself.
    pub fn wishes(&self) -> Wishes {
        Wishes {
            alpha: self.own_alpha(),
            mode: self.own_mode(),
            max_latency_ms: self.max_latency_ms,
            needs_one_call: false,
        }
    }

    /// For replaying a log as this tenant would be served.
    pub fn constraints(&self) -> Constraints {
        Constraints {
            alpha: self.own_alpha(),
            mode: self.own_mode(),
            min_alpha: self.min_alpha,
            max_alpha: self.max_alpha,
            max_latency_ms: self.max_latency_ms,
            may_use: self.may_use.clone(),
        }
    }

    /// The budget, if requests are refused once it is spent.
    pub fn hard_budget(&self) -> Option<f64> {
        self.monthly_budget_usd.filter(|_| !self.pacing)
    }

    pub fn keep_max_bytes(&self) -> usize {
        (self.keep_max_mib as usize) << 20
    }

    pub fn check(&self) -> Result<()> {
        let Self { alpha, min_alpha, max_alpha, exploration, control, .. } = *self;
        let shares = [
            ("alpha", alpha),
            ("min_alpha", min_alpha),
            ("max_alpha", max_alpha),
            ("exploration", exploration),
            ("control", control),
        ];
        for (field, value) in shares {
            require((0.0..=1.0).contains(&value), &format!("`{field}` must be from 0 to 1, not {value}"))?;
        }
        for (field, value) in [("rate_limit", self.rate_limit), ("monthly_budget_usd", self.monthly_budget_usd)] {
            require(value.is_none_or(|value| value >= 0.0), &format!("`{field}` must be 0 or more"))?;
        }
        require(self.max_latency_ms.is_none_or(|most| most > 0.0), "`max_latency_ms` must be above 0")?;
        require(min_alpha <= max_alpha, "`min_alpha` must not be above `max_alpha`")?;
        require(self.keep_max_mib > 0, "`keep_max_mib` must be 1 or more")?;
        require(!self.may_use.models.is_empty(), "`models` must name a model, or be `*`")?;
        require(!self.pacing || self.monthly_budget_usd.is_some(), "`pacing` needs a monthly budget")
    }
}

pub fn check_name(name: &str) -> Result<()> {
    let legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    require(
        legal && (1..=MAX_NAME_BYTES).contains(&name.len()),
        "a tenant's `name` is 1 to 64 letters, digits, `-`, `_` and `.`",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_of_an_earlier_release_follows_the_profile_unless_it_had_made_a_choice() {
        for (stored, alpha, mode) in [
            (r#""alpha": 0.1, "mode": "auto""#, None, None),
            (r#""alpha": 0.3, "mode": "auto""#, Some(0.3), None),
            (r#""alpha": 0.1, "mode": "fast""#, None, Some(Mode::Fast)),
            (
                r#""alpha": 0.1, "has_own_alpha": true, "mode": "auto", "has_own_mode": true"#,
                Some(0.1),
                Some(Mode::Auto),
            ),
        ] {
            let stored = format!(r#"{{{stored}, "models": ["*"], "tools": ["*"]}}"#);
            let wishes = TenantSettings::from_stored(&stored).unwrap().wishes();
            assert_eq!((wishes.alpha.map(Alpha::get), wishes.mode), (alpha, mode), "{stored}");
        }
    }
}
