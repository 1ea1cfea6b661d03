//! `Think`: the episode that `Route` would run, replayed on the replies that the caller has got so far.

use super::{admission::Admission, choice::Intent, replica::Service, request::Request};
use crate::refusal::{Cause, Result, require};
use atlas_router_core::{Alpha, FailureKind, Offer, Pair, Reply, Usage, answer::Answer, estimate_tokens};
use atlas_router_dialect::check_reply;
use atlas_router_policy::{ReportedCalls, episode::CallResult};

/// An episode has four routes, and as many failures.
pub const MAX_ATTEMPTS: usize = 16;

/// What came of a pair that the caller ran.
pub struct Attempt {
    pub pair: Pair,
    /// `None` if the call failed.
    pub reply: Option<Reply>,
    pub usage: Option<Usage>,
}

pub struct NextAction {
    /// Empty once it is time to answer.
    pub ask: Vec<Pair>,
    /// A position among the attempts.
    pub best: Option<usize>,
    pub confidence: Option<f64>,
    pub profile_version: String,
    pub alpha: Alpha,
}

impl Service {
    /// `version` is that of the profile which asked for the attempts.
    pub async fn think(
        &self,
        admission: &Admission,
        request: Request,
        version: &str,
        attempts: Vec<Attempt>,
    ) -> Result<NextAction> {
        let deployment = self.current()?;
        let engine = deployment.engine()?;
        if engine.profile.policy.is_none() {
            return Err(Cause::NotReady.because("the profile has no policy: `train` adds one, and Decide needs none"));
        }
        require(attempts.is_empty() || !version.is_empty(), "`attempts` need the first response's `profile_version`")?;
        if !version.is_empty() && version != deployment.version {
            return Err(Cause::NotReady.because(format!("the profile is now {}: begin again", deployment.version)));
        }
        let mut offers = Vec::new();
        for Attempt { pair, .. } in &attempts {
            let unknown = || Cause::Invalid.because(format!("the profile has no pair {:.80}", pair.to_string()));
            let position = engine.profile.pairs.iter().position(|offer| offer.pair == *pair).ok_or_else(unknown)?;
            offers.push((position, engine.profile.pairs[position].clone()));
        }
        let read = move || {
            let each = offers.into_iter().zip(attempts);
            let results = each.map(|((position, offer), attempt)| (position, result_of(attempt, &offer, &request)));
            Ok((ReportedCalls::new(results.collect()), request))
        };
        let (calls, request) = self.in_proportion(admission, read).await?;

        let prepared = self.prepare(admission, &request, deployment.clone(), Intent::Think).await?;
        let choice = prepared.choose()?;
        let (_, chosen) = choice.run(&calls).await?;
        let replayed = calls.into_replayed();
        require(!replayed.used.is_empty(), "`max_cost_usd` is below the expected cost of the cheapest pair")?;
        Ok(NextAction {
            ask: replayed.wanted.iter().map(|pair| deployment.pair(*pair).clone()).collect(),
            best: chosen.and_then(|chosen| replayed.used[chosen.exchange]),
            confidence: chosen.and_then(|chosen| chosen.confidence),
            profile_version: deployment.version.clone(),
            alpha: choice.alpha,
        })
    }
}

fn result_of(Attempt { reply, usage, .. }: Attempt, offer: &Offer, request: &Request) -> CallResult {
    let estimated = |reply: &Reply| Usage {
        input_tokens: request.needs.tokens,
        output_tokens: estimate_tokens(&reply.text),
        ..Usage::default()
    };
    let usage = usage.or(reply.as_ref().map(estimated)).map(|usage| Usage { tool_uses: 1, ..usage });
    let failed = CallResult {
        cost_usd: usage.map_or(0.0, |usage| offer.prices.cost(usage)),
        usage: usage.unwrap_or_default(),
        ..CallResult::failed(FailureKind::Broken.because("the caller's call failed"))
    };
    let Some(reply) = reply else { return failed };
    let checks = check_reply(&reply, &request.prompt.parameters);
    let answer = Answer::of_checked_reply(&reply, checks, &request.prompt.last_user_text());
    CallResult { reply: Ok(reply), answer, checks, ..failed }
}
