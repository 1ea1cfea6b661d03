//! Proximal policy optimisation, held near the policy that it starts from.

use super::{
    Random,
    rollout::{Batch, Choice, games, play},
    sampler::{Game, GameSampler, Split},
};
use crate::{
    Result,
    small::{
        Policy, Position, State,
        features::{MOVE, STATE},
        highest,
        network::{Learner, Network},
    },
};
use atlas_router_core::progress::Progress;
use atlas_router_profiler::TrainingPoint;
use candle_core::{Device, Tensor};
use rand::{Rng, SeedableRng, seq::SliceRandom};

const EPISODES_PER_UPDATE: usize = 2048;
const BATCH: usize = 1024;
const EPOCHS: usize = 2;
const CLIP: f32 = 0.2;
const GAE_LAMBDA: f32 = 0.9;
const KL_WEIGHT: f64 = 0.01;
const ACTOR_RATE: f64 = 2e-3;
const CRITIC_RATE: f64 = 5e-3;
const VALIDATION_EPISODES: f64 = 12_000.0;
const CHECKPOINTS: usize = 10;

const CRITIC: usize = STATE + 7;

struct Note {
    /// The critic's input.
    view: [f32; CRITIC],
    log_probability: f32,
    advantage: f32,
    target: f32,
}

/// The state, and how the pairs would do. The actor never sees that, but it takes most of the luck out of advantages.
fn critics_view(game: &Game, state: &State, position: &Position, probabilities: &[f32]) -> [f32; CRITIC] {
    let correct = |candidate: usize| game.correctness(candidate);
    let routes = || position.moves.iter().flatten();
    let expected = |of: &dyn Fn(usize) -> f32, answering: f32| -> f32 {
        position.moves.iter().zip(probabilities).map(|(route, chance)| chance * route.map_or(answering, of)).sum()
    };
    let accuracy = |candidate: &&usize| state.candidates[**candidate].cell.accuracy;
    let now = position.best.map_or(0.0, |best| correct(state.observations[best].0));
    let hidden = [
        now,
        expected(&correct, now),
        expected(&|candidate| state.candidates[candidate].price, 0.0),
        expected(&|_| 1.0, 0.0),
        routes().map(|route| correct(*route)).sum::<f32>() / routes().count() as f32,
        routes().take(3).map(|route| correct(*route)).sum::<f32>() / 3.0,
        routes().max_by(|a, b| accuracy(a).total_cmp(&accuracy(b))).map_or(0.0, |route| correct(*route)),
    ];
    std::array::from_fn(|at| if at < STATE { position.features[0][at] } else { hidden[at - STATE] })
}

fn explore(policy: &Policy, critic: &Network<CRITIC>, game: Game, rng: &mut Random) -> Result<Vec<Choice<Note>>> {
    let (mut choices, _) = play(policy, &game, |state, position| {
        let scores = policy.actor.run(&position.features)?;
        let top = scores[highest(&scores)];
        let total: f32 = scores.iter().map(|score| (score - top).exp()).sum();
        let chances: Vec<f32> = scores.iter().map(|score| (score - top).exp() / total).collect();
        let chosen = rng.sample(rand::distributions::WeightedIndex::new(&chances).map_err(candle_core::Error::wrap)?);
        let view = critics_view(&game, state, position, &chances);
        Ok((chosen, Note { view, log_probability: chances[chosen].ln(), advantage: 0.0, target: 0.0 }))
    })?;
    let values = critic.run(&choices.iter().map(|choice| choice.note.view).collect::<Vec<_>>())?;
    let (mut next_value, mut advantage) = (0.0, 0.0);
    for (choice, value) in choices.iter_mut().zip(values).rev() {
        advantage = choice.reward + next_value - value + GAE_LAMBDA * advantage;
        (choice.note.advantage, choice.note.target, next_value) = (advantage, advantage + value, value);
    }
    Ok(choices)
}

/// The mean reward of acting greedily, on the same episodes for the same seed.
fn validate(policy: &Policy, sampler: &GameSampler, episodes: usize, seed: u64) -> Result<f32> {
    let rewards = games(sampler, Split::Validation, episodes, &mut Random::seed_from_u64(seed), |game, _| {
        Ok(play(policy, &game, |_, position| Ok((policy.best_move(position)?, ())))?.1)
    })?;
    Ok(rewards.iter().sum::<f32>() / episodes as f32)
}

