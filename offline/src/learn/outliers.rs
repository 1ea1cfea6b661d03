//! Queries that are not worth paying for: those with no choice to learn, and those that would take the others' money.

use super::rounds::Gathered;
use crate::collect::{ACTS_AGAIN, PendingQuery, estimate};
use atlas_router_pool::Pool;
use atlas_router_profiler::log::Outcome;

/// A query is too expensive if it would take this share of the budget,
const MOST_OF_BUDGET: f64 = 0.05;
/// and this many times what the median query takes.
const MOST_OF_MEDIAN: f64 = 10.0;

/// Such a query keeps the outcomes that it has, and gets no more.
pub(super) fn skip_outliers(pool: &Pool, queries: &mut [PendingQuery], budget: f64, gathered: &mut Gathered) {
    let mut acting = 0;
    let mut without_choice = 0;
    for query in queries.iter_mut().filter(|query| query.record.outcomes.is_empty() && query.wanted.len() < 2) {
        if query.wanted.is_empty() && query.would_act_again() {
            acting += 1;
        } else {
            without_choice += 1;
        }
        query.wanted.clear();
    }
    gathered.leave_out(acting, ACTS_AGAIN);
    gathered
        .leave_out(without_choice, "no two pairs can take them: see their tenants' models, and the models' windows");

    let costs: Vec<f64> = queries.iter().map(|query| whole_cost(pool, query)).collect();
    let mut sorted: Vec<f64> = costs.iter().copied().filter(|usd| *usd > 0.0).collect();
    sorted.sort_by(f64::total_cmp);
    let Some(median) = sorted.get(sorted.len() / 2) else { return };
    let most_usd = (MOST_OF_BUDGET * budget).max(MOST_OF_MEDIAN * median);
    let mut too_expensive = 0;
    for (query, _) in queries.iter_mut().zip(costs).filter(|(query, usd)| *usd > most_usd && !query.wanted.is_empty()) {
        query.wanted.clear();
        too_expensive += 1;
    }
    gathered.leave_out(too_expensive, "each would take over a twentieth of the budget: raise --max-cost to have them");
}

/// With what earlier runs have paid for, so that a query is as much of an outlier on every run.
fn whole_cost(pool: &Pool, query: &PendingQuery) -> f64 {
    let pairs = query.wanted.iter().cloned().chain(query.record.outcomes.iter().map(Outcome::pair));
    pairs.map(|pair| estimate::of_run(pool, &pair, &query.prompt)).sum()
}
