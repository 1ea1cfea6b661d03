//! Intervals, from drawing the log's rows again at random.

use super::{
    curve::{Anchors, Curve, Point},
    evaluation::CurveSummary,
    weighted::WeightedResults,
};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;
use rayon::prelude::*;

/// Puts ten resamplings beyond each end of an interval.
const RESAMPLINGS: u64 = 200;
/// The ends of a 90% interval.
const INTERVAL_PERCENTILES: [usize; 2] = [5, 95];

/// The points of several ways of routing one log. The resamplings are the same on every call, so those of two
/// bootstraps can be compared one by one.
pub(super) struct Bootstrap {
    /// A point for each way, on the log itself.
    pub observed: Vec<Point>,
    /// The same on each resampling.
    resampled: Vec<Vec<Point>>,
}

impl Bootstrap {
    pub fn new(ways: &[WeightedResults]) -> Self {
        let rows = ways.first().map_or(0, WeightedResults::rows);
        let resample = |seed| {
            let counts = draw_counts(rows, seed);
            ways.iter().map(|way| way.resampled_point(counts.iter().copied())).collect()
        };
        Self {
            observed: ways.iter().map(WeightedResults::point).collect(),
            resampled: (1..=RESAMPLINGS).into_par_iter().map(resample).collect(),
        }
    }

    /// The points on the log itself, and then on each resampling.
    fn replicates(&self) -> impl Iterator<Item = &Vec<Point>> {
        std::iter::once(&self.observed).chain(&self.resampled)
    }

    /// Where the ways are single pairs, the anchors of each replicate. `None` if there are no pairs.
    pub fn anchors(&self) -> Option<Vec<Anchors>> {
        self.replicates().map(|points| Anchors::of(points)).collect()
    }

    pub fn accuracy_interval(&self, way: usize) -> [f64; 2] {
        interval(self.replicates().map(|points| points[way].accuracy))
    }

    /// Of the curve through all the ways. `anchors` has one for each replicate, or none if no pair is a baseline.
    pub fn summary(&self, anchors: &[Anchors]) -> CurveSummary {
        let mut curves = Vec::new();
        for (points, anchors) in self.replicates().zip(anchors) {
            curves.push(Curve::new(points.iter().copied(), *anchors));
        }
        let Some(observed) = curves.first() else { return CurveSummary::UNKNOWN };
        CurveSummary {
            score: observed.score(),
            score_interval: interval(curves.iter().map(Curve::score)),
            cost_at_parity: observed.cost_at_parity(),
            cost_at_parity_interval: interval(curves.iter().map(Curve::cost_at_parity)),
        }
    }
}

/// How often each row comes up in as many draws as there are rows.
fn draw_counts(rows: usize, seed: u64) -> Vec<f32> {
    let mut rng = Xoshiro256Plus::seed_from_u64(seed);
    let mut counts = vec![0.0; rows];
    for _ in 0..rows {
        let row = rng.gen_range(0..rows);
        counts[row] += 1.0;
    }
    counts
}

fn interval(values: impl Iterator<Item = f64>) -> [f64; 2] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    INTERVAL_PERCENTILES.map(|percent| values[(values.len() - 1) * percent / 100])
}
