//! Queries that are not worth paying for: those with no choice to learn, and those that would take the others' money.

use super::rounds::Gathered;
use crate::collect::{Journal, PendingQuery, Work};
use atlas_router_pool::Pool;

/// A query is too expensive if it would take this share of the budget,
const MOST_OF_BUDGET: f64 = 0.05;
/// and this many times what the median query takes.
const MOST_OF_MEDIAN: f64 = 10.0;

/// Such a query keeps the outcomes that it has, and gets no more.
pub(super) fn skip_outliers(pool: &Pool, queries: &mut [PendingQuery], budget: f64, gathered: &mut Gathered) {
    let mut without_choice = 0;
    for query in queries.iter_mut().filter(|query| query.record.outcomes.is_empty() && query.wanted.len() < 2) {
        query.wanted.clear();
        without_choice += 1;
    }
    gathered
        .leave_out(without_choice, "no two pairs can take them: see their tenants' models, and the models' windows");

    let costs: Vec<f64> = queries.iter().map(|query| Work::of(pool, query, &Journal::none(), None).usd()).collect();
    let mut sorted: Vec<f64> = costs.iter().copied().filter(|usd| *usd > 0.0).collect();
    sorted.sort_by(f64::total_cmp);
    let Some(median) = sorted.get(sorted.len() / 2) else { return };
    let most_usd = (MOST_OF_BUDGET * budget).max(MOST_OF_MEDIAN * median);
    let mut too_expensive = 0;
    for (query, _) in queries.iter_mut().zip(costs).filter(|(_, usd)| *usd > most_usd) {
        query.wanted.clear();
        too_expensive += 1;
    }
    gathered.leave_out(too_expensive, "each would take over a twentieth of the budget: raise --max-cost to have them");
}
