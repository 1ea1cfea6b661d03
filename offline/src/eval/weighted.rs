//! Means over the results that a log can speak for, or the reason why it cannot.

use super::{curve::Point, evaluation::CalibrationBin, replay::QueryResult};
use atlas_router_policy::Path;
use atlas_router_profiler::log::Row;

/// The share of queries whose outcomes may be unknown and simply left out.
const MOST_UNKNOWN: f64 = 0.05;
/// A weighted mean that is worth fewer queries is too noisy to report.
const FEWEST_EFFECTIVE_QUERIES: f64 = 30.0;
/// By how many standard errors chance alone may leave the weights short of the number of queries.
const SHORTFALL_STANDARD_ERRORS: f64 = 3.0;
/// Each spans ten points of confidence.
const CALIBRATION_BINS: usize = 10;

/// One result for each row, with the number of queries that it stands for.
pub(super) struct WeightedResults {
    results: Vec<QueryResult>,
    weights: Vec<f32>,
    /// The share of rows that have the outcomes asked for.
    pub coverage: f64,
    /// Too many rows lack them to be left out, so explored traffic is weighted by its probabilities.
    pub by_probability: bool,
}

impl WeightedResults {
    pub fn new(results: Vec<QueryResult>, rows: &[Row]) -> Result<Self, String> {
        let share_of_rows = |count: usize| count as f64 / rows.len() as f64;
        let unroutable = results.iter().filter(|result| result.path.is_none()).count();
        if share_of_rows(unroutable) > MOST_UNKNOWN {
            return Err(
                "many of the log's queries are too long for every pair, or have an image that none takes".into()
            );
        }

        let coverage = share_of_rows(results.iter().filter(|result| result.known).count());
        let by_probability = coverage < 1.0 - MOST_UNKNOWN;
        let weights: Vec<f32> =
            results.iter().zip(rows).map(|(result, row)| weight(result, row, by_probability)).collect();
        if by_probability {
            let lacks =
                format!("the log lacks the chosen pairs' outcomes for {:.0}% of its queries", 100.0 * (1.0 - coverage));
            let unrepresented =
                results.iter().zip(rows).filter(|(result, row)| !result.known && !is_drawn(result, row)).count();
            if share_of_rows(unrepresented) > MOST_UNKNOWN {
                return Err(format!(
                    "{lacks}, and leaving those out would mislead: `collect` runs every pair on every query"
                ));
            }
            if is_too_little_explored(&weights) {
                return Err(format!(
                    "{lacks}, and too few explored ones stand in for them: explore more, or run `collect`"
                ));
            }
        }
        Ok(Self { results, weights, coverage, by_probability })
    }

    pub fn rows(&self) -> usize {
        self.results.len()
    }

    pub fn point(&self) -> Point {
        self.resampled_point(std::iter::repeat(1.0))
    }

    /// With each row counted as often as `counts` says.
    pub fn resampled_point(&self, counts: impl Iterator<Item = f32>) -> Point {
        // Not zero, since a resampling may draw no row that has weight.
        let mut total = f64::MIN_POSITIVE;
        let mut cost = 0.0;
        let mut accuracy = 0.0;
        for ((result, weight), count) in self.results.iter().zip(&self.weights).zip(counts) {
            let weight = f64::from(weight * count);
            total += weight;
            cost += weight * result.cost;
            accuracy += weight * f64::from(result.correct);
        }
        Point { cost: cost / total, accuracy: accuracy / total }
    }

    /// Of the cost and the accuracy of `point`.
    pub fn standard_errors(&self) -> Point {
        let mean = self.point();
        let mut total = 0.0;
        let mut cost_squares = 0.0;
        let mut accuracy_squares = 0.0;
        for (result, weight) in self.with_weights() {
            total += weight;
            cost_squares += (weight * (result.cost - mean.cost)).powi(2);
            accuracy_squares += (weight * (f64::from(result.correct) - mean.accuracy)).powi(2);
        }
        Point { cost: cost_squares.sqrt() / total, accuracy: accuracy_squares.sqrt() / total }
    }

