//! The decision core. Serving and evaluation differ only in where a pair's result comes from.

use crate::{
    Result, confidence,
    decision::{Decision, Path, Query},
    eligibility::able_pairs,
    episode::{self, Chosen, Environment, Episode, Strategy, Transcript},
    planner::{Planner, can_plan},
    ranking::{for_request, rank},
    small::{Policy, Prior, State, cascade::best_cascade, unfamiliar::Unfamiliar},
    terms::{Estimate, Terms},
};
use atlas_router_core::{Mode, Needs, Offer, Prompt, progress::Progress};
use atlas_router_profiler::{
    AlphaBand, Classification, Profile, View,
    encoder::{Encoder, Fetch},
    log::Row,
};
use rayon::prelude::*;
use std::sync::Arc;

pub struct Engine {
    pub profile: Profile,
    pub encoder: Arc<Encoder>,
    policy: Option<Policy>,
    unfamiliar: Unfamiliar,
}

impl Engine {
    /// Takes over the encoder of `previous` if it is the same one.
    pub fn load(profile: Profile, previous: Option<&Self>, fetch: Fetch) -> Result<Self> {
        let policy = profile.policy.as_ref().map(Policy::load).transpose()?;
        let encoder = match previous {
            Some(previous) if previous.profile.encoder == profile.encoder => previous.encoder.clone(),
            _ => Arc::new(Encoder::load_same(&profile.encoder, fetch)?),
        };
        let stored = profile.policy.as_ref().and_then(|policy| policy.unfamiliar.as_ref());
        let unfamiliar = stored.map(|stored| Unfamiliar::load(stored, &profile.pairs)).unwrap_or_default();
        Ok(Self { profile, encoder, policy, unfamiliar })
    }

    pub fn classify(&self, view: &View) -> Result<Classification> {
        Ok(self.profile.classify(view, &self.encoder)?)
    }

    pub fn classify_all(&self, rows: &[Row], progress: &dyn Progress) -> Result<Vec<Classification>> {
        let stage = progress.stage("embedding", rows.len());
        let classify = |row: &Row| {
            stage.advance(1);
            self.classify(&row.view)
        };
        rows.par_iter().map(classify).collect()
    }

    /// Chooses the path, and ranks the pairs that are `allowed` and able.
    pub fn decide(&self, query: &Query, allowed: impl Fn(&Offer) -> bool) -> Result<Decision> {
        let able = able_pairs(&self.profile, query, allowed)?;
        Ok(rank(&self.profile, query, self.path(query, &able.pairs), able))
    }

    fn path(&self, query: &Query, able: &[usize]) -> Path {
        let is_novel = query.classification.novelty.novel;
        let wants_planner = query.mode == Mode::Planner || (query.mode == Mode::Auto && is_novel && query.plans_novel);
        if wants_planner && query.planner.is_some() && can_plan(query.prompt, &query.needs) {
            return Path::Planner;
        }
        let is_for_gate = matches!(query.mode, Mode::Auto | Mode::Planner);
        let wants_policy = query.mode == Mode::Policy || (is_for_gate && is_novel);
        if wants_policy && query.will_run && self.policy.is_some() && can_vote(query.prompt, &query.needs) {
            return Path::Policy;
        }
        if is_for_gate && is_novel {
            return Path::Fallback;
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
        let offers = query.planner.map_or(&*self.profile.pairs, |planner| planner.offers);
        let mut episode = Episode::new(query.prompt, offers, &decision.ranked);
        episode.max_cost_usd = query.max_cost_usd;
        episode.max_latency_ms = query.max_latency_ms;
        let mut strategy = self.strategy(query, decision);
        let chosen =
            episode::run(&mut episode, strategy.as_mut().map(|boxed| boxed.as_mut() as _), environment).await?;
        let is_novel = query.classification.novelty.novel;
        let confidence =
            |chosen| confidence::of_answer(&self.profile.statistics, is_novel, &episode.transcript, chosen);
        let chosen = chosen.map(|chosen| Chosen { confidence: confidence(chosen), ..chosen });
        Ok((episode.transcript, chosen))
    }

    /// What training learned of unfamiliar queries at this one's alpha, if it is one.
    fn band_if_novel(&self, query: &Query) -> Option<&AlphaBand> {
        self.unfamiliar.band(query.alpha).filter(|_| query.classification.novelty.novel)
    }

    /// The strategy of the decision's path, if that has one.
    fn strategy<'a>(&'a self, query: &Query<'a>, decision: &Decision) -> Option<Box<dyn Strategy + 'a>> {
        match decision.path {
            Path::Policy => self.small_strategy(query, decision),
            Path::Planner => {
                let successor = self.small_strategy(query, decision);
                Some(Box::new(Planner::new(query.planner?, query, &decision.ranked, successor)))
            }
            Path::Fast | Path::Fallback | Path::Named | Path::Control | Path::Task => None,
        }
    }

    fn small_strategy(&self, query: &Query, decision: &Decision) -> Option<Box<dyn Strategy + '_>> {
        let policy = self.policy.as_ref()?;
        let prior = Prior::new(&self.profile.statistics, query.classification);
        let stats =
            |ranked: &Estimate| (ranked.pair, for_request(&self.profile, query, ranked.pair, prior.cell(ranked.pair)));
        let terms = Terms::of(query.alpha, self.profile.scale(), &query.needs);
        let band = self.band_if_novel(query);
        let cascade = band.and_then(|_| best_cascade(&self.unfamiliar.cascades, &decision.ranked, &terms));
        let mut state =
            State::new(decision.ranked.iter().map(stats).collect(), cascade, &prior, &self.profile.pairs, terms);
        state.has_examples = query.needs.has_examples;
        state.playing = cascade.filter(|_| band.is_some_and(|band| band.plays_cascade));
        Some(Box::new(policy.serving_strategy(state, query.is_streamed)))
    }
}

/// A tool loop keeps its model, and a tool that a provider runs may act on the world each time that it is asked. No two
/// summaries of a conversation agree.
pub fn can_vote(prompt: &Prompt, needs: &Needs) -> bool {
    let is_in_loop = needs.own_tools && (needs.later_tokens > 0 || !prompt.open_tool_calls().is_empty());
    !is_in_loop && !needs.hosted_tools && !prompt.parameters.wants_compaction
}
