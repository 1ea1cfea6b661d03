//! Which queries can be learned from, given the models and tools that their tenants may use.

use super::gather::FEWEST_QUERIES;
use crate::collect::PendingQuery;
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::log::{Split, conversation_hash};
use std::collections::BTreeSet;

/// A run of the fewest queries holds this many out.
const FEWEST_HELD_OUT: usize = FEWEST_QUERIES / 5;

/// Keeps the queries that may go to every model that any of them may. A vote among fewer models would flatter those,
/// in a profile that serves everyone. A query that may not use some tool is kept, and is run without it.
pub(super) fn keep_permitted(queries: &mut Vec<PendingQuery>, pool: &PoolSpec) {
    let is_used = |model: &&String| queries.iter().any(|query| query.record.allows_model(model));
    let models: Vec<&String> = pool.models.keys().filter(is_used).collect();
    let lacks_a_model = |query: &mut PendingQuery| !models.iter().all(|model| query.record.allows_model(model));
    let left_out: Vec<PendingQuery> = queries.extract_if(.., lacks_a_model).collect();
    if !left_out.is_empty() {
        let tenants: BTreeSet<&str> = left_out.iter().filter_map(|query| query.record.tenant.as_deref()).collect();
        tracing::warn!(
            "{} queries are left out, since their tenants may use fewer models than others: {}. \
             --tenant NAME learns from one tenant, on its own models",
            left_out.len(),
            Vec::from_iter(tenants).join(", ")
        );
    }

    // The new profile may choose any pair for a held-out query, so those that may use them all are the better test.
    let mut offers = pool.offers();
    offers.retain(|offer| queries.iter().any(|query| query.record.allows(offer)));
    let is_held_out = |query: &PendingQuery| Split::of(conversation_hash(&query.prompt)) == Split::HeldOut;
    let allows_all = |query: &PendingQuery| offers.iter().all(|offer| query.record.allows(offer));
    if queries.iter().filter(|query| allows_all(query) && is_held_out(query)).count() >= FEWEST_HELD_OUT {
        queries.retain(|query| allows_all(query) || !is_held_out(query));
    }
}
