//! Choosing the kinds of instructions, the number of clusters, the blend and the shrinkage by cross-validation.

use super::{embedded::EmbeddedRows, kmeans, options::FitOptions};
use crate::{
    Clusters, Error, Placement, Result,
    kinds::Kinds,
    log::Row,
    statistics::{Statistics, Tally},
    vector::dot_rows,
};
use rayon::prelude::*;

/// Each query is predicted from the other four fifths.
pub(super) const FOLDS: usize = 5;
/// The numbers of clusters to try, simplest first.
const CLUSTER_COUNTS: [usize; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
/// Thinner clusters seldom have enough to estimate from. They, and more than the counts above, are **fine** clusters.
const FEWEST_QUERIES_A_CLUSTER: usize = 4;
/// The most fine clusters. Each query is compared with all of them.
const MOST_CLUSTERS: usize = 512;
/// A gain of fewer standard errors may be chance.
const LEAST_STANDARD_ERRORS: f64 = 2.0;
/// A gain of a smaller share of the error is not worth a slower decision.
const LEAST_RELATIVE_GAIN: f64 = 0.03;
/// The numbers of nearest clusters to try blending, simplest first.
const NEAREST: [usize; 4] = [1, 2, 4, 8];
/// The pseudo-counts to try for drawing a cluster toward the overall mean.
const SHRINKAGES: [f64; 6] = [1.0, 3.0, 10.0, 20.0, 50.0, 100.0];
/// A similarity below any real one.
const ABSENT: f32 = -2.0;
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
    /// The clusters are fine ones, which have shown beyond chance that they can be trusted.
    pub is_fine: bool,
    /// For each row.
    pub errors: Vec<f64>,
    /// The nearest cluster of each row.
    pub homes: Vec<usize>,
}

impl Clustering {
    pub fn mean_error(&self) -> f64 {
        mean(&self.errors)
    }

    /// A paired test, since both were scored on the same rows.
    fn is_better_beyond_chance(&self, baseline: &Self) -> bool {
        let gain = baseline.mean_error() - self.mean_error();
        let mut squared_deviations = 0.0;
        for (baseline_error, own_error) in baseline.errors.iter().zip(&self.errors) {
            squared_deviations += (baseline_error - own_error - gain).powi(2);
        }
        gain > TIE + LEAST_STANDARD_ERRORS * squared_deviations.sqrt() / baseline.errors.len() as f64
    }

    pub fn is_clearly_better(&self, baseline: &Self) -> bool {
        let is_worth_it = self.mean_error() < (1.0 - LEAST_RELATIVE_GAIN) * baseline.mean_error();
        is_worth_it && self.is_better_beyond_chance(baseline)
    }
}

/// The settings with the least error. Of equals, the simplest.
pub(super) fn best_clustering(embedded: &EmbeddedRows, pairs: usize, options: &FitOptions) -> Result<Clustering> {
    let mut search =
        Search { embedded, pairs, options, kinds: Kinds::default(), row_kinds: vec![0; embedded.rows.len()] };
    let mut best = search.best()?;
    let instructions: Vec<_> = embedded.rows.iter().map(|row| &row.view.instructions).collect();
    let mut tried = Vec::new();
    for kinds in Kinds::candidates(&instructions) {
        let row_kinds = kinds.for_fitting(&instructions);
        let divides_log = row_kinds.iter().any(|kind| *kind != row_kinds[0]);
        let has_room = options.clusters.is_none_or(|count| row_kinds.iter().all(|kind| *kind < count));
        if divides_log && has_room && !tried.contains(&row_kinds) {
            tried.push(row_kinds.clone());
            search = Search { kinds, row_kinds, ..search };
            let candidate = search.best()?;
            if candidate.is_better_beyond_chance(&best) {
                best = candidate;
            }
        }
    }
    Ok(best)
}

/// Among the clusterings that keep these kinds apart.
struct Search<'a> {
    embedded: &'a EmbeddedRows<'a>,
    pairs: usize,
    options: &'a FitOptions<'a>,
    kinds: Kinds,
    row_kinds: Vec<usize>,
}

