//! The order in which queries are paid for, so that the money may run out anywhere and leave a fair sample.

use super::LearnOptions;
use crate::collect::PendingQuery;
use atlas_router_profiler::{
    Profile, Result, View,
    encoder::{Encoder, EncoderName},
    fit,
    log::{Split, conversation_hash},
};
use std::collections::HashMap;

/// Few enough that each soon has the outcomes to show which pairs it needs.
pub(super) const CLUSTERS: usize = 8;
/// A short query still costs its replies.
const REPLY_TOKENS: u64 = 300;

/// What is known of a query before any pair has run.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub cluster: usize,
    pub split: Split,
}

/// The queries in order, and each one's place. Those that are `begun` come first.
pub(super) fn in_order(
    mut queries: Vec<PendingQuery>,
    begun: impl Fn(&PendingQuery) -> bool,
    live: Option<&Profile>,
    options: &LearnOptions,
) -> Result<(Vec<PendingQuery>, Vec<Place>)> {
    queries.sort_by_cached_key(|query| conversation_hash(&query.prompt));
    let views: Vec<_> = queries.iter().map(|query| View::without_instructions(&query.prompt)).collect();
    let fit = options.for_profile(&[]).for_fitting();
    let encoder = Encoder::load(&static_encoder(live, options), fit.fetch)?;
    let clusters = fit::clusters_of(&Vec::from_iter(&views), CLUSTERS, &encoder, &fit)?;

    let tenants: Vec<_> = queries.iter().map(|query| query.record.tenant.as_deref()).collect();
    let sizes: Vec<u64> = queries.iter().map(|query| query.prompt.estimated_tokens() + REPLY_TOKENS).collect();
    let turns = turns(&clusters, &tenants, &sizes);
    let mut placed: Vec<_> = queries.into_iter().zip(clusters).zip(turns).collect();
    placed.sort_by_cached_key(|((query, _), turn)| (!begun(query), *turn));
    let with_place = |((query, cluster), _): ((PendingQuery, usize), u64)| {
        let split = Split::of(conversation_hash(&query.prompt));
        (query, Place { cluster, split })
    };
    Ok(placed.into_iter().map(with_place).unzip())
}

/// A transformer would take too long over all the traffic.
fn static_encoder(live: Option<&Profile>, options: &LearnOptions) -> EncoderName {
    let mut known = options.encoder.iter().chain(live.map(|live| &live.encoder.source));
    known.find(|name| matches!(name, EncoderName::Static(_))).cloned().unwrap_or_else(EncoderName::default_static)
}

/// Lower goes first. Each cluster is drawn on in proportion to its size. Tenants get equal shares of the tokens, so
/// that one with endless or huge queries cannot take the others' part of the budget.
fn turns(clusters: &[usize], tenants: &[Option<&str>], sizes: &[u64]) -> Vec<u64> {
    let mut members = [0.0; CLUSTERS];
    let mut ranks = Vec::new();
    for cluster in clusters {
        ranks.push(members[*cluster] + 0.5_f64);
        members[*cluster] += 1.0;
    }
    let way_through_cluster = |query: usize| ranks[query] / members[clusters[query]];
    let mut order: Vec<usize> = (0..clusters.len()).collect();
    order.sort_by(|a, b| way_through_cluster(*a).total_cmp(&way_through_cluster(*b)));

    let mut taken: HashMap<Option<&str>, u64> = HashMap::new();
    let mut turns = vec![0; order.len()];
    for query in order {
        let tokens = taken.entry(tenants[query]).or_default();
        *tokens += sizes[query];
        turns[query] = *tokens;
    }
    turns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_are_drawn_on_in_proportion_and_no_tenant_crowds_out_another() {
        assert_eq!(turns(&[0, 0, 0, 0, 1, 1], &[None; 6], &[1; 6]), [1, 3, 4, 6, 2, 5]);
        let tenants = [Some("huge"), Some("huge"), Some("small"), Some("small")];
        assert_eq!(turns(&[0; 4], &tenants, &[900, 900, 10, 10]), [900, 1800, 10, 20]);
    }
}
