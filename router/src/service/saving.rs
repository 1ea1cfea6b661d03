//! What an answer would have cost if there were no router. It is an estimate, since that call is never made.

use super::{
    choice::{Basis, Choice},
    deployment::Deployment,
    request::Request,
    response::Routed,
};
use crate::tenant::Tenant;
use atlas_router_core::{LEAST_CACHED_TOKENS, Message, Offer, Role, Usage};
use atlas_router_policy::Decision;
use std::time::Instant;

/// `usage` is that of the call that answered. The result is `None` if routing changed nothing.
pub(super) fn unrouted_usd(tenant: &Tenant, choice: &Choice, routed: &Routed, usage: Usage) -> Option<f64> {
    let Choice { request, deployment, decision, .. } = choice;
    if request.named_model().is_some() {
        return None;
    }
    let baseline = baseline(deployment, request, decision)?;
    let offer = &deployment.offers[baseline];
    // A tool or the planner adds to the prompt, and makes several calls.
    let is_plain = routed.routing.pair().tool.is_none() && !routed.is_composed;
    let input_tokens = if is_plain { usage.input_tokens } else { request.needs.tokens };
    let mut unrouted = Usage { input_tokens, ..Usage::default() };
    let model = deployment.pool.spec().models.get(&offer.pair.model).filter(|model| model.prices.depend_on_cache());
    if let Some(model) = model {
        // The router's own count is rough, so the part that is cached is known only as a share of the model's count.
        let cached_share =
            request.tokens_cached_by(deployment, &offer.pair.model) as f64 / request.needs.tokens.max(1) as f64;
        let cacheable_tokens = (input_tokens as f64 * cached_share) as u64;
        let shown_cached = if is_plain { usage.cached_tokens } else { 0 };
        unrouted.cached_tokens =
            read_before(tenant, request, offer, input_tokens).max(shown_cached).min(cacheable_tokens);
        if cacheable_tokens >= LEAST_CACHED_TOKENS && model.charges_for_cache_write(&request.prompt) {
            unrouted.cache_write_tokens = cacheable_tokens - unrouted.cached_tokens;
        }
    }

    // If another model read the last step, this one's cache is colder than it would have been.
    let has_moved = match &choice.basis {
        Basis::Ranked(query) => query.seen.first().is_some_and(|latest| latest.pair != offer.pair),
        Basis::Fixed | Basis::Tasks(_) => false,
    };
    if is_plain && routed.routing.pair == baseline && !has_moved {
        let own_step = routed.steps.iter().rfind(|step| step.usage == usage && step.pair.as_ref() == Some(&offer.pair));
        return own_step.map(|step| step.cost_usd);
    }
    unrouted.output_tokens = output_tokens(choice, routed, baseline, is_plain.then_some(usage.output_tokens));
    Some(offer.prices.cost(unrouted))
}

/// The position of the model that the request names, or of the default one, or else of the most accurate.
fn baseline(deployment: &Deployment, request: &Request, decision: &Decision) -> Option<usize> {
    let is_model_alone = |offer: &Offer| offer.pair.tool.is_none() && !offer.withdrawn;
    let most_accurate = || {
        let overall = &deployment.engine().ok()?.profile.statistics.overall.cells;
        let able = decision.ranked.iter().map(|estimate| estimate.pair);
        let models = able.filter(|pair| is_model_alone(&deployment.offers[*pair]));
        models.rev().max_by(|a, b| overall[*a].accuracy.total_cmp(&overall[*b].accuracy))
    };
    deployment.unrouted(&request.options.model).or_else(most_accurate)
}

/// How many of the request's `input_tokens` the model would have in its cache. From now on it has them all.
fn read_before(tenant: &Tenant, request: &Request, offer: &Offer, input_tokens: u64) -> u64 {
    if input_tokens < LEAST_CACHED_TOKENS {
        return 0;
    }
    let messages = &request.prompt.messages;
    // The router's own count is rough, so the parts of the prompt are known only as shares of the model's count.
    let tokens_before = |end: usize| {
        let later_tokens: u64 = messages[end..].iter().map(Message::estimated_tokens).sum();
        input_tokens * (request.needs.tokens - later_tokens) / request.needs.tokens.max(1)
    };
    let sessions = &tenant.account.unrouted_sessions;
    let now = Instant::now();
    let remembered = |end: usize| sessions.tokens_read(&request.prefixes, end, &offer.pair, now);
    let instructions = request.prompt.instructions().len();
    // The model wrote its last turn after reading all before it, whichever replica served that.
    let last_reply = messages.iter().rposition(|message| message.role == Role::Assistant);
    let read = match last_reply {
        Some(end) => remembered(end).unwrap_or_else(|| tokens_before(end)),
        None => remembered(messages.len()).or_else(|| remembered(instructions)).unwrap_or(0),
    };
    let readings = [(instructions, tokens_before(instructions)), (messages.len(), input_tokens)];
    sessions.record_for_any_session(&request.prefixes, readings, &offer.pair, now);
    if read < LEAST_CACHED_TOKENS { 0 } else { read.min(input_tokens) }
}

/// What the baseline would have written. `written` is the output of the pair that answered, if that was one reply.
fn output_tokens(choice: &Choice, routed: &Routed, baseline: usize, written: Option<u64>) -> u64 {
    let request = choice.request;
    let usual = |pair: usize| {
        // A profile's queries say little of the steps of a caller's own tool loop.
        let stats = choice.profiled(pair).filter(|_| !request.needs.own_tools)?;
        Some(stats.output.round() as u64)
    };
    let tokens = match (written, usual(routed.routing.pair), usual(baseline)) {
        // A model that reasons at length adds that to a reply of any size, and one that is terse shortens it.
        (Some(written), Some(own), Some(usual)) if usual >= own => written + (usual - own),
        (Some(written), Some(own), Some(usual)) => written * usual / own,
        (Some(tokens), ..) | (None, _, Some(tokens)) => tokens,
        (None, _, None) => atlas_router_core::estimate_tokens(&routed.reply.text),
    };
    tokens.min(request.needs.max_output_tokens.map_or(u64::MAX, u64::from))
}
