//! A request whose model does not follow from its text, as when it names one. It needs no profile.

use crate::{
    Exclusion, Result, Shortlist,
    decision::{Decision, Path},
    eligibility::{SMALLEST_COMMON_WINDOW, unfit_for},
    episode::{self, Chosen, Environment, Episode, Transcript},
    terms::Estimate,
};
use atlas_router_core::{Needs, Offer, Prompt};

/// Stands in for a profile's figure in the expected cost: about a page.
const USUAL_OUTPUT_TOKENS: u32 = 500;

/// `pair` is a position in `offers`. Nothing is expected of its accuracy.
pub fn decide(offers: &[Offer], pair: usize, needs: &Needs) -> Result<Decision> {
    if let Some(lack) = offers[pair].lacks(needs) {
        return Err(unfit_for(lack));
    }
    Ok(Decision {
        path: Path::Named,
        ranked: vec![estimate(offers, pair, needs)],
        ruled_out: Vec::new(),
        keeps_loop: false,
    })
}

fn estimate(offers: &[Offer], pair: usize, needs: &Needs) -> Estimate {
    let output_tokens = needs.max_output_tokens.map_or(USUAL_OUTPUT_TOKENS, |most| most.min(USUAL_OUTPUT_TOKENS));
    let cost = offers[pair].prices.cost_of(needs.tokens as f64, 0.0, output_tokens.into());
    Estimate { pair, cost, ..Estimate::default() }
}

/// Leaves those of `able` that are a model alone and could take the request. As with a profile, a long prompt goes to a
/// model whose window is unknown only if that is the `usual` one, or if no model is known to have room.
pub fn able_models(offers: &[Offer], able: &mut Shortlist, usual: Option<usize>, needs: &Needs) -> Vec<Estimate> {
    let window = |pair: usize| offers[pair].abilities.context_window;
    able.rule_out(Exclusion::HasTool, |pair| offers[pair].pair.tool.is_some());
    able.rule_out_by(|pair| offers[pair].lacks(needs).map(Exclusion::Lacks));
    able.rule_out(Exclusion::NoRoom, |pair| window(pair).is_some_and(|window| needs.tokens >= window));
    if needs.tokens > SMALLEST_COMMON_WINDOW && able.pairs.iter().any(|pair| window(*pair).is_some()) {
        able.rule_out(Exclusion::UnknownWindow, |pair| window(pair).is_none() && Some(pair) != usual);
    }
    able.pairs.iter().map(|pair| estimate(offers, *pair, needs)).collect()
}

/// Carries the decision out, as `Engine::answer` does.
pub async fn answer<'a>(
    prompt: &'a Prompt,
    offers: &'a [Offer],
    decision: &'a Decision,
    max_cost_usd: Option<f64>,
    environment: &dyn Environment,
) -> Result<(Transcript<'a>, Option<Chosen>)> {
    let mut episode = Episode { max_cost_usd, ..Episode::new(prompt, offers, &decision.ranked) };
    let chosen = episode::run(&mut episode, None, environment).await?;
    Ok((episode.transcript, chosen))
}
