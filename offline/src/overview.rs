//! A profile in terms that a person can read: each cluster, and the pair that wins it as alpha rises.

use atlas_router_core::Alpha;
use atlas_router_policy::Estimate;
use atlas_router_profiler::{Profile, statistics::GroupStats};
use serde::Serialize;

const ALPHA_STEPS: u32 = 1000;

#[derive(Serialize)]
pub struct Overview {
    pub encoder: String,
    pub queries: usize,
    /// How many clusters are blended.
    pub nearest: usize,
    pub shrinkage: f64,
    pub false_alarms: f64,
    pub cost_scale: f64,
    pub has_policy: bool,
    pub pairs: Vec<Prospect>,
    pub clusters: Vec<Cluster>,
}

#[derive(Serialize)]
pub struct Prospect {
    pub name: String,
    pub accuracy: f64,
    /// Dollars a query.
    pub cost: f64,
}

#[derive(Serialize)]
pub struct Cluster {
    pub cluster: usize,
    pub size: usize,
    pub typical: Vec<String>,
    pub winners: Vec<Winner>,
}

#[derive(Serialize)]
pub struct Winner {
    pub from_alpha: Alpha,
    #[serde(flatten)]
    pub pair: Prospect,
}

impl Overview {
    pub fn of(profile: &Profile) -> Self {
        let statistics = &profile.statistics;
        let clusters = statistics.clusters.iter().zip(&profile.typical).enumerate();
        let clusters = clusters.map(|(cluster, (table, typical))| Cluster {
            cluster,
            size: table.queries,
            typical: typical.clone(),
            winners: winners(profile, table),
        });
        Self {
            encoder: profile.encoder.source.to_string(),
            queries: statistics.overall.queries,
            nearest: profile.clusters.nearest,
            shrinkage: statistics.shrinkage,
            false_alarms: profile.gate.false_alarms,
            cost_scale: profile.cost_scale,
            has_policy: profile.policy.is_some(),
            pairs: expect(profile, &statistics.overall, Alpha::BEST).map(|pair| prospect(profile, pair)).collect(),
            clusters: clusters.collect(),
        }
    }
}

fn winners(profile: &Profile, table: &GroupStats) -> Vec<Winner> {
    let alphas = (0..=ALPHA_STEPS).map(|step| Alpha::nearest(f64::from(step) / f64::from(ALPHA_STEPS)));
    let mut best: Vec<_> =
        alphas.filter_map(|alpha| Some((alpha, expect(profile, table, alpha).min_by(Estimate::order)?))).collect();
    best.dedup_by_key(|(_, winner)| winner.pair);
    best.into_iter().map(|(from_alpha, winner)| Winner { from_alpha, pair: prospect(profile, winner) }).collect()
}

fn expect(profile: &Profile, table: &GroupStats, alpha: Alpha) -> impl Iterator<Item = Estimate> {
    let offered = table.cells.iter().enumerate().filter(|(pair, _)| !profile.pairs[*pair].withdrawn);
    offered.map(move |(pair, cell)| Estimate::new(profile, pair, cell, table.length.into(), alpha))
}

fn prospect(profile: &Profile, Estimate { pair, accuracy, cost, .. }: Estimate) -> Prospect {
    Prospect { name: profile.pairs[pair].pair.to_string(), accuracy, cost }
}
