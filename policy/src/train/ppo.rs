//! Proximal policy optimisation, held near the policy that it starts from.

use super::{
    critic::{CRITIC_INPUTS, critic_inputs},
    rollout::{Choice, ChoiceBatch, for_new_episodes, play},
    sampler::{DataSplit, EpisodeSampler, Random, TrainingEpisode},
};
use crate::{
    Result,
    small::{
        Policy,
        features::ACTOR_INPUTS,
        math::softmax,
        network::{Learner, Network, annealing},
    },
};
use atlas_router_core::progress::Progress;
use atlas_router_profiler::TrainingPoint;
use candle_core::{Device, Tensor};
use rand::{Rng, SeedableRng, distributions::WeightedIndex, seq::SliceRandom};

/// New episodes that the actor plays before each update.
const EPISODES_PER_UPDATE: usize = 2048;
/// How many times an update goes over its transitions.
const EPOCHS: usize = 2;
/// The most transitions in one gradient step.
const MINIBATCH_SIZE: usize = 1024;
/// A move gains nothing more once its probability has changed by this share, which keeps an update small.
const CLIP: f32 = 0.2;
/// At 0 an advantage trusts the critic's next value, and at 1 only the rewards. Rewards are not discounted.
const GAE_LAMBDA: f32 = 0.9;
/// The penalty on divergence from the reference policy.
const KL_WEIGHT: f64 = 0.01;
/// At the first update. It falls evenly to zero.
const ACTOR_LEARNING_RATE: f64 = 2e-3;
/// Likewise for the critic, which starts from random weights.
const CRITIC_LEARNING_RATE: f64 = 5e-3;
/// At full effort. Every checkpoint plays the same ones.
const VALIDATION_EPISODES: f64 = 12_000.0;
/// The most times that the actor is validated as it learns. The last is after the last update.
const CHECKPOINTS: usize = 10;
/// Added to a variance, so that it can be divided by.
const VARIANCE_EPSILON: f32 = 1e-8;

pub(super) struct Improved {
    /// The one that did best on the validation split, which may be the reference.
    pub actor: Network<ACTOR_INPUTS>,
    /// The diagnostics of the reference, and then of each checkpoint.
    pub history: Vec<TrainingPoint>,
}

pub(super) fn improve(
    reference: &Policy,
    sampler: &EpisodeSampler,
    updates: usize,
    effort: f64,
    rng: &mut Random,
    progress: &dyn Progress,
) -> Result<Improved> {
    let mut policy = reference.clone();
    let mut trainer = Trainer {
        reference: &reference.actor,
        actor: Learner::new(&reference.actor)?,
        critic: Learner::new(&Network::random(rng)?)?,
    };
    let validation_episodes = (effort * VALIDATION_EPISODES) as usize;
    let validation_seed = rng.r#gen();
    let mut best_actor = reference.actor.clone();
    let mut best_reward = validate(reference, sampler, validation_episodes, validation_seed)?;
    let mut history = vec![TrainingPoint { validation: best_reward, ..TrainingPoint::default() }];

    let stage = progress.stage("PPO", updates);
    for update in 0..updates {
        stage.advance(1);
        let critic = trainer.critic.snapshot()?;
        let played = for_new_episodes(sampler, DataSplit::Training, EPISODES_PER_UPDATE, rng, |episode, rng| {
            explore(&policy, &critic, episode, rng)
        })?;
        let transitions = played.into_iter().flatten().collect();
        let diagnostics = trainer.update(transitions, annealing(update, updates), rng)?;
        policy.actor = trainer.actor.snapshot()?;

        let updates_left = updates - update - 1;
        if updates_left.is_multiple_of(updates.div_ceil(CHECKPOINTS)) {
            let reward = validate(&policy, sampler, validation_episodes, validation_seed)?;
            let episodes = (update + 1) * EPISODES_PER_UPDATE;
            history.push(TrainingPoint { episodes, validation: reward, ..diagnostics });
            if reward > best_reward {
                best_actor = policy.actor.clone();
                best_reward = reward;
            }
        }
    }
    Ok(Improved { actor: best_actor, history })
}