impl Search<'_> {
    fn best(&self) -> Result<Clustering> {
        let queries = self.embedded.rows.len();
        let counts = cluster_counts_to_try(queries, self.options);
        let stage = self.options.progress.stage("cross-validating", counts.len());
        let mut best = self.best_with(counts[0])?;
        let mut best_count = counts[0];
        for &count in &counts[1..] {
            stage.advance(1);
            let candidate = self.best_with(count)?;
            if improves(&candidate.errors, &best.errors) {
                (best, best_count) = (candidate, count);
            }
        }

        let may_go_on = self.options.clusters.is_none() && best_count > 1 && counts.last() == Some(&best_count);
        if may_go_on && let Some(fine) = self.best_fine(best_count, &best)? {
            return Ok(fine);
        }
        Ok(best)
    }

    /// Goes on doubling the count of `coarse` for as long as that helps. `None` unless the result is clearly better.
    fn best_fine(&self, mut count: usize, coarse: &Clustering) -> Result<Option<Clustering>> {
        let mut best = None;
        while 2 * count <= MOST_CLUSTERS.min(self.embedded.rows.len()) {
            count *= 2;
            let candidate = self.best_with(count)?;
            if !improves(&candidate.errors, &best.as_ref().unwrap_or(coarse).errors) {
                break;
            }
            best = Some(Clustering { is_fine: true, ..candidate });
        }
        Ok(best.filter(|fine| fine.is_clearly_better(coarse)))
    }

    /// Tries every shrinkage with every blend, on one set of centroids.
    fn best_with(&self, count: usize) -> Result<Clustering> {
        let Self { embedded, pairs, options, .. } = *self;
        let rows = embedded.rows;
        let points: Vec<_> = embedded.points().zip(self.row_kinds.iter().copied()).collect();
        let (centroids, cluster_kinds) = kmeans::centroids_by_kind(&points, count, options.seed)?;
        let count = cluster_kinds.len();
        let clusters = Clusters {
            centre: embedded.centre.clone(),
            centroids,
            nearest: 1,
            image_mark: embedded.image_mark,
            kinds: self.kinds.clone(),
            coarse: Default::default(),
            cluster_kinds: if self.kinds.count() > 0 { cluster_kinds } else { Vec::new() },
        };
        let similarities_of = |(point, kind): &(&[f32], usize)| {
            let mut similarities = dot_rows(&clusters.centroids, point);
            clusters.favour_kind(&mut similarities, *kind);
            similarities
        };
        let mut similarities: Vec<Vec<f32>> = points.par_iter().map(similarities_of).collect();
        let homes: Vec<usize> = similarities.iter().map(|to_each| Placement::new(to_each, 1).cluster()).collect();
        let tallies_by_fold: Vec<Vec<Tally>> =
            (0..FOLDS).into_par_iter().map(|fold| tally_without_fold(fold, rows, &homes, count, pairs)).collect();
        // A cluster that has only held-out rows would not have been there.
        for (row, to_each) in rows.iter().zip(&mut similarities) {
            let tallies = &tallies_by_fold[row.fold(FOLDS)];
            for (similarity, _) in to_each.iter_mut().zip(tallies).filter(|(_, tally)| tally.is_empty()) {
                *similarity = ABSENT;
            }
        }
        let blends = blends_to_try(count, options);
        let place = |nearest: &usize| similarities.par_iter().map(|each| Placement::new(each, *nearest)).collect();
        let placements_by_blend: Vec<Vec<Placement>> = blends.iter().map(place).collect();

        let mut candidates = Vec::new();
        for shrinkage in shrinkages_to_try(options) {
            let statistics_by_fold: Vec<Statistics> =
                tallies_by_fold.par_iter().map(|tallies| Statistics::new(tallies, shrinkage)).collect();
            for (&nearest, placements) in blends.iter().zip(&placements_by_blend) {
                let errors: Vec<f64> = rows
                    .par_iter()
                    .zip(placements)
                    .map(|(row, placement)| prediction_error(row, &statistics_by_fold[row.fold(FOLDS)], placement))
                    .collect();
                candidates.push((shrinkage, nearest, errors));
            }
        }
        let (shrinkage, nearest, errors) = candidates
            .into_iter()
            .reduce(|best, next| if improves(&next.2, &best.2) { next } else { best })
            .ok_or_else(|| Error::Refused("there are no settings to try".into()))?;
        Ok(Clustering { clusters: Clusters { nearest, ..clusters }, shrinkage, is_fine: false, errors, homes })
    }
}

fn improves(errors: &[f64], best_errors: &[f64]) -> bool {
    mean(errors) + TIE < mean(best_errors)
}

fn mean(errors: &[f64]) -> f64 {
    errors.iter().sum::<f64>() / errors.len() as f64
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

/// The centroids saw every row, and no outcome, so only the statistics need to be held out.
fn tally_without_fold(fold: usize, rows: &[Row], homes: &[usize], clusters: usize, pairs: usize) -> Vec<Tally> {
    let mut tallies = vec![Tally::new(pairs); clusters];
    for (row, home) in rows.iter().zip(homes) {
        if row.fold(FOLDS) != fold {
            tallies[*home].add_outcomes(row, true);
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
