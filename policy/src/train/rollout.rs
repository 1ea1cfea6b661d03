//! Playing episodes, and batching the choices made in them.

use super::{
    Random,
    sampler::{Game, GameSampler, Split},
};
use crate::{
    Error, Result,
    decision::Estimate,
    episode::{self, Episode},
    small::{Policy, Position, State, features::MOVE, network::Network, state::MAX_CANDIDATES},
};
use atlas_router_core::Prompt;
use candle_core::{Device, Tensor};
use futures::FutureExt;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

const MAX_MOVES: usize = MAX_CANDIDATES + 1;

/// A step with more than one legal move.
pub(super) struct Choice<T> {
    pub features: Vec<[f32; MOVE]>,
    pub chosen: usize,
    calls_before: usize,
    /// Until the next choice.
    pub reward: f32,
    pub note: T,
}

/// Plays a game to its end, and gives its choices and its whole reward. `choose` picks a position's move by number.
pub(super) fn play<T: Send>(
    policy: &Policy,
    game: &Game,
    mut choose: impl FnMut(&State, &Position) -> Result<(usize, T)> + Send,
) -> Result<(Vec<Choice<T>>, f32)> {
    let mut choices = Vec::new();
    let mut strategy = policy.strategy_choosing(game.start.clone(), |state, position| {
        let (chosen, note) = choose(state, position)?;
        let calls_before = state.observations.len();
        choices.push(Choice { features: position.features.clone(), chosen, calls_before, reward: 0.0, note });
        Ok(chosen)
    });
    let mut ranked: Vec<_> = (0..game.start.candidates.len()).map(|candidate| game.start.estimate(candidate)).collect();
    ranked.sort_by(Estimate::order);
    let prompt = Prompt::from_query(game.row.text.as_str());
    let mut episode = Episode::new(&prompt, game.offers, &ranked);
    let played = episode::run(&mut episode, Some(&mut strategy), &game.calls).now_or_never();
    let chosen = played.ok_or_else(|| Error::Refused("a logged episode waited for something".into()))??;
    drop(strategy);

    // A reward for each call, and then one for the answer.
    let exchanges = &episode.transcript.exchanges;
    let correctness = chosen.map_or(0.0, |chosen| game.calls.correctness(exchanges[chosen.exchange].pair()));
    let prices = exchanges.iter().map(|exchange| (exchange.result.cost_usd * game.start.price_of_dollar) as f32);
    let rewards: Vec<f32> = prices.map(|price| -price).chain([game.start.worth * correctness as f32]).collect();
    let mut end = rewards.len();
    for choice in choices.iter_mut().rev() {
        choice.reward = rewards[choice.calls_before..end].iter().sum();
        end = choice.calls_before;
    }
    Ok((choices, rewards.iter().sum()))
}

/// Runs `each` on new games in parallel. Every game has its own seed, so the number of cores changes nothing.
pub(super) fn games<T: Send>(
    sampler: &GameSampler,
    split: Split,
    count: usize,
    rng: &mut Random,
    each: impl Fn(Game, &mut Random) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let seeds: Vec<u64> = (0..count).map(|_| rng.r#gen()).collect();
    seeds
        .into_par_iter()
        .map(Random::seed_from_u64)
        .map(|mut rng| each(sampler.draw(split, &mut rng), &mut rng))
        .collect()
}

/// Choices in the form that the actor takes: every move's row, and a padded table of where each choice's rows are.
pub(super) struct Batch {
    rows: Vec<[f32; MOVE]>,
    places: Tensor,
    illegal: Tensor,
    chosen: Tensor,
}

impl Batch {
    pub fn new<'a, T: 'a>(choices: impl IntoIterator<Item = &'a Choice<T>>) -> Result<Self> {
        let (mut rows, mut places, mut illegal, mut chosen) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for choice in choices {
            let moves = choice.features.len();
            places.extend((0..MAX_MOVES).map(|at| (rows.len() + at.min(moves - 1)) as u32));
            illegal.extend((0..MAX_MOVES).map(|at| if at < moves { 0.0 } else { -1e4f32 }));
            rows.extend(&choice.features);
            chosen.push(choice.chosen as u32);
        }
        Ok(Self {
            rows,
            places: Tensor::new(places, &Device::Cpu)?,
            illegal: Tensor::from_vec(illegal, (chosen.len(), MAX_MOVES), &Device::Cpu)?,
            chosen: Tensor::new(chosen, &Device::Cpu)?.unsqueeze(1)?,
        })
    }

    /// For each choice, of each move.
    pub fn log_probabilities(&self, actor: &Network<MOVE>) -> Result<Tensor> {
        let scores = actor.forward(&self.rows)?.index_select(&self.places, 0)?.reshape(self.illegal.shape())?;
        Ok(candle_nn::ops::log_softmax(&(scores + &self.illegal)?, 1)?)
    }

    pub fn of_chosen(&self, table: &Tensor) -> Result<Tensor> {
        Ok(table.gather(&self.chosen, 1)?.squeeze(1)?)
    }
}
