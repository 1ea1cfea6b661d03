//! Carrying out a decision: the policy's episode, or the ranked pairs until one answers.

use super::{Decision, Engine, Estimate, Path, Query, within_limit};
use crate::{Action, Episode, Observation, Prior, Result, Strategy, Terms, Thought};

/// Where outcomes come from: live calls, or a log.
pub trait Calls {
    /// `again` is set once every pair has had its turn.
    fn may_call(&self, pair: usize, cost: f64, again: bool) -> bool;

    /// Runs a pair, and says whether it gave a reply. If it did and `is_last`, that reply is the answer.
    fn call(&mut self, estimate: Estimate, input: Option<String>, is_last: bool) -> impl Future<Output = bool> + Send;

    /// What came of the latest call.
    fn observation(&self) -> Observation;

    fn thought(&mut self, _episode: &Episode, _thought: &Thought) -> impl Future<Output = ()> + Send {
        async {}
    }
}

#[derive(Clone, Copy)]
pub struct Chosen {
    /// Counting calls from 0.
    pub call: usize,
    pub confidence: f64,
}

impl Engine {
    /// `None` if no pair replied.
    pub async fn answer(
        &self,
        query: &Query<'_>,
        decision: &Decision,
        calls: &mut impl Calls,
    ) -> Result<Option<Chosen>> {
        let mut replied = Vec::new();
        if let Some(strategy) = self.strategy.as_deref().filter(|_| decision.path == Path::Policy)
            && let Some(chosen) = Box::pin(self.deliberate(strategy, query, decision, calls, &mut replied)).await?
        {
            return Ok(Some(chosen));
        }
        let mut call = replied.len();
        for again in [false, true] {
            for estimate in &decision.ranked {
                if calls.may_call(estimate.pair, estimate.cost, again) {
                    if calls.call(*estimate, None, true).await {
                        return Ok(Some(Chosen { call, confidence: estimate.accuracy }));
                    }
                    call += 1;
                }
            }
        }
        Ok(None)
    }

    async fn deliberate(
        &self,
        strategy: &dyn Strategy,
        query: &Query<'_>,
        decision: &Decision,
        calls: &mut impl Calls,
        replied: &mut Vec<bool>,
    ) -> Result<Option<Chosen>> {
        let Query { classification, needs, alpha, .. } = *query;
        let prior = Prior::new(&self.profile.statistics, classification);
        let cells = decision.ranked.iter().map(|ranked| (ranked.pair, within_limit(prior.cell(ranked.pair), &needs)));
        let terms = Terms { alpha, cost_scale: self.profile.cost_scale, tokens: needs.tokens };
        let mut episode = Episode::new(cells.collect(), &prior, &self.profile.pairs, terms);
        loop {
            episode.rule_out(|candidate| !calls.may_call(candidate.pair, candidate.cost, false));
            let thought = strategy.think(&episode)?;
            calls.thought(&episode, &thought).await;
            let Action::Route { candidate, input } = thought.action else {
                let call = thought.best.filter(|best| replied[*best]).or(replied.iter().position(|replied| *replied));
                return Ok(call.map(|call| Chosen { call, confidence: thought.beliefs[call].into() }));
            };
            let asked = &episode.candidates()[candidate];
            replied.push(calls.call(self.expect(asked.pair, asked.cell, &needs, alpha), input, false).await);
            episode.observe(candidate, calls.observation());
        }
    }
}
