//! A request that names its model. It needs no profile, and no other pair may answer it.

use crate::{
    Result,
    decision::{Decision, Path},
    eligibility::unfit_for,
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
    let output_tokens = needs.max_output_tokens.map_or(USUAL_OUTPUT_TOKENS, |most| most.min(USUAL_OUTPUT_TOKENS));
    let cost = offers[pair].prices.cost_of(needs.tokens as f64, 0.0, output_tokens.into());
    Ok(Decision { path: Path::Named, ranked: vec![Estimate { pair, cost, ..Estimate::default() }], keeps_loop: false })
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
