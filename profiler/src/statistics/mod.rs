//! What each pair does in each cluster and overall.

mod chance;
mod checks;
mod estimates;
mod mean;
mod tally;

pub use checks::{CheckTable, Likelihood};
pub use estimates::{GroupStats, PairStats};
pub use tally::Tally;

use crate::Placement;
use atlas_router_core::is_default;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub overall: GroupStats,
    pub clusters: Vec<GroupStats>,
    pub shrinkage: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: CheckTable,
}

impl Statistics {
    /// From each cluster's tally.
    pub fn new(tallies: &[Tally], shrinkage: f64) -> Self {
        let pairs = tallies.first().map_or(0, Tally::pair_count);
        let sum = Tally::sum(pairs, tallies);
        let overall = sum.overall();
        let clusters = tallies.iter().map(|tally| tally.toward(&overall, shrinkage)).collect();
        Self { overall, clusters, shrinkage, checks: sum.checks }
    }

    /// The tables of a query's clusters, with their weights.
    pub fn near(&self, placement: &Placement) -> impl Iterator<Item = (&GroupStats, f32)> {
        placement.weights.iter().map(|(cluster, weight)| (&self.clusters[*cluster], *weight))
    }

    /// What to expect of one pair on a query, blended over its clusters.
    pub fn cell(&self, placement: &Placement, pair: usize) -> PairStats {
        PairStats::blend(self.near(placement).map(|(table, weight)| (&table.cells[pair], weight)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::{Graded, Row};
    use atlas_router_core::answer::Answer;

    fn tally(outcomes: &[(f64, Option<f64>)]) -> Tally {
        let mut tally = Tally::new(1);
        for &(correct, probability) in outcomes {
            let outcomes = vec![Graded {
                pair: 0,
                correct,
                usage: Default::default(),
                answer: Answer::Open,
                checks: Default::default(),
                latency_ms: None,
                probability,
            }];
            tally.add(&Row {
                view: Default::default(),
                hash: 0,
                needs: Default::default(),
                task: None,
                tenant: None,
                may_use: None,
                labeller: Default::default(),
                outcomes,
            });
        }
        tally
    }

    #[test]
    fn a_thin_cell_is_drawn_toward_the_pairs_mean_and_an_empty_one_takes_it() {
        let statistics = Statistics::new(&[tally(&[(0.0, None); 97]), tally(&[(1.0, None); 2]), tally(&[])], 18.0);
        let accuracies: Vec<f32> = statistics.clusters.iter().map(|table| table.cells[0].accuracy).collect();
        assert!((accuracies[1] - (2.0 + 18.0 * 0.025) / 20.0).abs() < 1e-6 && accuracies[2] == 0.025, "{accuracies:?}");
    }

    #[test]
    fn a_rarely_chosen_outcome_stands_for_the_queries_that_went_elsewhere() {
        let served = [[(1.0, Some(0.9)); 9].as_slice(), &[(0.0, Some(0.1))]].concat();
        let cell = tally(&served).toward(&tally(&[]).overall(), 0.0).cells[0];
        assert!((cell.accuracy - 0.5).abs() < 1e-6 && (cell.count - 3.6).abs() < 1e-5, "{cell:?}");
    }
}
