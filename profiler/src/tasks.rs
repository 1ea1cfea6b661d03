//! What whole tasks of agents have shown of each model. It is part of the profile's format.

use atlas_router_core::{Prompt, ToolDefinition};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskProfile {
    /// By tenant, so that one's grades never move another's agents. Then by the model that the requests named, which is
    /// empty for the default one, since an agent gives a small model other work than a large one.
    pub evidence: BTreeMap<String, BTreeMap<String, Evidence>>,
    /// Sets of tools that were only ever used for a single call. A request with one of these is a plain question.
    pub plain_toolsets: BTreeSet<u64>,
    /// It was added to a profile that routes agents by their text, which goes on for tenants that have graded no task.
    pub others_by_text: bool,
}

/// By model.
pub type Evidence = BTreeMap<String, TaskStats>;

/// Of one model, for a whole task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskStats {
    pub score: Moments,
    pub cost_usd: Moments,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    /// How many values of equal weight would say as much.
    pub count: f64,
    pub mean: f64,
    pub variance: f64,
}

impl Moments {
    /// Of values with their weights.
    pub fn of(values: &[(f64, f64)]) -> Self {
        if values.is_empty() {
            return Self::default();
        }
        let sum = |term: &dyn Fn(f64, f64) -> f64| values.iter().map(|(value, weight)| term(*value, *weight)).sum();
        let total: f64 = sum(&|_, weight| weight);
        let mean = sum(&|value, weight| value * weight) / total;
        Self {
            count: total * total / sum(&|_, weight| weight * weight),
            mean,
            variance: sum(&|value, weight| (value - mean).powi(2) * weight) / total,
        }
    }

    /// As if the values of both had been one list.
    pub fn with(self, other: Self) -> Self {
        let count = self.count + other.count;
        let mean = (self.count * self.mean + other.count * other.mean) / count;
        let spread = |part: Self| part.count * (part.variance + (part.mean - mean).powi(2));
        Self { count, mean, variance: (spread(self) + spread(other)) / count }
    }
}

impl TaskProfile {
    pub fn evidence_for(&self, tenant: &str, named: &str) -> Option<&Evidence> {
        self.evidence.get(tenant)?.get(named)
    }

    /// Whether the tenant's agents are routed by whole tasks.
    pub fn covers(&self, tenant: &str) -> bool {
        let mut all = self.evidence.get(tenant).into_iter().flat_map(BTreeMap::values).flat_map(Evidence::values);
        !self.others_by_text || all.any(|stats| stats.score.count > 0.0)
    }
}

/// Stands for the names of a request's tools, in any order. No two tenants have the same. It fits a signed integer.
pub fn toolset(prompt: &Prompt, tenant: &str) -> u64 {
    let names = prompt.parameters.tools.iter().filter_map(ToolDefinition::name);
    let names: BTreeSet<String> = names.map(|name| name.to_string()).collect();
    let digest: [u8; 32] = Sha256::digest(format!("{tenant}\n{}", Vec::from_iter(names).join("\n"))).into();
    u64::from_le_bytes(std::array::from_fn(|at| digest[at])) >> 1
}
