//! Playing episodes, and batching the choices made in them.

use super::sampler::{DataSplit, EpisodeSampler, Random, TrainingEpisode};
use crate::{
    Error, Result,
    episode::{self, Episode, Strategy},
    small::{Policy, Position, State, candidate::MAX_CANDIDATES, features::ACTOR_INPUTS, network::Network},
    terms::Estimate,
};
use atlas_router_core::Prompt;
use candle_core::{Device, Tensor};
use futures::FutureExt;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

/// A route to each candidate, and to answer.
const MAX_MOVES: usize = MAX_CANDIDATES + 1;
/// Takes a padding slot's probability to zero. It is finite, so that zero times its logarithm is still a number.
const PADDING_SCORE: f32 = -1e4;

/// A step with more than one legal move.
pub(super) struct Choice {
    /// One row for each move.
    actor_inputs: Vec<[f32; ACTOR_INPUTS]>,
    /// The number of the move that was made.
    chosen: usize,
    calls_before: usize,
    /// Until the next choice.
    pub reward: f32,
}

/// An episode that has been played to its end.
pub(super) struct Rollout {
    pub choices: Vec<Choice>,
    pub total_reward: f32,
}

/// `choose` picks a position's move by number. It is called once for each of the rollout's choices, in their order.
pub(super) fn play(
    policy: &Policy,
    episode: &TrainingEpisode,
    mut choose: impl FnMut(&State, &Position) -> Result<usize> + Send,
) -> Result<Rollout> {
    let mut choices = Vec::new();
    let strategy = policy.strategy_choosing(episode.start.clone(), |state, position| {
        let chosen = choose(state, position)?;
        let actor_inputs = position.actor_inputs.clone();
        choices.push(Choice { actor_inputs, chosen, calls_before: state.calls.len(), reward: 0.0 });
        Ok(chosen)
    });
    let rewards = run_for_rewards(episode, strategy)?;

    let mut end = rewards.len();
    for choice in choices.iter_mut().rev() {
        choice.reward = rewards[choice.calls_before..end].iter().sum();
        end = choice.calls_before;
    }
    Ok(Rollout { choices, total_reward: rewards.iter().sum() })
}

/// Runs the loop that serving runs, and gives a reward for each call and then one for the answer.
fn run_for_rewards(training: &TrainingEpisode, mut strategy: impl Strategy) -> Result<Vec<f32>> {
    let start = &training.start;
    let mut ranked: Vec<_> = (0..start.candidates.len()).map(|candidate| start.estimate(candidate)).collect();
    ranked.sort_by(Estimate::order);
    let prompt = Prompt::from_query(training.row.view.text.as_str());
    let mut episode = Episode::new(&prompt, training.offers, &ranked);
    let Some(finished) = episode::run(&mut episode, Some(&mut strategy), &training.calls).now_or_never() else {
        return Err(Error::Refused("a logged episode waited for something".into()));
    };
    let answer = finished?;

    let exchanges = &episode.transcript.exchanges;
    let mut rewards = Vec::with_capacity(exchanges.len() + 1);
    for exchange in exchanges {
        let price = (exchange.result.cost_usd * start.price_of_dollar) as f32;
        rewards.push(-price);
    }
    let correctness = match answer {
        Some(answer) => training.calls.correctness(exchanges[answer.exchange].pair()),
        None => 0.0,
    };
    rewards.push(start.worth * correctness as f32);
    Ok(rewards)
}

/// Runs `each` on new episodes.
pub(super) fn for_new_episodes<T: Send>(
    sampler: &EpisodeSampler,
    split: DataSplit,
    count: usize,
    rng: &mut Random,
    each: impl Fn(&TrainingEpisode, &mut Random) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    in_parallel(count, rng, |rng| each(&sampler.draw(split, rng), rng))
}

/// Every run has its own seed, so the number of cores changes nothing.
pub(super) fn in_parallel<T: Send>(
    count: usize,
    rng: &mut Random,
    run: impl Fn(&mut Random) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let mut seeds: Vec<u64> = Vec::with_capacity(count);
    for _ in 0..count {
        seeds.push(rng.r#gen());
    }
    seeds.into_par_iter().map(|seed| run(&mut Random::seed_from_u64(seed))).collect()
}

/// Choices in the form that the actor takes. Each has `MAX_MOVES` slots, and those beyond its moves are padding.
pub(super) struct ChoiceBatch {
    /// Of every move of every choice.
    rows: Vec<[f32; ACTOR_INPUTS]>,
    /// For each slot, its move's position in `rows`.
    row_of_slot: Tensor,
    /// For each choice and slot, what is added to its score.
    mask: Tensor,
    /// For each choice, the slot of the move that was made.
    chosen: Tensor,
}

impl ChoiceBatch {
    pub fn new<'a>(choices: impl IntoIterator<Item = &'a Choice>) -> Result<Self> {
        let mut rows = Vec::new();
        let mut row_of_slot = Vec::new();
        let mut mask = Vec::new();
        let mut chosen = Vec::new();
        for choice in choices {
            let last_move = choice.actor_inputs.len() - 1;
            for slot in 0..MAX_MOVES {
                row_of_slot.push((rows.len() + slot.min(last_move)) as u32);
                mask.push(if slot <= last_move { 0.0 } else { PADDING_SCORE });
            }
            rows.extend(&choice.actor_inputs);
            chosen.push(choice.chosen as u32);
        }
        Ok(Self {
            rows,
            row_of_slot: Tensor::new(row_of_slot, &Device::Cpu)?,
            mask: Tensor::from_vec(mask, (chosen.len(), MAX_MOVES), &Device::Cpu)?,
            chosen: Tensor::new(chosen, &Device::Cpu)?.unsqueeze(1)?,
        })
    }

    /// For each choice, of each slot.
    pub fn log_probabilities(&self, actor: &Network<ACTOR_INPUTS>) -> Result<Tensor> {
        let row_scores = actor.forward(&self.rows)?;
        let slot_scores = row_scores.index_select(&self.row_of_slot, 0)?.reshape(self.mask.shape())?;
        let masked = (slot_scores + &self.mask)?;
        Ok(candle_nn::ops::log_softmax(&masked, 1)?)
    }

    /// From a table with a number for each choice and slot, those of the moves that were made.
    pub fn of_chosen(&self, table: &Tensor) -> Result<Tensor> {
        Ok(table.gather(&self.chosen, 1)?.squeeze(1)?)
    }
}
