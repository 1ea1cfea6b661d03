//! Places the clusters on a plane, by the two principal components of their centroids.

use atlas_router_profiler::{
    Profile,
    vector::{dot, normalise},
};

const POWER_ITERATIONS: usize = 50;

pub(super) fn positions(profile: &Profile) -> Vec<(f64, f64)> {
    let mut rows: Vec<Vec<f32>> = profile.clusters.centroids().map(<[f32]>::to_vec).collect();
    let mean = combine(&rows, |_| 1.0 / rows.len() as f32);
    rows.iter_mut().for_each(|row| add(row, &mean, -1.0));
    let (across, up) = (take_component(&mut rows), take_component(&mut rows));
    across.into_iter().zip(up).collect()
}

/// Each row's extent along the direction of most variance, which is then removed from the rows.
fn take_component(rows: &mut [Vec<f32>]) -> Vec<f64> {
    let mut direction = rows[0].clone();
    for _ in 0..POWER_ITERATIONS {
        direction = combine(rows, |row| dot(row, &direction));
        normalise(&mut direction);
    }
    let take = |row: &mut Vec<f32>| {
        let extent = dot(row, &direction);
        add(row, &direction, -extent);
        extent.into()
    };
    rows.iter_mut().map(take).collect()
}

fn combine(rows: &[Vec<f32>], weight: impl Fn(&[f32]) -> f32) -> Vec<f32> {
    let mut sum = vec![0.0; rows[0].len()];
    rows.iter().for_each(|row| add(&mut sum, row, weight(row)));
    sum
}

fn add(to: &mut [f32], other: &[f32], weight: f32) {
    to.iter_mut().zip(other).for_each(|(value, other)| *value += weight * other);
}
