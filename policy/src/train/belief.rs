//! Teaches the belief network how often replies are right, which is what makes `confidence` calibrated.

use super::sampler::{DataSplit, EpisodeSampler, Random, TrainingEpisode};
use crate::{
    Result,
    small::{
        State,
        agreement::AgreementModel,
        features::{self, BELIEF_INPUTS},
        network::{Learner, Network, annealing},
        state::{MAX_ROUTES, Observation},
    },
};
use atlas_router_core::progress::Progress;
use candle_core::{Device, Tensor};
use rand::{Rng, seq::index};
use std::ops::RangeInclusive;

/// Gradient steps at full effort.
const STEPS: f64 = 1500.0;
/// New episodes for each step. Each gives one example at most.
const BATCH_EPISODES: usize = 512;
/// At the first step. It falls evenly to zero.
const LEARNING_RATE: f64 = 3e-3;
/// At full effort. They are drawn once, so that every checkpoint meets the same.
const VALIDATION_EPISODES: f64 = 30_000.0;
/// Steps between checkpoints, of which the best is kept.
const VALIDATE_EVERY: usize = 50;
/// An episode asks among this many of the first candidates, so the most promising are asked most.
const CANDIDATES_IN_PLAY: RangeInclusive<usize> = MAX_ROUTES..=2 * MAX_ROUTES;
/// Keeps `exp` in the loss from overflowing.
const MOST_LOG_ODDS: f32 = 20.0;

/// The network that did best on the validation split.
pub(super) fn learn(
    sampler: &EpisodeSampler,
    effort: f64,
    rng: &mut Random,
    progress: &dyn Progress,
) -> Result<Network<BELIEF_INPUTS>> {
    let mut best = Network::random(rng)?;
    let validation_episodes = (effort * VALIDATION_EPISODES) as usize;
    let validation = Examples::draw(sampler, DataSplit::Validation, validation_episodes, rng);
    if validation.is_empty() {
        return Ok(best);
    }
    let mut best_loss: f32 = validation.log_loss(&best)?.to_scalar()?;
    let mut learner = Learner::new(&best)?;
    let steps = (effort * STEPS) as usize;
    let stage = progress.stage("learning beliefs", steps);
    for step in 0..steps {
        stage.advance(1);
        let batch = Examples::draw(sampler, DataSplit::Training, BATCH_EPISODES, rng);
        if !batch.is_empty() {
            let loss = batch.log_loss(&learner.network)?;
            learner.descend(&loss, LEARNING_RATE * annealing(step, steps))?;
        }
        if (step + 1) % VALIDATE_EVERY == 0 {
            let network = learner.snapshot()?;
            let loss = validation.log_loss(&network)?.to_scalar()?;
            if loss < best_loss {
                best = network;
                best_loss = loss;
            }
        }
    }
    Ok(best)
}

/// Replies, in columns.
#[derive(Default)]
struct Examples {
    inputs: Vec<[f32; BELIEF_INPUTS]>,
    /// The agreement model's, which the network corrects.
    log_odds: Vec<f32>,
    correct: Vec<f32>,
}

impl Examples {
    fn draw(sampler: &EpisodeSampler, split: DataSplit, episodes: usize, rng: &mut Random) -> Self {
        let mut examples = Self::default();
        for _ in 0..episodes {
            let episode = sampler.draw(split, rng);
            let state = ask_at_random(&episode, rng);
            let evidence = features::evidence(&state, &AgreementModel::new(&state));
            // Training on one reply of each episode gives a lone reply as much weight as a vote.
            let picked = rng.gen_range(0..evidence.len().max(1));
            if let Some(reply) = evidence.get(picked) {
                examples.inputs.push(reply.inputs);
                examples.log_odds.push(reply.log_odds);
                examples.correct.push(episode.correctness(state.calls[reply.call].candidate));
            }
        }
        examples
    }

    fn is_empty(&self) -> bool {
        self.correct.is_empty()
    }

    /// Binary cross-entropy, from log-odds.
    fn log_loss(&self, network: &Network<BELIEF_INPUTS>) -> Result<Tensor> {
        let uncorrected = Tensor::new(self.log_odds.as_slice(), &Device::Cpu)?;
        let correct = Tensor::new(self.correct.as_slice(), &Device::Cpu)?;
        let corrections = network.forward(&self.inputs)?;
        let log_odds = (corrections + uncorrected)?.clamp(-MOST_LOG_ODDS, MOST_LOG_ODDS)?;
        let softplus = (log_odds.exp()? + 1.0)?.log()?;
        let losses = (softplus - (log_odds * correct)?)?;
        Ok(losses.mean_all()?)
    }
}

/// The state after some random calls, so that beliefs hold whichever pairs the actor comes to prefer.
fn ask_at_random(episode: &TrainingEpisode, rng: &mut Random) -> State {
    let mut state = episode.start.clone();
    let in_play = state.candidates.len().min(rng.gen_range(CANDIDATES_IN_PLAY));
    let routes = rng.gen_range(1..=MAX_ROUTES.min(in_play));
    for candidate in index::sample(rng, in_play, routes) {
        let result = episode.calls.result(state.candidates[candidate].pair);
        state.observe(candidate, Observation::of(&result));
    }
    state
}
