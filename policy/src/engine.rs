//! The decision core. Serving and evaluation differ only in where a pair's result comes from.

use crate::{
    Result,
    decision::{Decision, Mode, Path, Query},
    eligibility::able_pairs,
    episode::{self, Chosen, Environment, Episode, Strategy, Transcript},
    ranking::{for_request, rank},
    small::{Policy, Prior, State},
    terms::{Estimate, Terms},
};
use atlas_router_core::{Offer, progress::Progress};
use atlas_router_profiler::{
    Classification, Profile,
    encoder::{Encoder, Fetch},
    log::Row,
};
use rayon::prelude::*;
use std::sync::Arc;

pub struct Engine {
    pub profile: Profile,
    pub encoder: Arc<Encoder>,
    policy: Option<Policy>,
}

impl Engine {
    /// Takes over the encoder of `previous` if it is the same one.
    pub fn load(profile: Profile, previous: Option<&Self>, fetch: Fetch) -> Result<Self> {
        let policy = profile.policy.as_ref().map(Policy::load).transpose()?;
        let encoder = match previous {
            Some(previous) if previous.profile.encoder == profile.encoder => previous.encoder.clone(),
            _ => Arc::new(Encoder::load_same(&profile.encoder, fetch)?),
        };
        Ok(Self { profile, encoder, policy })
    }

    pub fn classify(&self, text: &str) -> Result<Classification> {
        Ok(self.profile.classify(self.encoder.embed(text)?))
    }

    pub fn classify_all(&self, rows: &[Row], progress: &dyn Progress) -> Result<Vec<Classification>> {
        let stage = progress.stage("embedding", rows.len());
        let classify = |row: &Row| {
            stage.advance(1);
            self.classify(&row.text)
        };
        rows.par_iter().map(classify).collect()
    }

    /// Chooses the path, and ranks the pairs that are `allowed` and able.
    pub fn decide(&self, query: &Query, allowed: impl Fn(&Offer) -> bool) -> Result<Decision> {
        let able = able_pairs(&self.profile, query, allowed)?;
        Ok(rank(&self.profile, query, self.path(query, &able), &able))
    }

    fn path(&self, query: &Query, able: &[usize]) -> Path {
        let wants_policy = match query.mode {
            Mode::Auto => query.classification.novelty.novel,
            Mode::Fast => false,
            Mode::Policy => true,
        };
        if wants_policy {
            // A reply that the caller's own code will parse cannot be put to a vote.
            let can_vote = !query.needs.own_tools && !query.needs.own_format;
            return if query.will_run && self.policy.is_some() && can_vote { Path::Policy } else { Path::Fallback };
        }
        let mut clusters = self.profile.statistics.near(&query.classification.placement);
        let is_profiled = clusters.any(|(cluster, _)| able.iter().any(|pair| cluster.cells[*pair].count > 0.0));
        if is_profiled { Path::Fast } else { Path::Fallback }
    }

    /// Carries a decision out. Gives all that was said, and which of it is the answer if any pair replied.
    pub async fn answer<'a>(
        &'a self,
        query: &Query<'a>,
        decision: &'a Decision,
        environment: &dyn Environment,
    ) -> Result<(Transcript<'a>, Option<Chosen>)> {
        let mut episode = Episode::new(query.prompt, &self.profile.pairs, &decision.ranked);
        episode.max_cost_usd = query.max_cost_usd;
        episode.max_latency_ms = query.max_latency_ms;
        let mut strategy = self.strategy(query, decision);
        let chosen =
            episode::run(&mut episode, strategy.as_mut().map(|boxed| boxed.as_mut() as _), environment).await?;
        Ok((episode.transcript, chosen))
    }

    /// The strategy of the decision's path, if that has one.
    fn strategy(&self, query: &Query, decision: &Decision) -> Option<Box<dyn Strategy + '_>> {
        let policy = self.policy.as_ref().filter(|_| decision.path == Path::Policy)?;
        let prior = Prior::new(&self.profile.statistics, query.classification);
        let stats =
            |ranked: &Estimate| (ranked.pair, for_request(&self.profile, query, ranked.pair, prior.cell(ranked.pair)));
        let terms = Terms::of(query.alpha, self.profile.scale(), &query.needs);
        let state = State::new(decision.ranked.iter().map(stats).collect(), &prior, &self.profile.pairs, terms);
        Some(Box::new(policy.serving_strategy(state, query.is_streamed)))
    }
}
