//! Places the clusters on a plane, by the two principal components of their centroids.

use atlas_router_profiler::{
    Profile,
    vector::{dot, normalise},
};

/// A picture needs only a rough direction, so there is no test of convergence.
const POWER_ITERATIONS: usize = 50;

/// The x and y of each cluster.
pub(super) fn positions(profile: &Profile) -> Vec<(f64, f64)> {
    let mut rows: Vec<Vec<f32>> = profile.clusters.centroids().map(<[f32]>::to_vec).collect();
    subtract_mean(&mut rows);
    let across = take_component(&mut rows);
    let up = take_component(&mut rows);
    across.into_iter().zip(up).collect()
}

fn subtract_mean(rows: &mut [Vec<f32>]) {
    let share = 1.0 / rows.len() as f32;
    let mut mean = vec![0.0; rows[0].len()];
    for row in rows.iter() {
        add_scaled(&mut mean, row, share);
    }
    for row in rows {
        add_scaled(row, &mean, -1.0);
    }
}

/// Each row's extent along the direction of most variance, which is then removed from the rows.
fn take_component(rows: &mut [Vec<f32>]) -> Vec<f64> {
    let direction = principal_direction(rows);
    let mut extents = Vec::new();
    for row in rows {
        let extent = dot(row, &direction);
        add_scaled(row, &direction, -extent);
        extents.push(f64::from(extent));
    }
    extents
}

fn principal_direction(rows: &[Vec<f32>]) -> Vec<f32> {
    let mut direction = rows[0].clone();
    for _ in 0..POWER_ITERATIONS {
        let mut next = vec![0.0; direction.len()];
        for row in rows {
            add_scaled(&mut next, row, dot(row, &direction));
        }
        normalise(&mut next);
        direction = next;
    }
    direction
}

fn add_scaled(to: &mut [f32], other: &[f32], scale: f32) {
    for (value, other) in to.iter_mut().zip(other) {
        *value += scale * other;
    }
}
