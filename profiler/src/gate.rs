//! Whether a query is like those that were profiled.
//!
//! Two signals are added: how far it is from its centroid, and how rare its pairs of adjacent tokens are. Distance alone
//! misses a new task on a known subject, which its wording gives away.

use serde::{Deserialize, Serialize};

/// A mean of more tokens lies closer to any centroid, and this offsets it.
const LENGTH_WEIGHT: f32 = 0.25;
/// Keeps the logarithm finite for a query that lies on its centroid.
const LEAST_DISTANCE: f32 = 0.01;
/// Keeps a signal that hardly varies from getting a huge weight.
const LEAST_DEVIATION: f32 = 0.01;
/// The most held-out scores that a profile keeps, which tells shares apart to a thousandth.
const QUANTILES: usize = 1000;
/// Spare slots make it less likely that two bigrams share one.
const SLOTS_A_TOKEN: usize = 4;
/// Holds the table of bigrams to 2 MiB of the profile.
const MAX_SLOTS: usize = 1 << 21;
/// 2^64 over the golden ratio, as in Fibonacci hashing.
const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// Keeps the top 24 bits of the product, which are the best mixed.
const HASH_SHIFT: u32 = 40;
/// With fewer queries, no threshold can be calibrated and the gate lets everything through.
pub(crate) const FEWEST_QUERIES: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// How many queries have each bigram, by its hash.
    bigrams: Vec<u8>,
    /// One over the standard deviation of distance, and then of rarity. The profile file holds them as a list.
    weights: [f32; 2],
    /// The scores of held-out queries, in order.
    scores: Vec<f32>,
    pub false_alarms: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Novelty {
    /// The share of held-out queries that were more familiar.
    pub quantile: f64,
    pub novel: bool,
}

/// A query to calibrate the gate with.
pub(crate) struct HeldOutQuery<'a> {
    pub tokens: &'a [u32],
    /// To the nearest of centroids that were fitted without it.
    pub similarity: f32,
}

/// Each is higher for a less familiar query.
struct Signals {
    distance: f32,
    rarity: f32,
}

impl Gate {
    /// The queries must be distinct.
    pub(crate) fn fit(queries: &[HeldOutQuery], false_alarms: f64) -> Self {
        let tokens: usize = queries.iter().map(|query| query.tokens.len()).sum();
        let slots = (SLOTS_A_TOKEN * tokens).next_power_of_two().min(MAX_SLOTS);
        let mut gate = Self { bigrams: vec![0; slots], weights: [0.0; 2], scores: Vec::new(), false_alarms };
        if queries.len() < FEWEST_QUERIES {
            return gate;
        }
        for query in queries {
            gate.count_bigrams(query.tokens);
        }

        // Each of these queries is in the table, and must not look familiar on its own account.
        let own_count = 1;
        let signals: Vec<Signals> =
            queries.iter().map(|query| gate.signals(query.tokens, query.similarity, own_count)).collect();
        let distances: Vec<f32> = signals.iter().map(|signals| signals.distance).collect();
        let rarities: Vec<f32> = signals.iter().map(|signals| signals.rarity).collect();
        gate.weights = [inverse_deviation(&distances), inverse_deviation(&rarities)];

        let scores = signals.iter().map(|signals| gate.score(signals)).collect();
        gate.scores = quantiles(scores);
        gate
    }

    pub fn novelty(&self, tokens: &[u32], similarity: f32) -> Novelty {
        let own_count = 0;
        let score = self.score(&self.signals(tokens, similarity, own_count));
        let more_familiar = self.scores.partition_point(|other| *other < score);
        let quantile = more_familiar as f64 / self.scores.len().max(1) as f64;
        Novelty { quantile, novel: quantile > 1.0 - self.false_alarms }
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.bigrams.len().is_power_of_two()
    }

    /// A bigram that a query repeats counts once.
    fn count_bigrams(&mut self, tokens: &[u32]) {
        let mut slots: Vec<usize> = self.slots(tokens).collect();
        slots.sort_unstable();
        slots.dedup();
        for slot in slots {
            self.bigrams[slot] = self.bigrams[slot].saturating_add(1);
        }
    }

    /// Where the table counts each bigram of a query.
    fn slots(&self, tokens: &[u32]) -> impl Iterator<Item = usize> {
        let mask = self.bigrams.len() - 1;
        tokens.windows(2).map(move |bigram| hash(bigram[0], bigram[1]) & mask)
    }

    /// `own_count` is what the query itself added to the count of each of its bigrams.
    fn signals(&self, tokens: &[u32], similarity: f32, own_count: u8) -> Signals {
        let log_distance = (1.0 - similarity).max(LEAST_DISTANCE).ln();
        let log_length = (tokens.len().max(1) as f32).ln();
        Signals { distance: log_distance + LENGTH_WEIGHT * log_length, rarity: self.rarity(tokens, own_count) }
    }

    /// From 1, where no other query has any of the bigrams, down toward 0.
    fn rarity(&self, tokens: &[u32], own_count: u8) -> f32 {
        if tokens.len() < 2 {
            return 1.0;
        }
        let mut sum = 0.0;
        for slot in self.slots(tokens) {
            let other_queries = self.bigrams[slot] - own_count;
            sum += 1.0 / (1.0 + f32::from(other_queries));
        }
        sum / (tokens.len() - 1) as f32
    }

    fn score(&self, signals: &Signals) -> f32 {
        let [distance_weight, rarity_weight] = self.weights;
        signals.distance * distance_weight + signals.rarity * rarity_weight
    }
}

fn hash(first: u32, second: u32) -> usize {
    let both = u64::from(first) << u32::BITS | u64::from(second);
    (both.wrapping_mul(HASH_MULTIPLIER) >> HASH_SHIFT) as usize
}

/// One over the standard deviation.
fn inverse_deviation(values: &[f32]) -> f32 {
    let count = values.len() as f32;
    let mean = values.iter().sum::<f32>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / count;
    variance.sqrt().max(LEAST_DEVIATION).recip()
}

/// Up to `QUANTILES` of the scores, in order and at evenly spaced ranks.
fn quantiles(mut scores: Vec<f32>) -> Vec<f32> {
    scores.sort_by(f32::total_cmp);
    let kept = scores.len().min(QUANTILES);
    (1..=kept).map(|rank| scores[rank * scores.len() / kept - 1]).collect()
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
        let profiled = draw(0..100);
        let familiar = draw(0..100);
        let unseen = draw(100..200);
        let held_out: Vec<_> =
            profiled.iter().map(|(tokens, similarity)| HeldOutQuery { tokens, similarity: *similarity }).collect();
        let gate = Gate::fit(&held_out, 0.05);
        let caught = |queries: &[(Vec<u32>, f32)]| {
            queries.iter().filter(|(tokens, near)| gate.novelty(tokens, *near).novel).count()
        };
        assert!((60..140).contains(&caught(&familiar)), "{}", caught(&familiar));
        assert_eq!(caught(&unseen), 2000);
    }
}
