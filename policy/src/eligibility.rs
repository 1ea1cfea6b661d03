//! Which pairs can take a request at all.

use crate::{Error, Exclusion, Result, Shortlist, decision::Query};
use atlas_router_core::{Failure, Lack, Offer, PromptSize};
use atlas_router_profiler::Profile;

/// Ollama's window unless it is told otherwise, past which it cuts a prompt and says nothing.
pub(crate) const SMALLEST_COMMON_WINDOW: u64 = 4096;

/// If there are none, the error names the need that ruled out the last of them.
pub(crate) fn able_pairs(profile: &Profile, query: &Query, allowed: impl Fn(&Offer) -> bool) -> Result<Shortlist> {
    let offers = &profile.pairs;
    let mut able = Shortlist::of_first(offers.len());
    able.rule_out(Exclusion::Withdrawn, |pair| offers[pair].withdrawn);
    able.rule_out(Exclusion::NotAllowed, |pair| !allowed(&offers[pair]));
    able.rule_out(Exclusion::MayWrite, |pair| offers[pair].may_write && !query.may_write);
    if able.pairs.is_empty() {
        return Err(Error::NoPairAllowed);
    }
    let last_lack = able.pairs.iter().filter_map(|pair| offers[*pair].lacks(&query.needs)).max();
    able.rule_out_by(|pair| offers[pair].lacks(&query.needs).map(Exclusion::Lacks));
    match last_lack {
        Some(lack) if able.pairs.is_empty() => Err(unfit_for(lack)),
        _ => with_room(profile, query, able),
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
fn with_room(profile: &Profile, query: &Query, mut able: Shortlist) -> Result<Shortlist> {
    let window = |pair: usize| profile.pairs[pair].abilities.context_window;
    let Some(largest) = able.pairs.iter().filter_map(|pair| window(*pair)).max() else { return Ok(able) };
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
    if able.pairs.iter().any(|pair| may_cut(*pair)) && is_long() && able.pairs.iter().any(|pair| is_known_to_fit(*pair))
    {
        able.rule_out(Exclusion::UnknownWindow, may_cut);
    }
    if able.pairs.iter().any(has_room_for_usual_reply) {
        able.rule_out(Exclusion::NoRoom, |pair| !has_room_for_usual_reply(&pair));
    } else {
        able.rule_out(Exclusion::NoRoom, |pair| !has_room(pair, 1));
    }
    if able.pairs.is_empty() {
        let tokens = size.tokens_for(largest).max(query.needs.tokens);
        return Err(Error::TooLong(format!(
            "the {}: the request needs about {tokens} tokens and room for a reply, \
             and the largest context window that it may use holds {largest}",
            Failure::TOO_LONG
        )));
    }
    Ok(able)
}