/// A choice, with all that an update needs to learn from it.
struct Transition {
    choice: Choice,
    critic_inputs: [f32; CRITIC_INPUTS],
    /// Of the move that was made, under the actor that made it.
    log_probability: f32,
    /// How much better things went from here than the critic expected.
    advantage: f32,
    /// What the critic should have expected.
    value_target: f32,
}

/// Plays an episode, drawing each move by the actor's probabilities.
fn explore(
    policy: &Policy,
    critic: &Network<CRITIC_INPUTS>,
    episode: &TrainingEpisode,
    rng: &mut Random,
) -> Result<Vec<Transition>> {
    let mut critic_rows = Vec::new();
    let mut log_probabilities = Vec::new();
    let rollout = play(policy, episode, |state, position| {
        let probabilities = softmax(&policy.actor.run(&position.actor_inputs)?);
        let distribution = WeightedIndex::new(&probabilities).map_err(candle_core::Error::wrap)?;
        let chosen = rng.sample(distribution);
        critic_rows.push(critic_inputs(episode, state, position, &probabilities));
        log_probabilities.push(probabilities[chosen].ln());
        Ok(chosen)
    })?;
    let values = critic.run(&critic_rows)?;
    let advantages = estimate_advantages(&rollout.choices, &values);

    let mut transitions = Vec::with_capacity(values.len());
    for (at, choice) in rollout.choices.into_iter().enumerate() {
        transitions.push(Transition {
            choice,
            critic_inputs: critic_rows[at],
            log_probability: log_probabilities[at],
            advantage: advantages[at],
            value_target: advantages[at] + values[at],
        });
    }
    Ok(transitions)
}

/// Generalised advantage estimation over one episode. `values` are the critic's, one for each choice.
fn estimate_advantages(choices: &[Choice], values: &[f32]) -> Vec<f32> {
    let mut advantages = vec![0.0; choices.len()];
    let mut next_value = 0.0;
    let mut next_advantage = 0.0;
    for at in (0..choices.len()).rev() {
        let td_error = choices[at].reward + next_value - values[at];
        advantages[at] = td_error + GAE_LAMBDA * next_advantage;
        next_value = values[at];
        next_advantage = advantages[at];
    }
    advantages
}

struct Trainer<'a> {
    reference: &'a Network<ACTOR_INPUTS>,
    actor: Learner<ACTOR_INPUTS>,
    critic: Learner<CRITIC_INPUTS>,
}

