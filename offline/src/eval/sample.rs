//! Means over the trials that a log can speak for, or the reason why it cannot.

use super::replay::QueryResult;
use atlas_router_policy::Path;
use atlas_router_profiler::log::Row;

/// The share of queries whose outcomes may be unknown and simply left out.
const MOST_UNKNOWN: f64 = 0.05;
const FEWEST_EFFECTIVE_QUERIES: f64 = 30.0;
const CALIBRATION_BINS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Point {
    /// Dollars a query.
    pub cost: f64,
    pub accuracy: f64,
}

/// One trial for each row, with the number of queries that it stands for.
pub(super) struct Sample {
    pub trials: Vec<QueryResult>,
    weights: Vec<f32>,
    /// The share of rows that have the outcomes asked for.
    pub coverage: f64,
    pub weighted: bool,
}

impl Sample {
    pub fn new(trials: Vec<QueryResult>, rows: &[Row]) -> Result<Self, String> {
        let count = rows.len() as f64;
        let share = |holds: &dyn Fn(&QueryResult, &Row) -> bool| {
            trials.iter().zip(rows).filter(|(trial, row)| holds(trial, row)).count() as f64 / count
        };
        let coverage = share(&|trial, _| trial.known);
        let weighted = coverage < 1.0 - MOST_UNKNOWN;
        if share(&|trial, _| trial.path.is_none()) > MOST_UNKNOWN {
            return Err(
                "many of the log's queries are too long for every pair, or have an image that none takes".into()
            );
        }
        let lacks =
            format!("the log lacks the chosen pairs' outcomes for {:.0}% of its queries", 100.0 * (1.0 - coverage));
        // Where one pair was drawn at random, those that were drawn stand for those that were not.
        let is_drawn = |trial: &QueryResult, row: &Row| {
            trial.path != Some(Path::Policy)
                && row.outcomes.iter().any(|outcome| outcome.probability.is_some_and(|chance| chance < 1.0))
        };
        if weighted && share(&|trial, row| !trial.known && !is_drawn(trial, row)) > MOST_UNKNOWN {
            return Err(format!(
                "{lacks}, and leaving those out would mislead: `collect` runs every pair on every query"
            ));
        }
        let weight = |(trial, row): (&QueryResult, &Row)| match trial.known {
            true if weighted && is_drawn(trial, row) => row.outcomes[0].weight() as f32,
            known => f32::from(known),
        };
        let weights: Vec<f32> = trials.iter().zip(rows).map(weight).collect();
        let total: f64 = weights.iter().copied().map(f64::from).sum();
        let effective = total * total / weights.iter().map(|weight| f64::from(*weight).powi(2)).sum::<f64>().max(1.0);
        // Weights that add up to far less than the log show that some pair was never on offer.
        if weighted
            && (effective < FEWEST_EFFECTIVE_QUERIES || total / count < 1.0 - MOST_UNKNOWN - 3.0 / effective.sqrt())
        {
            return Err(format!(
                "{lacks}, and too few explored ones stand in for them: explore more, or run `collect`"
            ));
        }
        Ok(Self { trials, weights, coverage, weighted })
    }

    pub fn point(&self) -> Point {
        self.resampled(std::iter::repeat(1.0))
    }

    /// With each row counted as often as `counts` says.
    pub fn resampled(&self, counts: impl Iterator<Item = f32>) -> Point {
        let (mut total, mut cost, mut accuracy) = (f64::MIN_POSITIVE, 0.0, 0.0);
        for ((trial, weight), count) in self.trials.iter().zip(&self.weights).zip(counts) {
            let weight = f64::from(weight * count);
            (total, cost, accuracy) =
                (total + weight, cost + weight * trial.cost, accuracy + weight * f64::from(trial.correct));
        }
        Point { cost: cost / total, accuracy: accuracy / total }
    }

    pub fn standard_errors(&self) -> Point {
        let (mean, total) = (self.point(), self.weighed().map(|(_, weight)| weight).sum::<f64>());
        let error = |deviation: &dyn Fn(&QueryResult) -> f64| {
            self.weighed().map(|(trial, weight)| (weight * deviation(trial)).powi(2)).sum::<f64>().sqrt() / total
        };
        Point {
            cost: error(&|trial| trial.cost - mean.cost),
            accuracy: error(&|trial| f64::from(trial.correct) - mean.accuracy),
        }
    }

    pub fn share_on(&self, path: Path) -> f64 {
        self.trials.iter().filter(|trial| trial.path == Some(path)).count() as f64 / self.trials.len() as f64
    }

    fn weighed(&self) -> impl Iterator<Item = (&QueryResult, f64)> {
        self.trials.iter().zip(self.weights.iter().copied().map(f64::from))
    }
}

/// The mean gap between confidence and accuracy, over bins of confidence of equal width.
pub(super) fn calibration_error<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> f64 {
    let (mut gaps, mut total) = ([0.0; CALIBRATION_BINS], 0.0);
    for (trial, weight) in samples.into_iter().flat_map(Sample::weighed) {
        let bin = (trial.confidence * CALIBRATION_BINS as f32) as usize;
        gaps[bin.min(CALIBRATION_BINS - 1)] += weight * f64::from(trial.confidence - trial.correct);
        total += weight;
    }
    gaps.map(f64::abs).iter().sum::<f64>() / total
}
