//! What a profile would have done on a log.

mod curve;
mod replay;
mod sample;
mod tune;

pub use curve::{Anchors, Curve};
pub use replay::{Constraints, MOST_QUERIES, Replay};
pub use sample::Point;
pub use tune::Target;

use anyhow::{Context, anyhow};
use atlas_router_core::Alpha;
use atlas_router_policy::{Mode, Path};
use atlas_router_profiler::log::{Graded, Row};
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use sample::{Sample, calibration_error};
use serde::Serialize;
use std::collections::BTreeMap;

const BOOTSTRAPS: u64 = 200;

#[derive(Serialize)]
pub struct Evaluation {
    /// The mode that was asked for, or auto.
    #[serde(flatten)]
    pub headline: ModeResult,
    pub queries: usize,
    pub modes: Vec<ModeResult>,
    pub baselines: Baselines,
    /// The share of queries that the gate calls novel.
    pub novel: f64,
    pub novel_by_task: BTreeMap<String, f64>,
}

#[derive(Clone, Serialize)]
pub struct ModeResult {
    pub mode: Mode,
    #[serde(flatten)]
    pub summary: Summary,
    pub points: Vec<AlphaPoint>,
    /// The share of queries on each.
    pub paths: BTreeMap<&'static str, f64>,
    /// Of all alphas' answers together.
    pub calibration_error: f64,
    /// At the alpha where it is least.
    pub coverage: f64,
    /// Some points rest on explored traffic, weighted by its probabilities.
    pub weighted: bool,
}

/// Intervals hold 90% of the resampled logs. An infinite cost, which JSON gives as null, is parity never reached.
#[derive(Clone, Serialize)]
pub struct Summary {
    pub score: f64,
    pub score_interval: [f64; 2],
    pub cost_at_parity: f64,
    pub cost_at_parity_interval: [f64; 2],
}

#[derive(Clone, Serialize)]
pub struct AlphaPoint {
    pub alpha: Alpha,
    #[serde(flatten)]
    pub point: Point,
    pub coverage: f64,
    pub calibration_error: f64,
}

#[derive(Serialize)]
pub struct Baselines {
    pub pairs: Vec<PairPoint>,
    pub best_mix: Summary,
    /// Only a log with nearly every outcome has one.
    pub oracle: Option<Summary>,
}

#[derive(Serialize)]
pub struct PairPoint {
    pub name: String,
    #[serde(flatten)]
    pub point: Point,
    pub accuracy_interval: [f64; 2],
}

impl Baselines {
    pub fn points(&self) -> Vec<Point> {
        self.pairs.iter().map(|pair| pair.point).collect()
    }
}

