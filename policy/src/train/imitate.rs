//! The reference policy: an actor that imitates the best cascade for each episode.

use super::{
    Random,
    rollout::{Batch, games, play},
    sampler::{GameSampler, Split},
};
use crate::{
    Result,
    small::{
        Policy,
        features::MOVE,
        network::{Learner, Network},
    },
};
use atlas_router_core::progress::Progress;
use rand::seq::SliceRandom;

const EPISODES: f64 = 30_000.0;
const STEPS: f64 = 600.0;
const BATCH: usize = 512;
const RATE: f64 = 5e-3;

pub(super) fn learn(
    policy: &Policy,
    sampler: &GameSampler,
    effort: f64,
    rng: &mut Random,
    progress: &dyn Progress,
) -> Result<Network<MOVE>> {
    let played = games(sampler, Split::Training, (effort * EPISODES) as usize, rng, |game, _| {
        let cascade = game.best_cascade();
        let (choices, _) = play(policy, &game, |state, position| {
            // Where the cascade's move is illegal, the last legal one is played and not taught.
            let taught = position.moves.iter().position(|legal| *legal == cascade.next(state));
            Ok((taught.unwrap_or(position.moves.len() - 1), taught.is_some()))
        })?;
        Ok(choices)
    })?;
    let lessons: Vec<_> = played.into_iter().flatten().filter(|choice| choice.note).collect();
    let mut learner = Learner::new(&policy.actor)?;
    let steps = if lessons.is_empty() { 0 } else { (effort.sqrt() * STEPS) as usize };
    let stage = progress.stage("imitating cascades", steps);
    for step in 0..steps {
        stage.advance(1);
        let batch = Batch::new(lessons.choose_multiple(rng, BATCH))?;
        let loss = batch.of_chosen(&batch.log_probabilities(&learner.network)?)?.mean_all()?.neg()?;
        learner.descend(&loss, RATE * (1.0 - step as f64 / steps as f64))?;
    }
    learner.snapshot()
}
