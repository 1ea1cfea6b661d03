//! Which pairs are so clearly beaten, at every alpha, that more of their outcomes would be money wasted.

use super::sample::CLUSTERS;
use atlas_router_core::Alpha;

/// With fewer outcomes, nothing about a pair is clear.
const FEWEST_OUTCOMES: usize = 80;
/// A pair is beaten if, even on a hopeful view, it would add less accuracy than this to the others. It did best of
/// 0.005 to 0.03 on training logs.
const NEGLIGIBLE_GAIN: f64 = 0.005;
/// A pair that an earlier run has dropped comes back only for this much, since its gaps must then be paid for.
const GAIN_TO_RETURN: f64 = 0.02;
/// A pair that has outcomes for less of the log than this was dropped.
const WHOLE_COVERAGE: f64 = 0.95;

#[derive(Clone, Copy)]
pub(super) struct Observed {
    pub correct: f64,
    /// Dollars.
    pub cost: f64,
}

/// The graded outcomes of the queries that are fitted on.
pub(super) struct Standings {
    /// For each cluster, each query's outcome by pair.
    by_cluster: [Vec<Vec<Option<Observed>>>; CLUSTERS],
    pairs: usize,
}

impl Standings {
    pub fn new(pairs: usize) -> Self {
        Self { by_cluster: Default::default(), pairs }
    }

    pub fn add(&mut self, cluster: usize, outcomes: Vec<Option<Observed>>) {
        if outcomes.iter().any(Option::is_some) {
            self.by_cluster[cluster].push(outcomes);
        }
    }

    /// The most expensive go first, and at least `fewest_left` pairs stay. `may_go` is given a pair and those that would stay.
    pub fn add_beaten(&self, beaten: &mut Vec<usize>, fewest_left: usize, may_go: impl Fn(usize, &[usize]) -> bool) {
        let mut most_expensive_first: Vec<usize> =
            (0..self.pairs).filter(|pair| self.count(*pair) >= FEWEST_OUTCOMES).collect();
        most_expensive_first.sort_by(|a, b| self.mean_cost(*b).total_cmp(&self.mean_cost(*a)));
        let scale = most_expensive_first.first().map_or(0.0, |pair| self.mean_cost(*pair)).max(f64::MIN_POSITIVE);
        // What a dollar is worth in accuracy. Alpha 1 gives accuracy no weight at all, and the one before it will do.
        let alphas = Alpha::sweep().into_iter().map(Alpha::get).filter(|alpha| *alpha < 1.0);
        let exchange_rates: Vec<f64> = alphas.map(|alpha| alpha / (1.0 - alpha) / scale).collect();

        most_expensive_first.retain(|pair| !beaten.contains(pair));
        let mut left = most_expensive_first.clone();
        // A free pair wastes no money.
        for pair in most_expensive_first.into_iter().filter(|pair| self.mean_cost(*pair) > 0.0) {
            let rivals: Vec<usize> = left.iter().copied().filter(|rival| *rival != pair).collect();
            let bar = if self.has_gaps(pair) { GAIN_TO_RETURN } else { NEGLIGIBLE_GAIN };
            if rivals.len() >= fewest_left
                && may_go(pair, &rivals)
                && exchange_rates.iter().all(|rate| self.hopeful_gain(pair, &rivals, *rate) < bar)
            {
                beaten.push(pair);
                left = rivals;
            }
        }
    }

    pub fn has_gaps(&self, pair: usize) -> bool {
        (self.count(pair) as f64) < WHOLE_COVERAGE * self.by_cluster.iter().flatten().count() as f64
    }

    /// Over its strongest rival in each cluster, since a pair that is poor overall may be the best on one kind of query.
    fn hopeful_gain(&self, pair: usize, rivals: &[usize], exchange_rate: f64) -> f64 {
        let worth = |outcome: Observed| outcome.correct - exchange_rate * outcome.cost;
        let mut total = 0.0;
        for queries in &self.by_cluster {
            let lead_over = |rival: &usize| {
                let leads =
                    queries.iter().filter_map(|outcomes| Some(worth(outcomes[pair]?) - worth(outcomes[*rival]?)));
                hopeful_mean(leads)
            };
            // No accuracy is more than 1 above another.
            total += queries.len() as f64 * rivals.iter().map(lead_over).fold(1.0, f64::min).max(0.0);
        }
        total / self.by_cluster.iter().flatten().count() as f64
    }

    fn outcomes(&self, pair: usize) -> impl Iterator<Item = Observed> {
        self.by_cluster.iter().flatten().filter_map(move |outcomes| outcomes[pair])
    }

    fn count(&self, pair: usize) -> usize {
        self.outcomes(pair).count()
    }

    fn mean_cost(&self, pair: usize) -> f64 {
        self.outcomes(pair).map(|outcome| outcome.cost).sum::<f64>() / self.count(pair) as f64
    }
}

/// One standard error above the mean, allowing for one surprise that the values happen to lack.
fn hopeful_mean(values: impl Iterator<Item = f64>) -> f64 {
    let mut count = 0.0;
    let mut sum = 0.0;
    let mut squares = 0.0;
    for value in values {
        count += 1.0;
        sum += value;
        squares += value * value;
    }
    if count == 0.0 {
        return f64::INFINITY;
    }
    let squared_deviations = (squares - sum * sum / count).max(0.0);
    (sum + (squared_deviations + 1.0).sqrt()) / count
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pair is its cost, and in how many of ten queries it is right in each of two clusters.
    fn beaten(queries: usize, pairs: &[(f64, [usize; 2])], fewest_left: usize) -> Vec<usize> {
        let mut standings = Standings::new(pairs.len());
        for query in 0..queries {
            let cluster = query % 2;
            let observed = |(cost, right): &(f64, [usize; 2])| {
                Some(Observed { correct: f64::from(query / 2 % 10 < right[cluster]), cost: *cost })
            };
            standings.add(cluster, pairs.iter().map(observed).collect());
        }
        let mut beaten = Vec::new();
        standings.add_beaten(&mut beaten, fewest_left, |_, _| true);
        beaten
    }

    #[test]
    fn a_pair_goes_only_when_it_is_clearly_of_no_use_anywhere() {
        let cheap = (1.0, [6, 6]);
        let good = (10.0, [8, 8]);
        let expensive_and_poor = (20.0, [5, 5]);
        let specialist = (20.0, [10, 1]);
        assert_eq!(beaten(200, &[cheap, good, expensive_and_poor, specialist], 2), [2]);
        assert!(beaten(40, &[cheap, good, expensive_and_poor], 2).is_empty());
        assert!(beaten(200, &[cheap, good, expensive_and_poor], 3).is_empty());
    }
}
