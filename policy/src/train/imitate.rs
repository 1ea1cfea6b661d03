//! The reference policy: an actor that imitates the best cascade for each episode.

use super::{
    rollout::{Choice, ChoiceBatch, for_new_episodes, play},
    sampler::{DataSplit, EpisodeSampler, Random, TrainingEpisode},
};
use crate::{
    Result,
    small::{
        Policy,
        features::ACTOR_INPUTS,
        network::{Learner, Network, annealing},
    },
};
use atlas_router_core::progress::Progress;
use rand::seq::SliceRandom;

/// How many the cascades play at full effort. Every batch is drawn from their choices.
const EPISODES: f64 = 30_000.0;
/// Gradient steps at full effort. They shrink only with its square root.
const STEPS: f64 = 600.0;
/// Choices in each step.
const BATCH_SIZE: usize = 512;
/// At the first step. It falls evenly to zero.
const LEARNING_RATE: f64 = 5e-3;

pub(super) fn learn(
    policy: &Policy,
    sampler: &EpisodeSampler,
    effort: f64,
    rng: &mut Random,
    progress: &dyn Progress,
) -> Result<Network<ACTOR_INPUTS>> {
    let episodes = (effort * EPISODES) as usize;
    let played =
        for_new_episodes(sampler, DataSplit::Training, episodes, rng, |episode, _| demonstrate(policy, episode))?;
    let demonstrations: Vec<Choice> = played.into_iter().flatten().collect();

    let mut learner = Learner::new(&policy.actor)?;
    let steps = if demonstrations.is_empty() { 0 } else { (effort.sqrt() * STEPS) as usize };
    let stage = progress.stage("imitating cascades", steps);
    for step in 0..steps {
        stage.advance(1);
        let batch = ChoiceBatch::new(demonstrations.choose_multiple(rng, BATCH_SIZE))?;
        let log_probabilities = batch.log_probabilities(&learner.network)?;
        let loss = batch.of_chosen(&log_probabilities)?.mean_all()?.neg()?;
        learner.descend(&loss, LEARNING_RATE * annealing(step, steps))?;
    }
    learner.snapshot()
}

/// The choices of the episode's best cascade. Where its move is illegal, the last legal one is played and not taught.
fn demonstrate(policy: &Policy, episode: &TrainingEpisode) -> Result<Vec<Choice>> {
    let cascade = episode.best_cascade();
    let mut was_legal = Vec::new();
    let rollout = play(policy, episode, |state, position| {
        let number = cascade.legal_move(state, position);
        was_legal.push(number.is_some());
        Ok(number.unwrap_or(position.moves.len() - 1))
    })?;
    let mut taught = Vec::new();
    for (choice, was_legal) in rollout.choices.into_iter().zip(was_legal) {
        if was_legal {
            taught.push(choice);
        }
    }
    Ok(taught)
}