impl Trainer<'_> {
    /// Learns at this share of the full learning rates, and gives the diagnostics of the last minibatch.
    fn update(&mut self, mut transitions: Vec<Transition>, rate_share: f64, rng: &mut Random) -> Result<TrainingPoint> {
        // Minibatches are of about one size, so that the last is no small remainder.
        let minibatches = transitions.len() / MINIBATCH_SIZE + 1;
        let minibatch_size = transitions.len().div_ceil(minibatches).max(1);
        let mut diagnostics = TrainingPoint::default();
        for _ in 0..EPOCHS {
            transitions.shuffle(rng);
            for minibatch in transitions.chunks(minibatch_size) {
                diagnostics = self.step_actor(minibatch, rate_share * ACTOR_LEARNING_RATE)?;
                self.step_critic(minibatch, rate_share * CRITIC_LEARNING_RATE)?;
            }
        }
        Ok(diagnostics)
    }

    /// One gradient step on the clipped objective, less the penalty for leaving the reference.
    fn step_actor(&mut self, minibatch: &[Transition], learning_rate: f64) -> Result<TrainingPoint> {
        let advantage_variance = variance(minibatch, |transition| transition.advantage);
        let advantages = column(minibatch, |transition| transition.advantage)?;
        let centred = advantages.broadcast_sub(&advantages.mean_all()?)?;
        let advantages = (centred / f64::from(advantage_variance.sqrt()))?;

        let batch = ChoiceBatch::new(minibatch.iter().map(|transition| &transition.choice))?;
        let log_probabilities = batch.log_probabilities(&self.actor.network)?;
        let old_log_probabilities = column(minibatch, |transition| transition.log_probability)?;
        let ratios = (batch.of_chosen(&log_probabilities)? - old_log_probabilities)?.exp()?;
        let clipped = (ratios.clamp(1.0 - CLIP, 1.0 + CLIP)? * &advantages)?;
        let unclipped = (&ratios * &advantages)?;
        let objective = unclipped.minimum(&clipped)?.mean_all()?;

        let reference_log_probabilities = batch.log_probabilities(self.reference)?;
        let kl = expectation(&log_probabilities, (&log_probabilities - reference_log_probabilities)?)?;
        let loss = ((&kl * KL_WEIGHT)? - objective)?;
        self.actor.descend(&loss, learning_rate)?;

        let entropy = expectation(&log_probabilities, log_probabilities.neg()?)?;
        let clipped_count = ratios.to_vec1::<f32>()?.iter().filter(|ratio| (*ratio - 1.0).abs() > CLIP).count();
        let target_variance = variance(minibatch, |transition| transition.value_target);
        Ok(TrainingPoint {
            kl: kl.to_scalar()?,
            clip_fraction: clipped_count as f32 / minibatch.len() as f32,
            entropy: entropy.to_scalar()?,
            explained_variance: 1.0 - advantage_variance / target_variance,
            ..TrainingPoint::default()
        })
    }

    /// One gradient step on the squared error of values.
    fn step_critic(&mut self, minibatch: &[Transition], learning_rate: f64) -> Result<()> {
        let rows: Vec<_> = minibatch.iter().map(|transition| transition.critic_inputs).collect();
        let values = self.critic.network.forward(&rows)?;
        let targets = column(minibatch, |transition| transition.value_target)?;
        let loss = candle_nn::loss::mse(&values, &targets)?;
        self.critic.descend(&loss, learning_rate)
    }
}

/// The mean reward of acting greedily, on the same episodes for the same seed.
fn validate(policy: &Policy, sampler: &EpisodeSampler, episodes: usize, seed: u64) -> Result<f32> {
    let rng = &mut Random::seed_from_u64(seed);
    let rewards = for_new_episodes(sampler, DataSplit::Validation, episodes, rng, |episode, _| {
        let rollout = play(policy, episode, |state, position| policy.best_move(state, position))?;
        Ok(rollout.total_reward)
    })?;
    Ok(rewards.iter().sum::<f32>() / episodes as f32)
}

/// The mean over choices of a number for each move, weighted by the moves' probabilities.
fn expectation(log_probabilities: &Tensor, of: Tensor) -> Result<Tensor> {
    let weighted = (log_probabilities.exp()? * of)?;
    Ok(weighted.sum(1)?.mean_all()?)
}

fn column(minibatch: &[Transition], field: impl Fn(&Transition) -> f32) -> Result<Tensor> {
    Ok(Tensor::from_iter(minibatch.iter().map(field), &Device::Cpu)?)
}

