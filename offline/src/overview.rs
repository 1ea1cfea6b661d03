//! A profile in terms that a person can read: each cluster, and the pair that wins it as alpha rises.

use atlas_router_core::Alpha;
use atlas_router_policy::{Estimate, Terms};
use atlas_router_profiler::{Profile, Recommended, statistics::GroupStats};
use serde::Serialize;

/// Finds where the winner changes to a thousandth of alpha.
const ALPHA_STEPS: u32 = 1000;

#[derive(Serialize)]
pub struct Overview {
    pub encoder: String,
    pub queries: usize,
    /// How many clusters are blended.
    pub nearest: usize,
    /// How many kinds of instructions have clusters of their own.
    pub kinds: usize,
    pub shrinkage: f64,
    pub false_alarms: f64,
    pub cost_scale: f64,
    pub has_policy: bool,
    pub recommended: Option<Recommended>,
    pub pairs: Vec<PairOverview>,
    pub checks: Vec<CheckOverview>,
    pub clusters: Vec<ClusterOverview>,
}

#[derive(Serialize)]
pub struct CheckOverview {
    pub name: &'static str,
    /// How many of the profiled replies.
    pub passed: u64,
    pub failed: u64,
    /// Null if there were no such replies.
    pub accuracy_if_passed: Option<f64>,
    pub accuracy_if_failed: Option<f64>,
}

#[derive(Serialize)]
pub struct PairOverview {
    pub name: String,
    pub accuracy: f64,
    /// Dollars a query.
    pub cost: f64,
    /// Null if the log had none.
    pub latency_ms: Option<f64>,
}

#[derive(Serialize)]
pub struct ClusterOverview {
    pub cluster: usize,
    pub size: usize,
    /// Words that many of its queries share, in alphabetical order.
    pub typical: Vec<String>,
    pub winners: Vec<Winner>,
}

#[derive(Serialize)]
pub struct Winner {
    pub from_alpha: Alpha,
    #[serde(flatten)]
    pub pair: PairOverview,
}

impl Overview {
    pub fn of(profile: &Profile) -> Self {
        let statistics = &profile.statistics;
        let mut clusters = Vec::new();
        for (cluster, table) in statistics.clusters.iter().enumerate() {
            clusters.push(ClusterOverview {
                cluster,
                size: table.queries,
                typical: profile.words.get(cluster).cloned().unwrap_or_default(),
                winners: winners(profile, table),
            });
        }
        let overall = estimates(profile, &statistics.overall, Alpha::BEST);
        let pairs = overall.map(|estimate| PairOverview::of(profile, &estimate)).collect();
        let checks = statistics.checks.0.iter().map(|stats| CheckOverview {
            name: stats.check.label(),
            passed: stats.passed.count as u64,
            failed: stats.failed.count as u64,
            accuracy_if_passed: stats.passed.accuracy(),
            accuracy_if_failed: stats.failed.accuracy(),
        });
        Self {
            encoder: profile.encoder.source.to_string(),
            queries: statistics.overall.queries,
            nearest: profile.clusters.nearest,
            kinds: profile.clusters.kind_count(),
            shrinkage: statistics.shrinkage,
            false_alarms: profile.gate.false_alarms,
            cost_scale: profile.cost_scale,
            has_policy: profile.policy.is_some(),
            recommended: profile.recommended,
            pairs,
            checks: checks.collect(),
            clusters,
        }
    }
}

impl PairOverview {
    fn of(profile: &Profile, estimate: &Estimate) -> Self {
        let name = profile.pairs[estimate.pair].pair.to_string();
        Self { name, accuracy: estimate.accuracy, cost: estimate.cost, latency_ms: estimate.latency_ms }
    }
}

/// The best pair at alpha 0, and each that takes over as alpha rises.
fn winners(profile: &Profile, table: &GroupStats) -> Vec<Winner> {
    let mut winners = Vec::new();
    let mut previous = None;
    for step in 0..=ALPHA_STEPS {
        let alpha = Alpha::nearest(f64::from(step) / f64::from(ALPHA_STEPS));
        let Some(best) = estimates(profile, table, alpha).min_by(Estimate::order) else { continue };
        if previous != Some(best.pair) {
            winners.push(Winner { from_alpha: alpha, pair: PairOverview::of(profile, &best) });
            previous = Some(best.pair);
        }
    }
    winners
}

/// For each pair that the pool still has, on a query of the group's mean length.
fn estimates(profile: &Profile, table: &GroupStats, alpha: Alpha) -> impl Iterator<Item = Estimate> {
    let offered = table.cells.iter().enumerate().filter(|(pair, _)| !profile.pairs[*pair].withdrawn);
    let terms = Terms::new(alpha, profile.scale(), table.length.into(), table.context.into());
    offered.map(move |(pair, cell)| terms.estimate(pair, cell, terms.cost(cell, &profile.pairs[pair].prices)))
}
