//! From an outcome log to a policy: learn beliefs, imitate the best cascades, then improve on them by PPO.

mod belief;
mod cascade;
mod imitate;
mod ppo;
mod rollout;
mod sampler;

use crate::{
    Error, Result,
    small::{Policy, network::Network},
};
use atlas_router_core::progress::Progress;
use atlas_router_profiler::{Placement, Profile, StoredPolicy, log::Row, vector::dot};
use rand::SeedableRng;
use sampler::{GameSampler, World};

type Random = rand_xoshiro::Xoshiro256Plus;

const FEWEST_QUERIES: usize = 10;
/// More would not change networks this small.
pub const MOST_QUERIES: usize = 50_000;
const MOST_UPDATES: usize = 80;

pub struct Options<'a> {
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
pub fn train(profile: &Profile, rows: &[Row], placements: &[Placement], options: &Options) -> Result<StoredPolicy> {
    let centroids = || profile.clusters.centroids();
    let world = World {
        offers: &profile.pairs,
        cost_scale: profile.cost_scale,
        shrinkage: profile.statistics.shrinkage,
        similarities: centroids().map(|a| centroids().map(|b| dot(a, b)).collect()).collect(),
    };
    let sampler = GameSampler::new(world, rows, placements);
    let rng = &mut Random::seed_from_u64(options.seed);
    // A small log has less to teach.
    let effort = (rows.len() as f64 / 1500.0).clamp(0.05, 1.0);
    let mut policy =
        Policy { belief: belief::learn(&sampler, effort, rng, options.progress)?, actor: Network::random(rng)? };
    policy.actor = imitate::learn(&policy, &sampler, effort, rng, options.progress)?;
    let updates = options.updates.unwrap_or((effort * MOST_UPDATES as f64) as usize);
    let (actor, training) = ppo::improve(&policy, &sampler, updates, effort, rng, options.progress)?;
    Ok(StoredPolicy { belief: policy.belief.weights()?, actor: actor.weights()?, training })
}
