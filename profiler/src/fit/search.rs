//! Choosing the number of clusters, the blend and the shrinkage by cross-validation.

use super::{embedded::EmbeddedRows, kmeans, options::FitOptions};
use crate::{
    Clusters, Error, Placement, Result,
    log::Row,
    statistics::{Statistics, Tally},
};
use rayon::prelude::*;

/// Each query is predicted from the other four fifths.
pub(super) const FOLDS: usize = 5;
/// The numbers of clusters to try, simplest first.
const CLUSTER_COUNTS: [usize; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
/// Thinner clusters would have next to nothing to estimate from, so they are not tried.
const FEWEST_QUERIES_A_CLUSTER: usize = 4;
/// The numbers of nearest clusters to try blending, simplest first.
const NEAREST: [usize; 4] = [1, 2, 4, 8];
/// The pseudo-counts to try for drawing a cluster toward the overall mean.
const SHRINKAGES: [f64; 6] = [1.0, 3.0, 10.0, 20.0, 50.0, 100.0];
/// Errors this close count as equal, so that rounding does not choose the settings.
const TIE: f64 = 1e-9;
/// Routing needs the differences between pairs. Their common level is all that a row with one outcome can show.
const LEVEL_WEIGHT: f64 = 0.1;
/// Also weighed, since clusters that mix long and short replies misprice both.
const LENGTH_WEIGHT: f64 = 0.01;

/// Settings, and how well they predict held-out outcomes.
pub(super) struct Clustering {
    pub clusters: Clusters,
    pub shrinkage: f64,
    /// For each row.
    pub errors: Vec<f64>,
}

impl Clustering {
    pub fn mean_error(&self) -> f64 {
        self.errors.iter().sum::<f64>() / self.errors.len() as f64
    }
}

/// The settings with the least error. Of equals, the simplest.
pub(super) fn best_clustering(embedded: &EmbeddedRows, pairs: usize, options: &FitOptions) -> Result<Clustering> {
    let counts = cluster_counts_to_try(embedded.rows.len(), options);
    let stage = options.progress.stage("cross-validating", counts.len());
    let mut best: Option<Clustering> = None;
    for count in counts {
        stage.advance(1);
        let points = embedded.embeddings.iter().map(|embedding| embedding.vector.as_slice());
        let centroids = kmeans::centroids(points, count, options.seed)?;
        for candidate in cross_validate(embedded, &centroids, pairs, options) {
            let best_holds = best.as_ref().is_some_and(|best| best.mean_error() <= candidate.mean_error() + TIE);
            if !best_holds {
                best = Some(candidate);
            }
        }
    }
    best.ok_or_else(|| Error::Refused("there are no settings to try".into()))
}

fn cluster_counts_to_try(queries: usize, options: &FitOptions) -> Vec<usize> {
    if let Some(count) = options.clusters {
        return vec![count];
    }
    CLUSTER_COUNTS.into_iter().filter(|count| *count == 1 || count * FEWEST_QUERIES_A_CLUSTER <= queries).collect()
}

fn blends_to_try(clusters: usize, options: &FitOptions) -> Vec<usize> {
    if let Some(nearest) = options.nearest {
        return vec![nearest.min(clusters)];
    }
    let mut blends = NEAREST.map(|nearest| nearest.min(clusters)).to_vec();
    blends.dedup();
    blends
}

fn shrinkages_to_try(options: &FitOptions) -> Vec<f64> {
    match options.shrinkage {
        Some(shrinkage) => vec![shrinkage],
        None => SHRINKAGES.to_vec(),
    }
}

/// Every shrinkage with every blend, on one set of centroids.
fn cross_validate(embedded: &EmbeddedRows, centroids: &[f32], pairs: usize, options: &FitOptions) -> Vec<Clustering> {
    let rows = embedded.rows;
    let count = centroids.len() / embedded.centre.len();
    let blends = blends_to_try(count, options);
    let placements_by_blend: Vec<Vec<Placement>> =
        blends.iter().map(|nearest| embedded.place(centroids, *nearest)).collect();
    // A row is tallied in its nearest cluster, which is the same under every blend.
    let tallies_by_fold: Vec<Vec<Tally>> = (0..FOLDS)
        .into_par_iter()
        .map(|fold| tally_without_fold(fold, rows, &placements_by_blend[0], count, pairs))
        .collect();

    let mut candidates = Vec::new();
    for shrinkage in shrinkages_to_try(options) {
        let statistics_by_fold: Vec<Statistics> =
            tallies_by_fold.par_iter().map(|tallies| Statistics::new(tallies, shrinkage)).collect();
        for (&nearest, placements) in blends.iter().zip(&placements_by_blend) {
            let errors = rows
                .par_iter()
                .zip(placements)
                .map(|(row, placement)| prediction_error(row, &statistics_by_fold[row.fold(FOLDS)], placement))
                .collect();
            let clusters = Clusters {
                centre: embedded.centre.clone(),
                centroids: centroids.to_vec(),
                nearest,
                image_mark: embedded.image_mark,
            };
            candidates.push(Clustering { clusters, shrinkage, errors });
        }
    }
    candidates
}

/// The centroids saw every row, and no outcome, so only the statistics need to be held out.
fn tally_without_fold(
    fold: usize,
    rows: &[Row],
    placements: &[Placement],
    clusters: usize,
    pairs: usize,
) -> Vec<Tally> {
    let mut tallies = vec![Tally::new(pairs); clusters];
    for (row, placement) in rows.iter().zip(placements) {
        if row.fold(FOLDS) != fold {
            tallies[placement.cluster()].add_outcomes(row, true);
        }
    }
    tallies
}

/// The mean squared error over a row's outcomes, less most of the part that all its pairs share.
fn prediction_error(row: &Row, statistics: &Statistics, placement: &Placement) -> f64 {
    let mut misses = 0.0;
    let mut squared_misses = 0.0;
    let mut squared_length_misses = 0.0;
    for outcome in &row.outcomes {
        let cell = statistics.cell(placement, outcome.pair);
        let miss = outcome.correct - f64::from(cell.accuracy);
        misses += miss;
        squared_misses += miss * miss;
        let length_miss = ((1.0 + outcome.usage.output_tokens as f32) / (1.0 + cell.output)).ln();
        squared_length_misses += f64::from(length_miss * length_miss);
    }
    let count = row.outcomes.len() as f64;
    let mean_square = (squared_misses + LENGTH_WEIGHT * squared_length_misses) / count;
    let level_miss = misses / count;
    mean_square - (1.0 - LEVEL_WEIGHT) * level_miss.powi(2)
}