fn variance(values: impl Iterator<Item = f32> + Clone) -> f32 {
    let count = values.clone().count() as f32;
    let mean = values.clone().sum::<f32>() / count;
    values.map(|value| (value - mean).powi(2)).sum::<f32>() / count + 1e-8
}

struct Trainer<'a> {
    reference: &'a Network<MOVE>,
    actor: Learner<MOVE>,
    critic: Learner<CRITIC>,
}

impl Trainer<'_> {
    /// One gradient step of both networks, at a share of their full rates.
    fn step(&mut self, choices: &[Choice<Note>], pace: f64) -> Result<TrainingPoint> {
        let notes = || choices.iter().map(|choice| &choice.note);
        let column = |of: fn(&Note) -> f32| Tensor::from_iter(notes().map(of), &Device::Cpu);
        let unexplained = variance(notes().map(|note| note.advantage));
        let advantages = column(|note| note.advantage)?;
        let advantages = (advantages.broadcast_sub(&advantages.mean_all()?)? / f64::from(unexplained.sqrt()))?;

        let batch = Batch::new(choices)?;
        let log_chances = batch.log_probabilities(&self.actor.network)?;
        let ratios = (batch.of_chosen(&log_chances)? - column(|note| note.log_probability)?)?.exp()?;
        let clipped = (ratios.clamp(1.0 - CLIP, 1.0 + CLIP)? * &advantages)?;
        let objective = (&ratios * &advantages)?.minimum(&clipped)?.mean_all()?;
        let expectation = |of: Tensor| (log_chances.exp()? * of)?.sum(1)?.mean_all();
        let kl = expectation((&log_chances - batch.log_probabilities(self.reference)?)?)?;
        self.actor.descend(&((&kl * KL_WEIGHT)? - objective)?, pace * ACTOR_RATE)?;

        let values = self.critic.network.forward(&notes().map(|note| note.view).collect::<Vec<_>>())?;
        self.critic.descend(&candle_nn::loss::mse(&values, &column(|note| note.target)?)?, pace * CRITIC_RATE)?;

        let outside = ratios.to_vec1::<f32>()?.iter().filter(|ratio| (*ratio - 1.0).abs() > CLIP).count();
        Ok(TrainingPoint {
            kl: kl.to_scalar()?,
            clip_fraction: outside as f32 / choices.len() as f32,
            entropy: expectation(log_chances.neg()?)?.to_scalar()?,
            explained_variance: 1.0 - unexplained / variance(notes().map(|note| note.target)),
            ..TrainingPoint::default()
        })
    }
}

