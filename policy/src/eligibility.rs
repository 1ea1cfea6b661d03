//! Which pairs can take a request at all.

use crate::{Error, Result};
use atlas_router_core::{Needs, Offer};
use atlas_router_profiler::Profile;

/// Positions in the profile. If there are none, the error names the need that ruled out the last of them.
pub(crate) fn able_pairs(profile: &Profile, needs: &Needs, allowed: impl Fn(&Offer) -> bool) -> Result<Vec<usize>> {
    let offer = |pair: &usize| &profile.pairs[*pair];
    let mut pairs: Vec<usize> = (0..profile.pairs.len()).collect();
    pairs.retain(|pair| !offer(pair).withdrawn && allowed(offer(pair)));
    if pairs.is_empty() {
        return Err(Error::NoPairAllowed);
    }
    type Test = fn(&Offer) -> bool;
    let demands: [(bool, Test, &str); 3] = [
        (needs.vision, |offer| offer.abilities.vision, "has an image, and no model is marked `vision`"),
        (
            needs.own_tools,
            |offer| offer.pair.tool.is_none() && offer.abilities.native_tools,
            "has `tools`, and no model is marked `native_tools`",
        ),
        (
            needs.own_format,
            |offer| offer.pair.tool.is_none() && offer.abilities.structured_output,
            "has a `response_format`, and no model is marked `structured_output`",
        ),
    ];
    for (_, able, lack) in demands.into_iter().filter(|(needed, ..)| *needed) {
        pairs.retain(|pair| able(offer(pair)));
        if pairs.is_empty() {
            return Err(Error::Unfit(format!("the request {lack} among those that it may use")));
        }
    }
    let window = |pair: &usize| offer(pair).abilities.context_window.unwrap_or(u64::MAX);
    let largest = pairs.iter().map(window).max().unwrap_or_default();
    let tokens = needs.tokens + u64::from(needs.max_output_tokens.unwrap_or(0));
    pairs.retain(|pair| tokens <= window(pair));
    if pairs.is_empty() {
        return Err(Error::Unfit(format!(
            "the request needs about {tokens} tokens, and the largest context window that it may use holds {largest}"
        )));
    }
    Ok(pairs)
}
