//! Offers, states and replies for tests.

use super::{
    prior::Prior,
    state::{Observation, State},
};
use crate::Terms;
use atlas_router_core::{Abilities, Alpha, Offer, Pair, Prices, answer::Answer};
use atlas_router_profiler::{
    CostScale, Placement,
    statistics::{PairStats, Statistics, Tally},
};

/// `price` is that of a million output tokens.
pub const SCALE: CostScale = CostScale { usd: 1.0, usd_per_token: 0.0, included_tokens: 0.0 };

pub fn offer(name: usize, price: f64, may_write: bool) -> Offer {
    Offer {
        pair: Pair::new(&name.to_string(), None),
        prices: Prices {
            input: 0.0,
            output: price,
            cached_input: 0.0,
            cache_write: None,
            long_context: None,
            tool_use: 0.0,
        },
        abilities: Abilities::default(),
        helper: None,
        may_write,
        is_private: false,
        withdrawn: false,
    }
}

/// Among pairs of these accuracies and shares of the cost scale. Wrong answers coincide one time in five.
pub fn state(pairs: &[(f32, f64)], alpha: f64) -> State {
    let mut offers = Vec::new();
    let mut stats = Vec::new();
    for (pair, &(accuracy, price)) in pairs.iter().enumerate() {
        offers.push(offer(pair, price, false));
        stats.push((pair, PairStats { accuracy, output: 1e6, ..PairStats::default() }));
    }
    let statistics = Statistics::new(&[Tally::new(pairs.len())], 1.0);
    let placement = Placement { weights: vec![(0, 1.0)], similarity: 1.0 };
    let prior = Prior::blend(&statistics, &placement, 0.0);
    let terms = Terms::new(Alpha::nearest(alpha), SCALE, 0.0, 0.0);
    State::new(stats, None, &prior, &offers, terms)
}

pub fn reply(answer: Answer) -> Observation {
    Observation::Reply { answer, checks: Default::default(), output_tokens: 1 }
}
