//! k-means over unit vectors.

use crate::{
    Error, Placement, Result,
    vector::{dot_rows, normalise, squared_distance},
};
use foldhash::HashSet;
use linfa::{DatasetBase, traits::Fit};
use linfa_clustering::{KMeans, KMeansInit};
use linfa_nn::distance::Distance;
use ndarray::{Array2, ArrayView, Axis, Dimension};
use rand::{Rng, SeedableRng, distributions::WeightedIndex};
use rand_xoshiro::Xoshiro256Plus;
use std::{collections::BTreeMap, fmt::Display};

/// More points than this barely move the centroids.
const POINTS_A_CLUSTER: usize = 64;
/// However few the clusters, this many points are used if there are that many.
const FEWEST_POINTS: usize = 4096;
/// Bounds the time of one run, since cross-validation makes many.
const ITERATIONS: u64 = 15;
/// No two unit vectors are further apart than this.
const MAX_SQUARED_DISTANCE: f32 = 4.0;

/// Euclidean distance, by this crate's vector code, which is several times faster than linfa's own.
#[derive(Clone, Debug, PartialEq)]
struct Euclidean;

impl Distance<f32> for Euclidean {
    fn distance<D: Dimension>(&self, a: ArrayView<f32, D>, b: ArrayView<f32, D>) -> f32 {
        self.rdistance(a, b).sqrt()
    }

    fn rdistance<D: Dimension>(&self, a: ArrayView<f32, D>, b: ArrayView<f32, D>) -> f32 {
        match (a.as_slice(), b.as_slice()) {
            (Some(a), Some(b)) => squared_distance(a, b),
            _ => a.iter().zip(&b).map(|(a, b)| (a - b).powi(2)).sum(),
        }
    }

    fn rdist_to_dist(&self, squared: f32) -> f32 {
        squared.sqrt()
    }

    fn dist_to_rdist(&self, distance: f32) -> f32 {
        distance * distance
    }
}

/// Up to `count` unit centroids, end to end, each the nearest to some point. The points come in random order.
pub(super) fn centroids<'a>(points: impl Iterator<Item = &'a [f32]>, count: usize, seed: u64) -> Result<Vec<f32>> {
    let points = first_distinct(points, FEWEST_POINTS.max(count * POINTS_A_CLUSTER));
    let width = points.first().map_or(0, |point| point.len());
    let matrix = Array2::from_shape_vec((points.len(), width), points.concat()).map_err(cannot_cluster)?;

    let mut rng = Xoshiro256Plus::seed_from_u64(seed);
    let starts = matrix.select(Axis(0), &kmeans_plus_plus(&points, count, &mut rng));
    let model = KMeans::params_with(starts.nrows(), rng, Euclidean)
        .init_method(KMeansInit::Precomputed(starts))
        .n_runs(1)
        .max_n_iterations(ITERATIONS)
        .fit(&DatasetBase::from(matrix))
        .map_err(cannot_cluster)?;

    let mut centroids: Vec<f32> = model.centroids().iter().copied().collect();
    for centroid in centroids.chunks_exact_mut(width) {
        normalise(centroid);
    }
    Ok(without_empty_clusters(&centroids, width, &points))
}

/// As `centroids`, for each kind's points apart, and with the kind of each centroid. A kind gets one, and its share of
/// the rest of `count`.
pub(super) fn centroids_by_kind(points: &[(&[f32], usize)], count: usize, seed: u64) -> Result<(Vec<f32>, Vec<usize>)> {
    let mut by_kind: BTreeMap<usize, Vec<&[f32]>> = BTreeMap::new();
    for (point, kind) in points {
        by_kind.entry(*kind).or_default().push(point);
    }
    let mut spare = count.saturating_sub(by_kind.len());
    let mut points_left = points.len();
    let mut all = Vec::new();
    let mut kinds = Vec::new();
    for (kind, own) in by_kind {
        let share = spare * own.len() / points_left;
        spare -= share;
        points_left -= own.len();
        all.extend(centroids(own.iter().copied(), 1 + share, seed)?);
        kinds.resize(all.len() / own[0].len(), kind);
    }
    Ok((all, kinds))
}

fn cannot_cluster(cause: impl Display) -> Error {
    Error::Refused(format!("the queries cannot be clustered: {cause}"))
}

fn first_distinct<'a>(points: impl Iterator<Item = &'a [f32]>, most: usize) -> Vec<&'a [f32]> {
    let mut seen = HashSet::default();
    let mut distinct = Vec::new();
    for point in points {
        if distinct.len() == most {
            break;
        }
        let bits: Vec<u32> = point.iter().map(|value| value.to_bits()).collect();
        if seen.insert(bits) {
            distinct.push(point);
        }
    }
    distinct
}

/// The k-means++ choice of up to `count` points. linfa's own takes time quadratic in `count`.
fn kmeans_plus_plus(points: &[&[f32]], count: usize, rng: &mut impl Rng) -> Vec<usize> {
    // From each point to the nearest that was chosen.
    let mut distances = vec![MAX_SQUARED_DISTANCE; points.len()];
    let mut chosen = Vec::new();
    while chosen.len() < count {
        // There are no odds once every point has been chosen.
        let Ok(odds) = WeightedIndex::new(&distances) else { break };
        let next = rng.sample(odds);
        for (distance, point) in distances.iter_mut().zip(points) {
            *distance = distance.min(squared_distance(point, points[next]));
        }
        chosen.push(next);
    }
    chosen
}

fn without_empty_clusters(centroids: &[f32], width: usize, points: &[&[f32]]) -> Vec<f32> {
    let mut used = HashSet::default();
    for point in points {
        let placement = Placement::new(&dot_rows(centroids, point), 1);
        used.insert(placement.cluster());
    }
    let mut kept = Vec::new();
    for (cluster, centroid) in centroids.chunks_exact(width).enumerate() {
        if used.contains(&cluster) {
            kept.extend_from_slice(centroid);
        }
    }
    kept
}
