//! Choosing the number of clusters, the blend and the shrinkage by cross-validation.

use super::{Options, kmeans};
use crate::{
    Clusters, Placement, Result,
    clusters::direction,
    encoder::{Embedding, Encoder},
    log::Row,
    statistics::{Statistics, Tally},
    vector::dot_rows,
};
use atlas_router_core::progress::Progress;
use rayon::prelude::*;

pub(super) const FOLDS: usize = 5;
const CLUSTER_COUNTS: [usize; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
const FEWEST_QUERIES_A_CLUSTER: usize = 4;
const NEAREST: [usize; 4] = [1, 2, 4, 8];
const SHRINKAGES: [f64; 6] = [1.0, 3.0, 10.0, 20.0, 50.0, 100.0];
/// Routing needs the differences between pairs. Their common level is all that a row with one outcome can show.
const LEVEL_WEIGHT: f64 = 0.1;
/// Also weighed, since clusters that mix long and short replies misprice both.
const LENGTH_WEIGHT: f64 = 0.01;

/// Rows with their embeddings, as unit vectors from the centre.
pub(super) struct Embedded<'a> {
    pub rows: &'a [Row],
    pub embeddings: Vec<Embedding>,
    centre: Vec<f32>,
}

/// Settings, and how well they predict held-out outcomes.
pub(super) struct Clustering {
    pub clusters: Clusters,
    pub shrinkage: f64,
    /// For each row.
    pub errors: Vec<f64>,
}

impl Clustering {
    pub fn error(&self) -> f64 {
        self.errors.iter().sum::<f64>() / self.errors.len() as f64
    }
}

impl<'a> Embedded<'a> {
    pub fn new(rows: &'a [Row], encoder: &Encoder, progress: &dyn Progress) -> Result<Self> {
        let stage = progress.stage("embedding", rows.len());
        let embed = |row: &Row| encoder.embed(&row.text).inspect(|_| stage.advance(1));
        let mut embeddings: Vec<Embedding> = rows.par_iter().map(embed).collect::<Result<_>>()?;
        let mut sum = vec![0.0; embeddings.first().map_or(0, |embedding| embedding.vector.len())];
        for embedding in &embeddings {
            sum.iter_mut().zip(&embedding.vector).for_each(|(sum, value)| *sum += f64::from(*value));
        }
        let centre: Vec<f32> = sum.iter().map(|sum| (sum / rows.len() as f64) as f32).collect();
        for embedding in &mut embeddings {
            embedding.vector = direction(std::mem::take(&mut embedding.vector), &centre);
        }
        Ok(Self { rows, embeddings, centre })
    }

    pub fn place(&self, centroids: &[f32], nearest: usize) -> Vec<Placement> {
        self.embeddings
            .par_iter()
            .map(|embedding| Placement::new(&dot_rows(centroids, &embedding.vector), nearest))
            .collect()
    }

    /// The settings with the least error. Of equals, the simplest.
    pub fn best(&self, pairs: usize, options: &Options) -> Result<Clustering> {
        let affordable = CLUSTER_COUNTS
            .into_iter()
            .filter(|count| *count == 1 || count * FEWEST_QUERIES_A_CLUSTER <= self.rows.len());
        let counts: Vec<usize> = options.clusters.map_or_else(|| affordable.collect(), |count| vec![count]);
        let stage = options.progress.stage("cross-validating", counts.len());
        let mut best: Option<Clustering> = None;
        for count in counts {
            stage.advance(1);
            let points = self.embeddings.iter().map(|embedding| embedding.vector.as_slice());
            let centroids = kmeans::centroids(points, count, options.seed)?;
            let count = centroids.len() / self.centre.len();
            let mut blends = options.nearest.map_or(NEAREST.into(), |nearest| vec![nearest]);
            blends.iter_mut().for_each(|nearest| *nearest = count.min(*nearest));
            blends.dedup();
            let placed: Vec<_> = blends.iter().map(|nearest| self.place(&centroids, *nearest)).collect();
            let tallies = self.tally_without_each_fold(&placed[0], count, pairs);
            for shrinkage in options.shrinkage.map_or(SHRINKAGES.into(), |shrinkage| vec![shrinkage]) {
                let folds: Vec<_> = tallies.par_iter().map(|tallies| Statistics::new(tallies, shrinkage)).collect();
                for (nearest, placements) in blends.iter().copied().zip(&placed) {
                    let rows = self.rows.par_iter().zip(placements);
                    let errors = rows.map(|(row, placement)| error(row, &folds[row.fold(FOLDS)], placement)).collect();
                    let clusters = Clusters { centre: self.centre.clone(), centroids: centroids.clone(), nearest };
                    let trial = Clustering { clusters, shrinkage, errors };
                    best = best.filter(|best| best.error() <= trial.error() + 1e-9).or(Some(trial));
                }
            }
        }
        best.ok_or_else(|| crate::Error::Refused("there are no settings to try".into()))
    }

    /// The centroids saw every row, and no outcome, so only the statistics need to be held out.
    fn tally_without_each_fold(&self, placements: &[Placement], count: usize, pairs: usize) -> Vec<Vec<Tally>> {
        let without = |fold| {
            let mut tallies = vec![Tally::new(pairs); count];
            for (row, placement) in self.rows.iter().zip(placements).filter(|(row, _)| row.fold(FOLDS) != fold) {
                tallies[placement.cluster()].add_outcomes(row, true);
            }
            tallies
        };
        (0..FOLDS).into_par_iter().map(without).collect()
    }
}

fn error(row: &Row, statistics: &Statistics, placement: &Placement) -> f64 {
    let (mut sum, mut squares, mut lengths) = (0.0, 0.0, 0.0);
    for outcome in &row.outcomes {
        let cell = statistics.cell(placement, outcome.pair);
        let miss = outcome.correct - f64::from(cell.accuracy);
        let length = ((1.0 + outcome.usage.output_tokens as f32) / (1.0 + cell.output)).ln();
        (sum, squares, lengths) = (sum + miss, squares + miss * miss, lengths + f64::from(length * length));
    }
    let count = row.outcomes.len() as f64;
    (squares + LENGTH_WEIGHT * lengths) / count - (1.0 - LEVEL_WEIGHT) * (sum / count).powi(2)
}
