//! The policy against the pool-wide cascade, on held-out groups of clusters.

use super::{
    rollout::{in_parallel, play},
    sampler::{EpisodeSampler, Random, TrainingEpisode},
};
use crate::{Result, small::Policy};
use atlas_router_core::{Alpha, progress::Progress};
use atlas_router_profiler::AlphaBand;
use rand::Rng;

/// Where each band of alpha ends. Most of alpha's effect lies at its low end.
const BAND_ENDS: [f64; 10] = [0.006, 0.015, 0.035, 0.075, 0.15, 0.3, 0.5, 0.7, 0.87, 1.0];
/// In each band, at full effort.
const EPISODES: f64 = 3000.0;
/// The networks have seen these queries and the cascade has not, so the policy must lead by this many standard errors.
const LEAD: f64 = 1.0;

/// None if there are no groups to hold out.
pub(super) fn bands(
    policy: &Policy,
    sampler: &EpisodeSampler,
    effort: f64,
    rng: &mut Random,
    progress: &dyn Progress,
) -> Result<Vec<AlphaBand>> {
    let stage = progress.stage("holding clusters out", BAND_ENDS.len());
    let mut bands: Vec<AlphaBand> = Vec::new();
    for up_to in BAND_ENDS {
        stage.advance(1);
        let from = bands.last().map_or(0.0, |band| band.up_to);
        let played = in_parallel((effort * EPISODES) as usize, rng, |rng| {
            let alpha = Alpha::nearest(rng.gen_range(from..up_to));
            sampler.draw_held_out(alpha, rng).map(|episode| compare(policy, episode)).transpose()
        })?;
        let leads: Vec<f64> = played.into_iter().flatten().collect();
        if leads.is_empty() {
            break;
        }
        let lead = mean(&leads);
        let variance = mean(&leads.iter().map(|each| (each - lead).powi(2)).collect::<Vec<_>>());
        // Episodes repeat queries, which adds no evidence.
        let standard_error = (variance / leads.len().min(sampler.queries()) as f64).sqrt();
        bands.push(AlphaBand { up_to, plays_cascade: lead <= LEAD * standard_error });
    }
    Ok(bands)
}

/// The policy's reward less the cascade's.
fn compare(policy: &Policy, mut episode: TrainingEpisode) -> Result<f64> {
    let reward = |episode: &TrainingEpisode| {
        play(policy, episode, |state, position| policy.best_move(state, position)).map(|rollout| rollout.total_reward)
    };
    let own = reward(&episode)?;
    episode.start.playing = Some(episode.best_cascade());
    Ok((own - reward(&episode)?).into())
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
