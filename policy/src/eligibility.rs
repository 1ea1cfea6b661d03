//! Which pairs can take a request at all.

use crate::{Error, Result, decision::Query};
use atlas_router_core::{Failure, Lack, Offer, PromptSize};
use atlas_router_profiler::Profile;

/// Ollama's window unless it is told otherwise, past which it cuts a prompt and says nothing.
pub(crate) const SMALLEST_COMMON_WINDOW: u64 = 4096;

/// Positions in the profile. If there are none, the error names the need that ruled out the last of them.
pub(crate) fn able_pairs(profile: &Profile, query: &Query, allowed: impl Fn(&Offer) -> bool) -> Result<Vec<usize>> {
    let offer = |pair: &usize| &profile.pairs[*pair];
    let mut pairs: Vec<usize> = (0..profile.pairs.len()).collect();
    pairs.retain(|pair| !offer(pair).withdrawn && allowed(offer(pair)));
    pairs.retain(|pair| query.may_write || !offer(pair).may_write);
    if pairs.is_empty() {
        return Err(Error::NoPairAllowed);
    }
    let last_lack = pairs.iter().filter_map(|pair| offer(pair).lacks(&query.needs)).max();
    pairs.retain(|pair| offer(pair).lacks(&query.needs).is_none());
    match last_lack {
        Some(lack) if pairs.is_empty() => Err(unfit_for(lack)),
        _ => with_room(profile, query, pairs),
    }
}

pub(crate) fn unfit_for(lack: Lack) -> Error {
    let (has, key) = match lack {
        Lack::Image => return Error::Unfit("the request has no image, and each pair that it may use reads one".into()),
        Lack::Vision => ("an image", "vision"),
        Lack::NativeTools => ("`tools`", "native_tools"),
        Lack::StructuredOutput => ("a `response_format`", "structured_output"),
    };
    Error::Unfit(format!("the request has {has}, and no model is marked `{key}` among those that it may use"))
}

/// Those whose window holds the prompt and their usual reply or, failing any, the prompt and a shorter one.
/// A long prompt goes to a model whose window is unknown only if no model is known to have room for it.
fn with_room(profile: &Profile, query: &Query, mut pairs: Vec<usize>) -> Result<Vec<usize>> {
    let window = |pair: usize| profile.pairs[pair].abilities.context_window;
    let Some(largest) = pairs.iter().filter_map(|pair| window(*pair)).max() else { return Ok(pairs) };
    let size = PromptSize::of(query.prompt);
    let has_room = |pair: usize, output: u64| {
        // In `eval` the prompt is only the view, so the estimate of the whole is asked too.
        window(pair).is_none_or(|window| query.needs.tokens + output <= window && size.room(window, output) == output)
    };
    let has_room_for_usual_reply = |pair: &usize| {
        let usual_output = profile.statistics.overall.cells[*pair].output as u64;
        has_room(*pair, usual_output.min(query.needs.max_output_tokens.map_or(u64::MAX, u64::from)).max(1))
    };
    let is_long = || query.needs.tokens > SMALLEST_COMMON_WINDOW || size.room(SMALLEST_COMMON_WINDOW + 1, 1) == 0;
    let is_accustomed = |pair: usize| query.accustomed_models.contains(&Some(&profile.pairs[pair].pair.model));
    let may_cut = |pair: usize| window(pair).is_none() && !is_accustomed(pair);
    let is_known_to_fit = |pair: usize| window(pair).is_some() && has_room(pair, 1);
    if pairs.iter().any(|pair| may_cut(*pair)) && is_long() && pairs.iter().any(|pair| is_known_to_fit(*pair)) {
        pairs.retain(|pair| !may_cut(*pair));
    }
    if pairs.iter().any(has_room_for_usual_reply) {
        pairs.retain(has_room_for_usual_reply);
    } else {
        pairs.retain(|pair| has_room(*pair, 1));
    }
    if pairs.is_empty() {
        let tokens = size.tokens_for(largest).max(query.needs.tokens);
        return Err(Error::TooLong(format!(
            "the {}: the request needs about {tokens} tokens and room for a reply, \
             and the largest context window that it may use holds {largest}",
            Failure::TOO_LONG
        )));
    }
    Ok(pairs)
}
