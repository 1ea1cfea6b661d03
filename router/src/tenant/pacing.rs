//! Moves alpha so that a month's spend lands on its budget.
//!
//! Alpha is a function of recorded spend and the date alone, so replicas agree and a restart forgets nothing.

use super::account::Spend;

/// This share of the budget ahead of schedule takes alpha to 1, and as far behind takes it to 0.
const BAND: f64 = 0.02;
/// The schedule keeps enough for the cheapest pairs to serve this many times the traffic so far.
const SURGE: f64 = 2.0;
/// Traffic so far is spread over at least this share of the month, so that its first hours foretell no flood.
const LEAST_ELAPSED: f64 = 0.02;

/// `elapsed` is the share of the month that has passed.
pub(super) fn paced(alpha: f64, budget: f64, spend: Spend, elapsed: f64) -> f64 {
    let overspend = spend.usd - scheduled_spend(budget, spend, elapsed);
    // A budget of zero would otherwise leave nothing to divide by.
    let band_usd = (BAND * budget).max(f64::MIN_POSITIVE);
    let ahead = (overspend / band_usd).clamp(-1.0, 1.0);
    if ahead > 0.0 { alpha + (1.0 - alpha) * ahead * ahead } else { alpha * (1.0 + ahead) }
}

/// What may have been spent by now: an even share of the budget, unless that leaves too little for the rest.
fn scheduled_spend(budget: f64, spend: Spend, elapsed: f64) -> f64 {
    let surge_usd_a_month = SURGE * spend.floor_usd / elapsed.max(LEAST_ELAPSED);
    let reserve = surge_usd_a_month * (1.0 - elapsed);
    let even_share = budget * elapsed;
    even_share.min(budget - reserve)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng};

    #[test]
    fn a_month_whose_traffic_doubles_halfway_lands_on_its_budget() {
        const REQUESTS: usize = 30_000;
        let pairs = [(0.6, 0.02), (0.8, 0.2), (0.9, 1.0)];
        let mut rng = rand_xoshiro::Xoshiro256Plus::seed_from_u64(0);
        // From exactly what the cheapest pair costs to well over what the tenant's own alpha spends.
        for budget in [0.02, 0.022, 0.03, 0.1, 0.3, 0.7].map(|each| each * REQUESTS as f64) {
            let mut spend = Spend::default();
            for share in (0..REQUESTS).map(|request| request as f64 / REQUESTS as f64) {
                let alpha = paced(0.2, budget, spend, (1.5 * share).min(0.25 + 0.75 * share));
                let utility = |(accuracy, cost): &(f64, f64)| (1.0 - alpha) * accuracy - alpha * cost;
                let (_, cost) = pairs.into_iter().max_by(|a, b| utility(a).total_cmp(&utility(b))).unwrap();
                let length = rng.gen_range(0.1..1.9);
                spend = spend + Spend { usd: cost * length, estimated_usd: 0.0, floor_usd: 0.02 * length };
            }
            assert!((spend.usd / budget - 1.0).abs() < 0.03, "spent {} of {budget}", spend.usd);
        }
    }
}
