//! Several samples of the pair's model, of which one is returned.

mod rank;
mod vote;

use crate::{
    Backend,
    endpoint::Fitted,
    meter::SideMeters,
    tool::{Context, Effort, Helper, Run, Tool, WebService, read_settings},
};
use atlas_router_core::{Abilities, Failure, FailureKind, Needs, Prompt, Reply, answer::Answer};
use atlas_router_dialect::check_reply;
use futures::future::join_all;
use rank::Ranker;
use serde::Deserialize;
use std::{ops::RangeInclusive, path::Path, sync::Arc};
use vote::{Sample, Vote};

/// The paper's gains level off by 16.
const SAMPLES: RangeInclusive<usize> = 2..=16;
/// For a model that would otherwise give the same reply each time. It is the usual choice for a vote.
const TEMPERATURE: f64 = 0.7;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    samples: usize,
    verifier: Option<String>,
    scorer_url: Option<String>,
    scorer_model: Option<String>,
    api_key_env: Option<String>,
}

struct BestOf {
    samples: usize,
    /// Without one, the vote decides.
    ranker: Option<Ranker>,
}

pub(super) fn build(settings: toml::Table, _folder: &Path) -> Result<Arc<dyn Tool>, String> {
    let Settings { samples, verifier, scorer_url, scorer_model, api_key_env } = read_settings(settings)?;
    if !SAMPLES.contains(&samples) {
        return Err(format!("samples is from {} to {}", SAMPLES.start(), SAMPLES.end()));
    }
    let ranker = match (verifier, scorer_url) {
        (Some(_), Some(_)) => return Err("give verifier or scorer_url, not both".into()),
        (_, None) if scorer_model.is_some() || api_key_env.is_some() => {
            return Err("scorer_model and api_key_env need a scorer_url".into());
        }
        (None, Some(url)) => Some(Ranker::Scorer {
            service: Box::new(WebService::new("the scorer", &url, api_key_env)?),
            model: scorer_model,
        }),
        (verifier, None) => verifier.map(Ranker::Verifier),
    };
    Ok(Arc::new(BestOf { samples, ranker }))
}

impl BestOf {
    /// A call that is cancelled is billed all the same, so a vote draws only as many at once as could settle it.
    async fn draw_all(&self, run: &mut Run<'_>) -> Result<Vote, Failure> {
        let prompt = varying(run);
        let fitted = run.model.fit_for_samples(&prompt)?;
        let mut vote = Vote::default();
        let mut drawn = 0;
        loop {
            let left = self.samples - drawn;
            let wanted = if self.ranker.is_some() { left } else { vote.samples_to_settle(left) };
            if wanted == 0 {
                return Ok(vote);
            }
            let results = draw(run, &fitted, wanted).await;
            drawn += results.len();
            let mut failure = None;
            for result in results {
                match result {
                    Ok(reply) => vote.add(assess(reply, run).await),
                    Err(failed) => failure = Some(failed),
                }
            }
            // A model that is failing is not pressed for more, and what was paid for is still of use.
            match failure.filter(|failure| failure.kind != FailureKind::NoAnswer || drawn == self.samples) {
                Some(failure) if vote.is_empty() => return Err(failure),
                Some(failure) if failure.kind == FailureKind::OverBudget && !run.context.caller.takes_cut_replies() => {
                    return Err(failure);
                }
                Some(_) => return Ok(vote),
                None => {}
            }
        }
    }
}

/// The prompt, without what would make every sample the same. Servers sample by default, and a local model does not.
fn varying(run: &Run<'_>) -> Prompt {
    let mut prompt = run.prompt.clone();
    let is_local = matches!(run.model.group.spec.backends.as_slice(), [Backend::Local(_)]);
    if prompt.parameters.temperature.map_or(is_local, |temperature| temperature == 0.0) {
        prompt.parameters.temperature = Some(TEMPERATURE);
    }
    prompt.parameters.unknown.retain(|(name, _)| name != "seed");
    prompt
}

/// At once, as far as the model's limit on calls allows: at least one, and up to `count`.
async fn draw(run: &mut Run<'_>, prompt: &Fitted<'_>, count: usize) -> Vec<Result<Reply, Failure>> {
    let more_slots: Vec<_> = (1..count).map_while(|_| run.model.another()).collect();
    let mut side = SideMeters::new(run.meter, count, None);
    let slots = std::iter::once(run.model).chain(&more_slots);
    join_all(slots.zip(&mut side.meters).map(|(slot, meter)| slot.complete_fitted(prompt, meter, None))).await
}

async fn assess(reply: Reply, run: &Run<'_>) -> Sample {
    let question = run.prompt.last_user_text();
    let mut checks = check_reply(&reply, &run.prompt.parameters);
    let answer = Answer::of_checked_reply(&reply, checks, &question);
    if let Some(checker) = run.checker {
        match checker.run_examples(&question, &reply.text, run.context.caller).await {
            Ok(of_python) => checks = checks.or(of_python),
            Err(failure) => tracing::warn!("a sample was not run on its query's examples: {failure}"),
        }
    }
    Sample { reply, answer, checks }
}

#[async_trait::async_trait]
impl Tool for BestOf {
    async fn run(&self, mut run: Run<'_>) -> Result<Reply, Failure> {
        let mut vote = self.draw_all(&mut run).await?;
        // The samples have been paid for, so their vote decides if nothing is left for the tool's own price.
        let is_paid_for = run.meter.count_use().await.is_ok();
        let candidates = vote.candidates();
        let mut chosen = candidates[0];
        if let Some(ranker) = self.ranker.as_ref().filter(|_| is_paid_for && candidates.len() > 1) {
            let texts: Vec<&str> = candidates.iter().map(|sample| vote.text_of(*sample)).collect();
            match ranker.best(&mut run, &texts).await {
                Ok(best) => chosen = candidates[best],
                Err(failure) => {
                    tracing::warn!(cause = failure.summary(), "samples could not be ranked, so their vote decides")
                }
            }
        }
        run.meter.agreement = vote.share_agreeing_with(chosen);
        Ok(vote.take(chosen))
    }

    async fn prepare(&self, _context: Context<'_>) -> Result<(), Failure> {
        match &self.ranker {
            Some(Ranker::Scorer { service, .. }) => service.key().map(drop),
            _ => Ok(()),
        }
    }

    async fn try_out(&self, _context: Context<'_>) -> Result<String, Failure> {
        if let Some(Ranker::Scorer { service, model }) = &self.ranker {
            rank::by_scorer(service, model.as_deref(), "What is 2 plus 2?", &["4", "5"]).await?;
        }
        Ok(format!("up to {} samples", self.samples))
    }

    fn helper(&self) -> Option<Helper<'_>> {
        let Some(Ranker::Verifier(model)) = &self.ranker else { return None };
        Some(Helper { model, needs_vision: false })
    }

    fn effort(&self, _needs: &Needs) -> Effort {
        let samples = self.samples as u32;
        Effort { turns: samples, uses: 1, helper_calls: 1, helper_reads: samples }
    }

    fn abilities(&self, model: Abilities) -> Abilities {
        Abilities { passes_replies_on: true, ..model }
    }
}
