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

/// More points than this barely move the centroids.
const POINTS_A_CLUSTER: usize = 64;
const FEWEST_POINTS: usize = 4096;
const ITERATIONS: u64 = 15;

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
    let mut seen = HashSet::default();
    let distinct = points.filter(|point| seen.insert(point.iter().map(|value| value.to_bits()).collect::<Vec<_>>()));
    let points: Vec<&[f32]> = distinct.take(FEWEST_POINTS.max(count * POINTS_A_CLUSTER)).collect();
    let failed = |cause: String| Error::Refused(format!("the queries cannot be clustered: {cause}"));
    let width = points.first().map_or(0, |point| point.len());
    let matrix =
        Array2::from_shape_vec((points.len(), width), points.concat()).map_err(|error| failed(error.to_string()))?;
    let mut rng = Xoshiro256Plus::seed_from_u64(seed);
    let starts = matrix.select(Axis(0), &spread_out(&points, count, &mut rng));
    let model = KMeans::params_with(starts.nrows(), rng, Euclidean)
        .init_method(KMeansInit::Precomputed(starts))
        .n_runs(1)
        .max_n_iterations(ITERATIONS)
        .fit(&DatasetBase::from(matrix))
        .map_err(|error| failed(error.to_string()))?;
    let mut centroids: Vec<f32> = model.centroids().iter().copied().collect();
    centroids.chunks_exact_mut(width).for_each(normalise);
    let used: HashSet<usize> =
        points.iter().map(|point| Placement::new(&dot_rows(&centroids, point), 1).cluster()).collect();
    Ok(centroids
        .chunks_exact(width)
        .enumerate()
        .filter(|(at, _)| used.contains(at))
        .flat_map(|(_, kept)| kept)
        .copied()
        .collect())
}

/// The k-means++ choice of up to `count` points. linfa's own takes time quadratic in `count`.
fn spread_out(points: &[&[f32]], count: usize, rng: &mut impl Rng) -> Vec<usize> {
    // No two unit vectors are further apart than this.
    let (mut distances, mut chosen) = (vec![4.0_f32; points.len()], Vec::new());
    while let Some(odds) = WeightedIndex::new(&distances).ok().filter(|_| chosen.len() < count) {
        let next = rng.sample(odds);
        for (distance, point) in distances.iter_mut().zip(points) {
            *distance = distance.min(squared_distance(point, points[next]));
        }
        chosen.push(next);
    }
    chosen
}