fn variance(minibatch: &[Transition], field: impl Fn(&Transition) -> f32) -> f32 {
    let count = minibatch.len() as f32;
    let mean = minibatch.iter().map(&field).sum::<f32>() / count;
    let squares: f32 = minibatch.iter().map(|transition| (field(transition) - mean).powi(2)).sum();
    squares / count + VARIANCE_EPSILON
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        LoggedCalls, Terms,
        episode::{self, Episode},
        small::{
            Prior, State,
            fixtures::{SCALE, offer},
        },
        train::sampler::ProfileExcerpt,
    };
    use atlas_router_core::{Alpha, Usage, answer::Answer, progress::Silent};
    use atlas_router_profiler::{
        Placement,
        log::{Graded, Row},
        statistics::{Statistics, Tally},
    };
    use futures::FutureExt;

    /// Pairs 0 and 1 are right 7 times in 10, independently, and never share a mistake. Pair 2 is always right.
    fn rows(rng: &mut Random) -> Vec<Row> {
        let mut rows = Vec::new();
        for hash in 0..1200 {
            let mut outcomes = Vec::new();
            for (pair, accuracy) in [0.7, 0.7, 1.0].into_iter().enumerate() {
                let is_right = rng.gen_bool(accuracy);
                let value = if is_right { 9 } else { pair };
                let answer = Answer::of(&value.to_string());
                let usage = Usage { output_tokens: 1_000_000, ..Usage::default() };
                outcomes.push(Graded {
                    latency_ms: None,
                    pair,
                    correct: is_right.into(),
                    usage,
                    answer,
                    checks: Default::default(),
                    probability: None,
                });
            }
            rows.push(Row {
                view: Default::default(),
                hash,
                needs: Default::default(),
                task: None,
                tenant: None,
                may_use: None,
                labeller: Default::default(),
                outcomes,
            });
        }
        rows
    }

    #[test]
    fn from_random_weights_it_finds_the_best_policy_for_each_alpha() {
        // As in the binary's `main`: without this, candle reads /proc/cpuinfo for every matrix product.
        // SAFETY: the other tests reach the environment only through the standard library, which locks it.
        unsafe { std::env::set_var("RAYON_NUM_THREADS", "1") };
        let rng = &mut Random::seed_from_u64(0);
        let rows = rows(rng);
        let offers = [offer(0, 0.05, false), offer(1, 0.05, false), offer(2, 1.0, false)];
        let placements = vec![Placement { weights: vec![(0, 1.0)], similarity: 1.0 }; rows.len()];
        let excerpt =
            ProfileExcerpt { offers: &offers, scale: SCALE, shrinkage: 1.0, nearest: 1, similarities: vec![vec![1.0]] };
        let sampler = EpisodeSampler::new(excerpt, &rows, &placements);
        let untrained = Policy { belief: Network::random(rng).unwrap(), actor: Network::random(rng).unwrap() };
        let improved = improve(&untrained, &sampler, 30, 0.2, rng, &Silent).unwrap();
        let trained = Policy { actor: improved.actor, ..untrained.clone() };

        let mut tally = Tally::new(3);
        for row in &rows {
            tally.add(row);
        }
        let statistics = Statistics::new(&[tally], 1.0);
        let prior = Prior::blend(&statistics, &placements[0], 0.0);
        let calls = |policy: &Policy, alpha: f64, answers: [&str; 3]| {
            let terms = Terms::new(Alpha::nearest(alpha), SCALE, 0.0, 0.0);
            let cells = (0..3).map(|pair| (pair, prior.cell(pair))).collect();
            let state = State::new(cells, None, &prior, &offers, terms);
            let ranked = [0, 1, 2].map(|candidate| state.estimate(candidate));
            let mut row = rows[0].clone();
            for outcome in &mut row.outcomes {
                outcome.answer = Answer::of(answers[outcome.pair]);
            }
            let prompt = Default::default();
            let mut episode = Episode::new(&prompt, &offers, &ranked);
            let calls = LoggedCalls::new(&row, &offers);
            episode::run(
                &mut episode,
                Some(&mut policy.strategy_choosing(state, |state, position| policy.best_move(state, position))),
                &calls,
            )
            .now_or_never()
            .unwrap()
            .unwrap();
            let called =
                episode.transcript.exchanges.iter().map(|done| if done.pair() == 2 { "expensive" } else { "cheap" });
            called.collect::<Vec<_>>().join(" ")
        };
        // At 0.2 the cascade earns 0.68, the expensive pair 0.6 and a cheap one 0.55. At 0.6 they earn 0.03, -0.2 and 0.25.
        let cases = [(0.2, ["9", "9", "9"]), (0.2, ["0", "9", "9"]), (0.6, ["0", "9", "9"])];
        let best = ["cheap cheap", "cheap cheap expensive", "cheap"];
        assert_eq!(cases.map(|(alpha, answers)| calls(&trained, alpha, answers)), best);
        assert_ne!(cases.map(|(alpha, answers)| calls(&untrained, alpha, answers)), best);
    }
}