/// The actor that did best on the validation split, which may be the reference, and the diagnostics of each checkpoint.
pub(super) fn improve(
    reference: &Policy,
    sampler: &GameSampler,
    updates: usize,
    effort: f64,
    rng: &mut Random,
    progress: &dyn Progress,
) -> Result<(Network<MOVE>, Vec<TrainingPoint>)> {
    let (actor, critic) = (Learner::new(&reference.actor)?, Learner::new(&Network::random(rng)?)?);
    let mut trainer = Trainer { reference: &reference.actor, actor, critic };
    let (episodes, seed) = ((effort * VALIDATION_EPISODES) as usize, rng.r#gen());
    let mut best = (reference.actor.clone(), validate(reference, sampler, episodes, seed)?);
    let mut history = vec![TrainingPoint { validation: best.1, ..TrainingPoint::default() }];
    let mut policy = reference.clone();
    let stage = progress.stage("PPO", updates);
    for update in 0..updates {
        stage.advance(1);
        let critic = trainer.critic.snapshot()?;
        let explore = |game: Game, rng: &mut Random| explore(&policy, &critic, game, rng);
        let mut choices: Vec<_> =
            games(sampler, Split::Training, EPISODES_PER_UPDATE, rng, explore)?.into_iter().flatten().collect();
        let mut point = TrainingPoint::default();
        for _ in 0..EPOCHS {
            choices.shuffle(rng);
            for batch in choices.chunks(choices.len().div_ceil(choices.len() / BATCH + 1).max(1)) {
                point = trainer.step(batch, 1.0 - update as f64 / updates as f64)?;
            }
        }
        policy.actor = trainer.actor.snapshot()?;
        if (updates - update - 1).is_multiple_of(updates.div_ceil(CHECKPOINTS)) {
            let validation = validate(&policy, sampler, episodes, seed)?;
            history.push(TrainingPoint { episodes: (update + 1) * EPISODES_PER_UPDATE, validation, ..point });
            if validation > best.1 {
                best = (policy.actor.clone(), validation);
            }
        }
    }
    Ok((best.0, history))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        LoggedCalls,
        episode::{self, Episode},
        small::{Prior, Terms, state::tests::offer},
        train::sampler::World,
    };
    use atlas_router_core::{Alpha, Usage, answer::Answer};
    use atlas_router_profiler::{
        Placement,
        log::{Graded, Row},
        statistics::{Statistics, Tally},
    };
    use futures::FutureExt;

    /// Pairs 0 and 1 are right 7 times in 10, independently, and never share a mistake. Pair 2 is always right.
    fn rows(rng: &mut Random) -> Vec<Row> {
        let row = |hash| {
            let outcomes = [0.7, 0.7, 1.0].into_iter().enumerate().map(|(pair, accuracy)| {
                let right = rng.gen_bool(accuracy);
                let answer = Answer::of(&if right { 9 } else { pair }.to_string());
                let usage = Usage { output_tokens: 1_000_000, ..Usage::default() };
                Graded { pair, correct: right.into(), usage, answer, probability: None }
            });
            Row { text: String::new(), hash, needs: Default::default(), task: None, outcomes: outcomes.collect() }
        };
        (0..1200).map(row).collect()
    }

    #[test]
    fn from_random_weights_it_finds_the_best_policy_for_each_alpha() {
        // As in the binary's `main`: without this, candle reads /proc/cpuinfo for every matrix product.
        // SAFETY: the other tests reach the environment only through the standard library, which locks it.
        unsafe { std::env::set_var("RAYON_NUM_THREADS", "1") };
        let rng = &mut Random::seed_from_u64(0);
        let (rows, offers) = (rows(rng), [offer(0, 0.05, false), offer(1, 0.05, false), offer(2, 1.0, false)]);
        let placements = vec![Placement { weights: vec![(0, 1.0)], similarity: 1.0 }; rows.len()];
        let world = World { offers: &offers, cost_scale: 1.0, shrinkage: 1.0, similarities: vec![vec![1.0]] };
        let untrained = Policy { belief: Network::random(rng).unwrap(), actor: Network::random(rng).unwrap() };
        let (actor, _) = improve(
            &untrained,
            &GameSampler::new(world, &rows, &placements),
            30,
            0.2,
            rng,
            &atlas_router_core::progress::Silent,
        )
        .unwrap();
        let trained = Policy { actor, ..untrained.clone() };

        let mut tally = Tally::new(3);
        rows.iter().for_each(|row| tally.add(row));
        let statistics = Statistics::new(&[tally], 1.0);
        let prior = Prior::blend(&statistics, &placements[0], &statistics.overall, 0.0);
        let calls = |policy: &Policy, alpha: f64, answers: [&str; 3]| {
            let terms = Terms { alpha: Alpha::nearest(alpha), cost_scale: 1.0, tokens: 0 };
            let cells = (0..3).map(|pair| (pair, prior.cell(pair))).collect();
            let state = State::new(cells, &prior, &offers, terms);
            let ranked = [0, 1, 2].map(|candidate| state.estimate(candidate));
            let mut row = rows[0].clone();
            for outcome in &mut row.outcomes {
                outcome.answer = Answer::of(answers[outcome.pair]);
            }
            let prompt = Default::default();
            let mut episode = Episode::new(&prompt, &offers, &ranked);
            let calls = LoggedCalls::new(&row, &offers);
            episode::run(&mut episode, Some(&mut policy.strategy(state)), &calls).now_or_never().unwrap().unwrap();
            let called =
                episode.transcript.exchanges.iter().map(|done| if done.pair() == 2 { "dear" } else { "cheap" });
            called.collect::<Vec<_>>().join(" ")
        };
        // At 0.2 the cascade earns 0.68, the dear pair 0.6 and a cheap one 0.55. At 0.6 they earn 0.03, -0.2 and 0.25.
        let cases = [(0.2, ["9", "9", "9"]), (0.2, ["0", "9", "9"]), (0.6, ["0", "9", "9"])];
        let best = ["cheap cheap", "cheap cheap dear", "cheap"];
        assert_eq!(cases.map(|(alpha, answers)| calls(&trained, alpha, answers)), best);
        assert_ne!(cases.map(|(alpha, answers)| calls(&untrained, alpha, answers)), best);
    }
}
