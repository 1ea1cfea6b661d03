//! The order in which the pairs that can serve a request are tried.

use crate::{
    Shortlist,
    decision::{Decision, Path, Query},
    terms::{Estimate, Terms},
};
use atlas_router_core::{ModelMark, Needs};
use atlas_router_profiler::{Profile, statistics::PairStats};

/// How often a later turn reads what a call writes to a cache. It did best of 0 to 0.75 on conversations of training queries.
const CACHE_REUSE: f64 = 0.5;

/// By utility, except that a tool loop's model comes first, and pairs that are too slow come last.
pub(crate) fn rank(profile: &Profile, query: &Query, path: Path, able: Shortlist) -> Decision {
    let mut ranked = by_utility(profile, query, &query.needs, path, &able.pairs);
    let looping = loop_pair(profile, query, path, &able.pairs);
    if let Some(at) = ranked.iter().position(|estimate| Some(estimate.pair) == looping) {
        ranked[..=at].rotate_right(1);
    }
    Decision { path, ranked, ruled_out: able.ruled_out, keeps_loop: looping.is_some() }
}

fn by_utility(profile: &Profile, query: &Query, needs: &Needs, path: Path, able: &[usize]) -> Vec<Estimate> {
    let terms = Terms::of(query.alpha, profile.scale(), needs);
    let estimate = |&pair: &usize| {
        let profiled = match path {
            Path::Fast => profile.statistics.cell(&query.classification.placement, pair),
            Path::Planner if !query.classification.novelty.novel => {
                profile.statistics.cell(&query.classification.placement, pair)
            }
            _ => profile.statistics.overall.cells[pair],
        };
        let stats = for_request(profile, query, pair, profiled);
        let prices = &profile.pairs[pair].prices;
        let cost = terms.cost(&stats, prices);
        let later_saving = CACHE_REUSE * terms.saving_from_cache(&stats, prices);
        Estimate { cost, ..terms.estimate(pair, &stats, cost - later_saving) }
    };
    let mut ranked: Vec<_> = able.iter().map(estimate).collect();
    let lateness = |estimate: &Estimate| estimate.lateness(query.max_latency_ms);
    ranked.sort_by(|a, b| lateness(a).total_cmp(&lateness(b)).then(Estimate::order(a, b)));
    ranked
}

/// A pair's statistics, given the request's limit on output, its images, and what the pair has in its cache.
pub(crate) fn for_request(profile: &Profile, query: &Query, pair: usize, mut stats: PairStats) -> PairStats {
    if let Some(most) = query.needs.max_output_tokens {
        stats.output = stats.output.min(most as f32);
    }
    if profile.pairs[pair].abilities.needs_image {
        let images = query.needs.images as f32;
        stats.helper_usd *= images / (1.0 + stats.more_tool_uses).max(1.0);
        stats.more_tool_uses = images - 1.0;
    }
    // What was cached of the profiled queries' context says nothing of this request's.
    stats.cached = (stats.cached - profile.statistics.overall.context).max(0.0);
    if let Some(seen) = query.seen.iter().find(|seen| seen.pair == profile.pairs[pair].pair) {
        stats.cached = stats.cached.max(seen.tokens as f32);
    }
    stats
}

/// The pair of the tool loop that is under way, if it can go on.
fn loop_pair(profile: &Profile, query: &Query, path: Path, able: &[usize]) -> Option<usize> {
    let calls = query.prompt.open_tool_calls();
    let first_call = calls.first()?;
    let pair_with = |mark| able.iter().copied().find(|pair| ModelMark::of(&profile.pairs[*pair].pair.model) == mark);
    if let Some(mark) = ModelMark::on(&first_call.id.to_str()) {
        return pair_with(mark);
    }
    // The client has made ids of its own. This replica may remember the last step.
    if let Some(latest) = query.seen.first().filter(|latest| latest.includes_question) {
        return pair_with(ModelMark::of(&latest.pair.model));
    }
    // Otherwise the choice that began the loop is made again.
    let at_start = Needs { tokens: query.needs.tokens - query.needs.later_tokens, ..query.needs };
    by_utility(profile, query, &at_start, path, able).first().map(|best| best.pair)
}
