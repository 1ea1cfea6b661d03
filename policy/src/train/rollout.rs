//! Playing episodes, and batching the choices made in them.

use super::{
    Random,
    sampler::{Game, GameSampler, Split},
};
use crate::{
    Policy, Result,
    small::{Position, features::MOVE, network::Network, state::MAX_CANDIDATES},
};
use candle_core::{Device, Tensor};
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

const MAX_MOVES: usize = MAX_CANDIDATES + 1;

/// A step with more than one legal move.
pub(super) struct Choice<T> {
    pub features: Vec<[f32; MOVE]>,
    pub chosen: usize,
    /// Until the next choice.
    pub reward: f32,
    pub note: T,
}

/// Plays a game to its end, and gives its choices and its whole reward. `choose` picks a position's move by number.
pub(super) fn play<T>(
    policy: &Policy,
    mut game: Game,
    mut choose: impl FnMut(&Game, &Position) -> Result<(usize, T)>,
) -> Result<(Vec<Choice<T>>, f32)> {
    let (mut choices, mut total) = (Vec::new(), 0.0);
    loop {
        let position = policy.position(&game.episode)?;
        let mut next = position.moves[0];
        if position.moves.len() > 1 {
            let (chosen, note) = choose(&game, &position)?;
            next = position.moves[chosen];
            choices.push(Choice { features: position.features, chosen, reward: 0.0, note });
        }
        let reward = match next {
            Some(candidate) => game.route(candidate),
            None => game.episode.worth * game.correctness(position.best),
        };
        choices.last_mut().into_iter().for_each(|choice| choice.reward += reward);
        total += reward;
        if next.is_none() {
            return Ok((choices, total));
        }
    }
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
