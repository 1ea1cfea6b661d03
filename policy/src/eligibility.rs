//! Which pairs can take a request at all.

use crate::{Error, Result};
use atlas_router_core::{Needs, Offer};
use atlas_router_profiler::Profile;

/// Positions in the profile. If there are none, the error names the need that ruled out the last of them.
pub(crate) fn able_pairs(profile: &Profile, needs: &Needs, allowed: impl Fn(&Offer) -> bool) -> Result<Vec<usize>> {
    let offers = &profile.pairs;
    let mut pairs: Vec<usize> = (0..offers.len()).collect();
    pairs.retain(|pair| !offers[*pair].withdrawn && allowed(&offers[*pair]));
    if pairs.is_empty() {
        return Err(Error::NoPairAllowed);
    }
    if needs.vision {
        pairs.retain(|pair| offers[*pair].abilities.vision);
        require_any(&pairs, "has an image, and no model is marked `vision`")?;
    }
    if needs.own_tools {
        pairs.retain(|pair| offers[*pair].pair.tool.is_none() && offers[*pair].abilities.native_tools);
        require_any(&pairs, "has `tools`, and no model is marked `native_tools`")?;
    }
    if needs.own_format {
        pairs.retain(|pair| offers[*pair].pair.tool.is_none() && offers[*pair].abilities.structured_output);
        require_any(&pairs, "has a `response_format`, and no model is marked `structured_output`")?;
    }
    with_room(pairs, offers, needs)
}

fn require_any(pairs: &[usize], lack: &str) -> Result<()> {
    if pairs.is_empty() {
        return Err(Error::Unfit(format!("the request {lack} among those that it may use")));
    }
    Ok(())
}

/// The pairs whose context window holds the request and its reply.
fn with_room(mut pairs: Vec<usize>, offers: &[Offer], needs: &Needs) -> Result<Vec<usize>> {
    let window = |pair: &usize| offers[*pair].abilities.context_window.unwrap_or(u64::MAX);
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
