//! From an outcome log to a policy: learn beliefs, imitate the best cascades, then improve on them by PPO.

mod belief;
mod contest;
mod critic;
mod groups;
mod held_out;
mod imitate;
mod ppo;
mod precedents;
mod rollout;
mod sampler;

use crate::{
    Error, Result,
    small::{Policy, network::Network, unfamiliar::Unfamiliar},
};
use atlas_router_core::progress::Progress;
use atlas_router_profiler::{Placement, Profile, StoredPolicy, log::Row, vector::dot};
use rand::SeedableRng;
use sampler::{EpisodeSampler, ProfileExcerpt, Random};

/// A smaller log is refused: it has too little to split into training and validation.
const FEWEST_QUERIES: usize = 10;
/// More would not change networks this small.
pub const MOST_QUERIES: usize = 50_000;
/// A log of this many queries gets the full effort. A smaller one has less to teach, and gets its share.
const FULL_EFFORT_QUERIES: f64 = 1500.0;
/// Even the smallest log gets this share of the full effort.
const LEAST_EFFORT: f64 = 0.05;
/// Rounds of PPO at full effort.
const MOST_UPDATES: usize = 80;

pub struct TrainOptions<'a> {
    pub seed: u64,
    /// Rounds of PPO. The default grows with the log.
    pub updates: Option<usize>,
    pub progress: &'a dyn Progress,
}

/// The rows that training can use. They come in order of hash, so the first are a random sample.
pub fn usable(mut rows: Vec<Row>) -> Result<Vec<Row>> {
    rows.retain(|row| row.outcomes.len() > 1 && !row.is_served());
    rows.truncate(MOST_QUERIES);
    if rows.len() < FEWEST_QUERIES {
        return Err(Error::Refused(format!(
            "training compares pairs, so it needs {FEWEST_QUERIES} queries with outcomes of two or more of the \
             profile's pairs each, and this log has {}: `collect` runs every pair on every query",
            rows.len()
        )));
    }
    Ok(rows)
}

/// `placements` are those of the `usable` rows.
pub fn train(
    profile: &Profile,
    rows: &[Row],
    placements: &[Placement],
    options: &TrainOptions,
) -> Result<StoredPolicy> {
    let excerpt = ProfileExcerpt {
        offers: &profile.pairs,
        scale: profile.scale(),
        shrinkage: profile.statistics.shrinkage,
        nearest: profile.clusters.nearest,
        similarities: cluster_similarities(profile),
    };
    let cascades = held_out::pool_wide_cascades(&excerpt, &profile.statistics.overall, rows.iter());
    let sampler = EpisodeSampler::new(excerpt, rows, placements);
    let rng = &mut Random::seed_from_u64(options.seed);
    let effort = (rows.len() as f64 / FULL_EFFORT_QUERIES).clamp(LEAST_EFFORT, 1.0);
    let updates = options.updates.unwrap_or((effort * MOST_UPDATES as f64) as usize);

    let belief = belief::learn(&sampler, effort, rng, options.progress)?;
    let mut policy = Policy { belief, actor: Network::random(rng)? };
    policy.actor = imitate::learn(&policy, &sampler, effort, rng, options.progress)?;
    let improved = ppo::improve(&policy, &sampler, updates, effort, rng, options.progress)?;
    policy.actor = improved.actor;
    let bands = contest::bands(&policy, &sampler, effort, rng, options.progress)?;
    let unfamiliar = (!bands.is_empty()).then(|| Unfamiliar { cascades, bands }.to_stored(&profile.pairs));
    Ok(StoredPolicy { unfamiliar, ..policy.to_stored(improved.history)? })
}

/// Of each two centroids.
fn cluster_similarities(profile: &Profile) -> Vec<Vec<f32>> {
    let mut similarities = Vec::new();
    for centroid in profile.clusters.centroids() {
        similarities.push(profile.clusters.centroids().map(|other| dot(centroid, other)).collect());
    }
    similarities
}