impl Replay<'_> {
    /// Without `only`, every mode that the profile and the log allow.
    pub fn evaluate(&self, only: Option<Mode>) -> anyhow::Result<Evaluation> {
        let mut sweeps = Vec::new();
        let has_policy = self.engine.profile.policy.is_some();
        let modes = only.map_or(vec![Mode::Auto, Mode::Fast, Mode::Policy], |mode| vec![mode]);
        for mode in modes.into_iter().filter(|mode| *mode != Mode::Policy || has_policy || only.is_some()) {
            match self.samples(mode, &Alpha::sweep()) {
                Ok(samples) => sweeps.push((mode, samples)),
                Err(error) if only.is_some() || (mode == Mode::Fast && sweeps.is_empty()) => return Err(error),
                Err(error) => tracing::warn!("the mode {} is left out: {error}", mode.label()),
            }
        }
        let (names, pairs): (Vec<_>, Vec<_>) = self.single_pairs().into_iter().unzip();
        let pairs = Resampled::new(&pairs);
        let anchors: Vec<_> = pairs.0.iter().map(|points| Anchors::of(points)).collect::<Option<_>>().context(
            "no pair has outcomes for 95% of the log's queries, so there is nothing to compare with: `collect` makes them",
        )?;
        let modes: Vec<_> = sweeps.iter().map(|(mode, samples)| ModeResult::new(*mode, samples, &anchors)).collect();
        let singles = names.into_iter().enumerate().map(|(at, name)| PairPoint {
            name,
            point: pairs.0[0][at],
            accuracy_interval: interval(pairs.0.iter().map(|points| points[at].accuracy)),
        });
        let oracle = self.oracle().map(|samples| Resampled::new(&samples).summary(&anchors));
        let mut tasks: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (row, classification) in self.rows.iter().zip(&self.classifications) {
            tasks.entry(&row.task).or_default().push(classification.novelty.novel);
        }
        let share = |novel: &[bool]| novel.iter().filter(|novel| **novel).count() as f64 / novel.len() as f64;
        Ok(Evaluation {
            headline: modes[0].clone(),
            queries: self.rows.len(),
            modes,
            baselines: Baselines { pairs: singles.collect(), best_mix: pairs.summary(&anchors), oracle },
            novel: share(&tasks.values().flatten().copied().collect::<Vec<_>>()),
            novel_by_task: tasks.iter().filter_map(|(task, novel)| Some(((*task).clone()?, share(novel)))).collect(),
        })
    }

    /// Over the alphas of the sweep.
    pub fn mean_utility(&self, mode: Mode) -> anyhow::Result<f64> {
        let alphas = Alpha::sweep();
        let points = self.samples(mode, &alphas)?.into_iter().map(|sample| sample.point());
        let utility = |(alpha, point): (&Alpha, Point)| {
            alpha.utility(point.accuracy, point.cost / self.engine.profile.cost_scale)
        };
        Ok(alphas.iter().zip(points).map(utility).sum::<f64>() / alphas.len() as f64)
    }

    fn samples(&self, mode: Mode, alphas: &[Alpha]) -> anyhow::Result<Vec<Sample>> {
        let sample =
            |(trials, alpha)| Sample::new(trials, &self.rows).map_err(|cause| anyhow!("at alpha {alpha}, {cause}"));
        self.trials(mode, alphas)?.into_iter().zip(alphas).map(sample).collect()
    }

    fn single_pairs(&self) -> Vec<(String, Sample)> {
        let samples = self.offers().filter_map(|(at, offer)| {
            let sample = Sample::new(self.rows.iter().map(|row| self.single(row.outcome(at))).collect(), &self.rows);
            let warn = |_: &String| tracing::warn!("{} has too few outcomes in this log to be a baseline", offer.pair);
            Some((offer.pair.to_string(), sample.inspect_err(warn).ok()?))
        });
        samples.collect()
    }

    /// The best single pair for each query, knowing every outcome.
    fn oracle(&self) -> Option<Vec<Sample>> {
        let best = |alpha: Alpha, row: &Row| {
            let utility = |outcome: &&Graded| {
                let trial = self.single(Some(outcome));
                (
                    alpha.utility(outcome.correct, trial.cost / self.engine.profile.cost_scale),
                    -trial.cost,
                    outcome.correct,
                )
            };
            let outcomes: Option<Vec<_>> = self.offers().map(|(at, _)| row.outcome(at)).collect();
            self.single(outcomes.into_iter().flatten().reduce(|a, b| if utility(&b) > utility(&a) { b } else { a }))
        };
        let sample = |alpha| Sample::new(self.rows.iter().map(|row| best(alpha, row)).collect(), &self.rows).ok();
        Alpha::sweep().into_iter().map(|alpha| sample(alpha).filter(|sample| !sample.weighted)).collect()
    }
}

impl ModeResult {
    fn new(mode: Mode, samples: &[Sample], anchors: &[Anchors]) -> Self {
        let points = Alpha::sweep().into_iter().zip(samples).map(|(alpha, sample)| AlphaPoint {
            alpha,
            point: sample.point(),
            coverage: sample.coverage,
            calibration_error: calibration_error([sample]),
        });
        Self {
            mode,
            summary: Resampled::new(samples).summary(anchors),
            points: points.collect(),
            paths: [Path::Fast, Path::Policy, Path::Fallback]
                .map(|path| (path.label(), samples[0].share_on(path)))
                .into(),
            calibration_error: calibration_error(samples),
            coverage: samples.iter().map(|sample| sample.coverage).fold(1.0, f64::min),
            weighted: samples.iter().any(|sample| sample.weighted),
        }
    }
}

/// Some samples' points on the log itself, and then on each resampling of it. Those are the same on every call.
struct Resampled(Vec<Vec<Point>>);

impl Resampled {
    fn new(samples: &[Sample]) -> Self {
        let rows = samples.first().map_or(0, |sample| sample.trials.len());
        let draw = |seed: u64| {
            let mut counts = vec![f32::from(seed == 0); rows];
            let mut rng = rand_xoshiro::Xoshiro256Plus::seed_from_u64(seed);
            (0..rows).filter(|_| seed > 0).for_each(|_| counts[rng.gen_range(0..rows)] += 1.0);
            samples.iter().map(|sample| sample.resampled(counts.iter().copied())).collect()
        };
        Self((0..=BOOTSTRAPS).into_par_iter().map(draw).collect())
    }

    fn summary(&self, anchors: &[Anchors]) -> Summary {
        let curves: Vec<_> =
            self.0.iter().zip(anchors).map(|(points, anchors)| Curve::new(points.clone(), *anchors)).collect();
        Summary {
            score: curves[0].score(),
            score_interval: interval(curves.iter().map(Curve::score)),
            cost_at_parity: curves[0].cost_at_parity(),
            cost_at_parity_interval: interval(curves.iter().map(Curve::cost_at_parity)),
        }
    }
}

fn interval(values: impl Iterator<Item = f64>) -> [f64; 2] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [5, 95].map(|percent| values[(values.len() - 1) * percent / 100])
}
