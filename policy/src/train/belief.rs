//! Teaches the belief network how often replies are right, which is what makes `confidence` calibrated.

use super::{
    Random,
    sampler::{GameSampler, Split},
};
use crate::{
    Result,
    small::{
        agreement::AgreementModel,
        evidence,
        features::REPLY,
        network::{Learner, Network},
        state::{MAX_ROUTES, Observation},
    },
};
use atlas_router_core::progress::Progress;
use candle_core::{Device, Tensor};
use rand::{Rng, seq::index};

const STEPS: f64 = 1500.0;
const BATCH: usize = 512;
const RATE: f64 = 3e-3;
const VALIDATION_SIZE: f64 = 30_000.0;
const VALIDATE_EVERY: usize = 50;

#[derive(Default)]
struct Examples {
    evidence: Vec<[f32; REPLY]>,
    correct: Vec<f32>,
}

impl Examples {
    /// From episodes that ask at random, so that beliefs hold whichever pairs the actor comes to prefer.
    fn draw(sampler: &GameSampler, split: Split, episodes: usize, rng: &mut Random) -> Self {
        let mut examples = Self::default();
        for _ in 0..episodes {
            let game = sampler.draw(split, rng);
            let mut state = game.start.clone();
            let candidates = state.candidates.len().min(rng.gen_range(MAX_ROUTES..=2 * MAX_ROUTES));
            let routes = rng.gen_range(1..=MAX_ROUTES.min(candidates));
            for candidate in index::sample(rng, candidates, routes) {
                let result = game.calls.result(state.candidates[candidate].pair);
                state.observe(candidate, Observation::of(&result));
            }
            // Training on one reply of each episode gives a lone reply as much weight as a vote.
            let all: Vec<_> = evidence(&state, &AgreementModel::new(&state)).collect();
            if let Some((at, evidence)) = all.get(rng.gen_range(0..all.len().max(1))) {
                examples.evidence.push(*evidence);
                examples.correct.push(game.correctness(state.observations[*at].0));
            }
        }
        examples
    }

    fn log_loss(&self, network: &Network<REPLY>) -> Result<Tensor> {
        let verdicts = Tensor::from_iter(self.evidence.iter().map(|evidence| evidence[0]), &Device::Cpu)?;
        let logits = (network.forward(&self.evidence)? + verdicts)?.clamp(-20f32, 20f32)?;
        let correct = Tensor::new(self.correct.as_slice(), &Device::Cpu)?;
        Ok(((logits.exp()? + 1.0)?.log()? - (logits * correct)?)?.mean_all()?)
    }
}

pub(super) fn learn(
    sampler: &GameSampler,
    effort: f64,
    rng: &mut Random,
    progress: &dyn Progress,
) -> Result<Network<REPLY>> {
    let mut best = Network::random(rng)?;
    let validation = Examples::draw(sampler, Split::Validation, (effort * VALIDATION_SIZE) as usize, rng);
    if validation.correct.is_empty() {
        return Ok(best);
    }
    let mut least: f32 = validation.log_loss(&best)?.to_scalar()?;
    let (mut learner, steps) = (Learner::new(&best)?, (effort * STEPS) as usize);
    let stage = progress.stage("learning beliefs", steps);
    for step in 0..steps {
        stage.advance(1);
        let batch = Examples::draw(sampler, Split::Training, BATCH, rng);
        if !batch.correct.is_empty() {
            learner.descend(&batch.log_loss(&learner.network)?, RATE * (1.0 - step as f64 / steps as f64))?;
        }
        if (step + 1) % VALIDATE_EVERY == 0 {
            let network = learner.snapshot()?;
            let loss = validation.log_loss(&network)?.to_scalar()?;
            if loss < least {
                (best, least) = (network, loss);
            }
        }
    }
    Ok(best)
}
