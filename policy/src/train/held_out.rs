//! The profile as it would be if a group of clusters had never been seen.

use super::{precedents::ManyPrecedents, sampler::ProfileExcerpt};
use crate::{
    Estimate, Terms,
    small::{candidate::shortlist, cascade::TriedCascade},
};
use atlas_router_core::{Alpha, Offer};
use atlas_router_profiler::{
    Placement,
    log::Row,
    statistics::{GroupStats, Statistics, Tally},
};

/// Cascades are sought among this many pairs at each alpha. Their number grows with its cube.
const PAIRS_SEARCHED: usize = 16;
/// They are sought at these odds of alpha, as powers of the square root of two: from 0.001 to 32.
const ODDS_STEPS: std::ops::RangeInclusive<i32> = -20..=10;

pub(super) struct HeldOutGroup {
    /// Of the other clusters' queries.
    pub statistics: Statistics,
    /// For each cluster, where its queries would fall among the other groups' clusters.
    pub placements: Vec<Placement>,
    pub cascades: Vec<TriedCascade>,
}

impl HeldOutGroup {
    /// `tallies` are each cluster's, and `other_rows` are those outside the group.
    pub fn new<'a>(
        profile: &ProfileExcerpt,
        group: &[usize],
        tallies: &[Tally],
        other_rows: impl Iterator<Item = &'a Row>,
    ) -> Self {
        let mut tallies = tallies.to_vec();
        for cluster in group {
            tallies[*cluster] = Tally::new(profile.offers.len());
        }
        let statistics = Statistics::new(&tallies, profile.shrinkage);
        let place = |similarities: &Vec<f32>| {
            let mut similarities = similarities.clone();
            for cluster in group {
                similarities[*cluster] = -1.0;
            }
            Placement::new(&similarities, profile.nearest.min(tallies.len() - group.len()))
        };
        Self {
            placements: profile.similarities.iter().map(place).collect(),
            cascades: pool_wide_cascades(profile, &statistics.overall, other_rows),
            statistics,
        }
    }
}

/// Each cascade that is the best on `rows` at some alpha. A pair alone needs no record, since `overall` has one.
pub(super) fn pool_wide_cascades<'a>(
    profile: &ProfileExcerpt,
    overall: &GroupStats,
    rows: impl Iterator<Item = &'a Row>,
) -> Vec<TriedCascade> {
    let precedents = ManyPrecedents::new(profile.offers.len(), rows);
    let mut cascades: Vec<TriedCascade> = Vec::new();
    for step in ODDS_STEPS {
        let odds = std::f64::consts::SQRT_2.powi(step);
        let alpha = Alpha::nearest(odds / (1.0 + odds));
        let terms = Terms::new(alpha, profile.scale, overall.length.into(), overall.context.into());
        let offered = (0..profile.offers.len()).filter(|pair| !profile.offers[*pair].withdrawn);
        let mut all = pool_wide_estimates(overall, profile.offers, offered, &terms);
        let utility = |estimate: &Estimate, multiple: f32| {
            alpha.utility(estimate.accuracy, f64::from(multiple) * estimate.cost / terms.cost_scale) as f32
        };
        let best = precedents.best_cascade(&shortlist(&mut all, PAIRS_SEARCHED, utility), &terms);
        let is_new = |best: &TriedCascade| cascades.iter().all(|known| known.cascade != best.cascade);
        cascades.extend(best.filter(|best| best.cascade.judge.is_some() && is_new(best)));
    }
    cascades
}

pub(super) fn pool_wide_estimates(
    overall: &GroupStats,
    offers: &[Offer],
    pairs: impl Iterator<Item = usize>,
    terms: &Terms,
) -> Vec<Estimate> {
    let estimate = |pair: usize| {
        let stats = &overall.cells[pair];
        terms.estimate(pair, stats, terms.cost(stats, &offers[pair].prices))
    };
    pairs.map(estimate).collect()
}