    /// Over the results for which `of` gives a value, if there are any.
    pub fn mean(&self, of: impl Fn(&QueryResult) -> Option<f64>) -> Option<f64> {
        let mut total = 0.0;
        let mut sum = 0.0;
        for (result, weight) in self.with_weights() {
            if let Some(value) = of(result) {
                total += weight;
                sum += weight * value;
            }
        }
        (total > 0.0).then(|| sum / total)
    }

    pub fn latency_ms(&self) -> Option<f64> {
        self.mean(|result| result.latency_ms.map(f64::from))
    }

    /// The wait that all but one query in a hundred stay within.
    pub fn longest_usual_wait_ms(&self) -> Option<f64> {
        let mut waits: Vec<f32> = self.results.iter().filter_map(|result| result.latency_ms).collect();
        waits.sort_by(f32::total_cmp);
        waits.get(waits.len() * 99 / 100).copied().map(f64::from)
    }

    pub fn share_on(&self, path: Path) -> f64 {
        let on_path = self.results.iter().filter(|result| result.path == Some(path)).count();
        on_path as f64 / self.results.len() as f64
    }

    pub fn share_with_confidence(&self) -> f64 {
        self.mean(|result| Some(result.confidence.is_some().into())).unwrap_or_default()
    }

    /// The shares add up to 1.
    pub fn with_shares(&self) -> impl Iterator<Item = (&QueryResult, f64)> {
        let total: f64 = self.with_weights().map(|(_, weight)| weight).sum();
        self.with_weights().map(move |(result, weight)| (result, weight / total))
    }

    pub fn with_weights(&self) -> impl Iterator<Item = (&QueryResult, f64)> {
        self.results.iter().zip(self.weights.iter().copied().map(f64::from))
    }
}

/// Whether serving drew the row's pair at random. Then the rows that drew a pair stand for those that did not, though
/// not on the policy's path, which may need several outcomes of one row.
fn is_drawn(result: &QueryResult, row: &Row) -> bool {
    result.path != Some(Path::Policy)
        && row.outcomes.iter().any(|outcome| outcome.probability.is_some_and(|chance| chance < 1.0))
}

fn weight(result: &QueryResult, row: &Row, by_probability: bool) -> f32 {
    if !result.known {
        0.0
    } else if by_probability && is_drawn(result, row) {
        row.outcomes[0].weight() as f32
    } else {
        1.0
    }
}

fn is_too_little_explored(weights: &[f32]) -> bool {
    let total: f64 = weights.iter().copied().map(f64::from).sum();
    let squares: f64 = weights.iter().map(|weight| f64::from(*weight).powi(2)).sum();
    let effective_queries = total * total / squares.max(1.0);
    if effective_queries < FEWEST_EFFECTIVE_QUERIES {
        return true;
    }
    // Weights that add up to far less than the log show that some pair was never on offer.
    let mean_weight = total / weights.len() as f64;
    mean_weight < 1.0 - MOST_UNKNOWN - SHORTFALL_STANDARD_ERRORS / effective_queries.sqrt()
}

/// The answers that have a confidence, in bins of equal width.
pub(super) fn calibration<'a>(all: impl IntoIterator<Item = &'a WeightedResults>) -> Vec<CalibrationBin> {
    let mut bins = vec![CalibrationBin::default(); CALIBRATION_BINS];
    for results in all {
        for (result, weight) in results.with_weights() {
            let Some(confidence) = result.confidence else { continue };
            let at = (confidence * CALIBRATION_BINS as f32) as usize;
            let bin = &mut bins[at.min(CALIBRATION_BINS - 1)];
            bin.share += weight;
            bin.confidence += weight * f64::from(confidence);
            bin.accuracy += weight * f64::from(result.correct);
        }
    }
    let total: f64 = bins.iter().map(|bin| bin.share).sum();
    for bin in bins.iter_mut().filter(|bin| bin.share > 0.0) {
        bin.confidence /= bin.share;
        bin.accuracy /= bin.share;
        bin.share /= total;
    }
    bins
}

/// The mean gap between confidence and accuracy.
pub(super) fn calibration_error(bins: &[CalibrationBin]) -> f64 {
    bins.iter().map(|bin| bin.share * (bin.confidence - bin.accuracy).abs()).sum()
}
