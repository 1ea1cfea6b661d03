//! Keeps the clusters of a small log from chasing noise.

use super::{PairStats, Statistics};

/// In a smaller log, cross-validation is itself too noisy to tell how far the clusters can be trusted.
const SMALL_LOG_QUERIES: usize = 1000;
/// A lead of fewer standard errors may be chance.
const LEAST_STANDARD_ERRORS: f32 = 2.0;
/// A pair whose lead is taken away still did well there, so it falls behind by only this share of its overall gap.
const SHARE_OF_GAP: f32 = 0.1;

impl Statistics {
    /// In a small log, a pair stays ahead of the overall best in a cluster only if its lead there is beyond chance.
    pub(crate) fn drop_chance_leads(&mut self) {
        let overall = &self.overall.cells;
        let best = (0..overall.len()).max_by(|a, b| overall[*a].accuracy.total_cmp(&overall[*b].accuracy));
        let Some(best) = best.filter(|_| self.overall.queries < SMALL_LOG_QUERIES) else { return };
        for cluster in &mut self.clusters {
            let accuracy_of_best = cluster.cells[best].accuracy;
            for (cell, own) in cluster.cells.iter_mut().zip(overall) {
                let spread = (cell.count * variance_of_difference(own, &overall[best])).sqrt();
                let standard_error = spread / (cell.count + self.shrinkage as f32);
                let lead = cell.accuracy - accuracy_of_best;
                if lead > 0.0 && lead < LEAST_STANDARD_ERRORS * standard_error {
                    let gap = overall[best].accuracy - own.accuracy;
                    cell.accuracy = (accuracy_of_best - SHARE_OF_GAP * gap).max(0.0);
                }
            }
        }
    }
}

/// Between two pairs' grades on one query.
fn variance_of_difference(a: &PairStats, b: &PairStats) -> f32 {
    let [of_a, of_b] = [a, b].map(|pair| pair.accuracy * (1.0 - pair.accuracy));
    of_a + of_b - 2.0 * (a.correlation * b.correlation * of_a * of_b).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::GroupStats;

    fn group(queries: usize, accuracies: [f32; 2]) -> GroupStats {
        let cell = |accuracy| PairStats { count: queries as f32, accuracy, correlation: 0.3, ..PairStats::default() };
        GroupStats { queries, cells: accuracies.map(cell).to_vec(), ..GroupStats::default() }
    }

    #[test]
    fn a_slight_lead_goes_in_a_small_log_and_a_clear_one_stays() {
        for (queries, expected) in [(300, [0.79, 0.9]), (3000, [0.85, 0.9])] {
            let clusters = vec![group(30, [0.8, 0.85]), group(30, [0.5, 0.9])];
            let overall = group(queries, [0.8, 0.7]);
            let mut statistics = Statistics { overall, clusters, shrinkage: 10.0, checks: Default::default() };
            statistics.drop_chance_leads();
            for (cluster, expected) in statistics.clusters.iter().zip(expected) {
                assert!((cluster.cells[1].accuracy - expected).abs() < 1e-6, "{queries}: {cluster:?}");
            }
        }
    }
}
