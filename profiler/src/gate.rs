//! Whether a query is like those that were profiled.
//!
//! Two signals are added: how far it is from its centroid, and how rare its pairs of adjacent tokens are. Distance alone
//! misses a new task on a known subject, which its wording gives away.

use serde::{Deserialize, Serialize};

/// A mean of more tokens lies closer to any centroid, and this offsets it.
const LENGTH_WEIGHT: f32 = 0.25;
const QUANTILES: usize = 1000;
const MAX_SLOTS: usize = 1 << 21;
/// With fewer queries, no threshold can be calibrated and the gate lets everything through.
pub(crate) const FEWEST_QUERIES: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// How many queries have each bigram, by its hash.
    bigrams: Vec<u8>,
    /// One over each signal's standard deviation.
    weights: [f32; 2],
    /// The scores of held-out queries, in order.
    scores: Vec<f32>,
    pub false_alarms: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Novelty {
    /// The share of held-out queries that were more familiar.
    pub quantile: f64,
    pub novel: bool,
}

impl Gate {
    /// From distinct queries: the tokens of each, and its similarity to centroids that were fitted without it.
    pub(crate) fn fit(queries: &[(&[u32], f32)], false_alarms: f64) -> Self {
        let bigrams: usize = queries.iter().map(|(tokens, _)| tokens.len()).sum();
        let bigrams = vec![0; (4 * bigrams).next_power_of_two().min(MAX_SLOTS)];
        let mut gate = Self { bigrams, weights: [0.0; 2], scores: Vec::new(), false_alarms };
        if queries.len() < FEWEST_QUERIES {
            return gate;
        }
        for (tokens, _) in queries {
            let mut slots: Vec<usize> = gate.slots(tokens).collect();
            slots.sort_unstable();
            slots.dedup();
            slots.into_iter().for_each(|slot| gate.bigrams[slot] = gate.bigrams[slot].saturating_add(1));
        }
        let signals: Vec<_> = queries.iter().map(|(tokens, similarity)| gate.signals(tokens, *similarity, 1)).collect();
        gate.weights = [0, 1].map(|signal| {
            let mean = |of: &dyn Fn(f32) -> f32| {
                signals.iter().map(|both| of(both[signal])).sum::<f32>() / signals.len() as f32
            };
            let centre = mean(&|value| value);
            mean(&|value| (value - centre).powi(2)).sqrt().max(0.01).recip()
        });
        let mut scores: Vec<f32> = signals.into_iter().map(|signals| gate.score(signals)).collect();
        scores.sort_by(f32::total_cmp);
        let kept = scores.len().min(QUANTILES);
        gate.scores = (1..=kept).map(|rank| scores[rank * scores.len() / kept - 1]).collect();
        gate
    }

    pub fn novelty(&self, tokens: &[u32], similarity: f32) -> Novelty {
        let score = self.score(self.signals(tokens, similarity, 0));
        let quantile = self.scores.partition_point(|other| *other < score) as f64 / self.scores.len().max(1) as f64;
        Novelty { quantile, novel: quantile > 1.0 - self.false_alarms }
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.bigrams.len().is_power_of_two()
    }

    fn slots(&self, tokens: &[u32]) -> impl Iterator<Item = usize> {
        let mask = self.bigrams.len() - 1;
        let hash =
            |two: &[u32]| (u64::from(two[0]) << 32 | u64::from(two[1])).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        tokens.windows(2).map(move |two| hash(two) as usize & mask)
    }

    /// `own` is 1 for a query that the table has counted.
    fn signals(&self, tokens: &[u32], similarity: f32, own: u8) -> [f32; 2] {
        let distance = (1.0 - similarity).max(0.01).ln() + LENGTH_WEIGHT * (tokens.len().max(1) as f32).ln();
        let rarity: f32 = self.slots(tokens).map(|slot| 1.0 / (1.0 + f32::from(self.bigrams[slot] - own))).sum();
        [distance, if tokens.len() > 1 { rarity / (tokens.len() - 1) as f32 } else { 1.0 }]
    }

    fn score(&self, signals: [f32; 2]) -> f32 {
        signals[0] * self.weights[0] + signals[1] * self.weights[1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256Plus;

    #[test]
    fn new_wording_is_caught_at_the_stated_rate_of_false_alarms() {
        let mut rng = Xoshiro256Plus::seed_from_u64(0);
        let mut draw = |words: std::ops::Range<u32>| -> Vec<(Vec<u32>, f32)> {
            (0..2000)
                .map(|_| ((0..20).map(|_| rng.gen_range(words.clone())).collect(), rng.gen_range(0.5..0.7)))
                .collect()
        };
        let (profiled, familiar, unseen) = (draw(0..100), draw(0..100), draw(100..200));
        let gate = Gate::fit(
            &profiled.iter().map(|(tokens, similarity)| (&tokens[..], *similarity)).collect::<Vec<_>>(),
            0.05,
        );
        let caught = |queries: &[(Vec<u32>, f32)]| {
            queries.iter().filter(|(tokens, near)| gate.novelty(tokens, *near).novel).count()
        };
        assert!((60..140).contains(&caught(&familiar)), "{}", caught(&familiar));
        assert_eq!(caught(&unseen), 2000);
    }
}
