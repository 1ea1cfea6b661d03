//! A copy of the centroids in bytes, by which most are ruled out before any is compared exactly.

use crate::vector::{dot, dot_rows_of_bytes};

/// What a unit of a query's direction becomes. Its rounding is slight beside the centroids', and sums fit 32 bits.
const DIRECTION_SCALE: f32 = 16_384.0;
/// A rough similarity is off by this many steps of a byte, times the direction's length of 1, in one standard deviation.
const ROUNDING_DEVIATION: f32 = 0.29;
/// Between two rough similarities, an error of this many deviations does not happen.
const DEVIATIONS: f32 = 12.0;
/// Stands for the similarity of a centroid that is ruled out.
const FAR: f32 = -1.0;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CoarseCentroids(Vec<i8>);

impl CoarseCentroids {
    pub fn of(centroids: &[f32]) -> Self {
        let largest = centroids.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
        let step = largest / f32::from(i8::MAX);
        Self(centroids.iter().map(|value| (value / step).round() as i8).collect())
    }

    /// To each of `centroids`. That is exact for the `nearest` ones, and for any that might have been.
    pub fn similarities(&self, centroids: &[f32], direction: &[f32], nearest: usize) -> Vec<f32> {
        let scaled: Vec<i16> = direction.iter().map(|value| (value * DIRECTION_SCALE) as i16).collect();
        let rough = dot_rows_of_bytes(&self.0, &scaled);
        let mut ordered = rough.clone();
        let (_, last_of_nearest, _) = ordered.select_nth_unstable(rough.len().saturating_sub(nearest));
        let least = last_of_nearest.saturating_sub((DEVIATIONS * ROUNDING_DEVIATION * DIRECTION_SCALE) as i32);
        let each = centroids.chunks_exact(direction.len()).zip(rough);
        each.map(|(centroid, rough)| if rough >= least { dot(centroid, direction) } else { FAR }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Placement,
        vector::{dot_rows, normalise},
    };
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256Plus;

    #[test]
    fn a_query_is_placed_exactly_as_by_all_the_centroids() {
        let mut rng = Xoshiro256Plus::seed_from_u64(0);
        let mut unit = || {
            let mut vector: Vec<f32> = (0..384).map(|_| rng.gen_range(-1.0..1.0)).collect();
            normalise(&mut vector);
            vector
        };
        let centroids: Vec<f32> = (0..128).flat_map(|_| unit()).collect();
        let coarse = CoarseCentroids::of(&centroids);
        for nearest in (1..=8).cycle().take(200) {
            let direction = unit();
            let quick = coarse.similarities(&centroids, &direction, nearest);
            assert_eq!(Placement::new(&quick, nearest), Placement::new(&dot_rows(&centroids, &direction), nearest));
            assert!(quick.iter().filter(|similarity| **similarity != FAR).count() < 32);
        }
    }
}
