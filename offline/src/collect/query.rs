//! One query's way through a collection: run the pairs that it lacks, and grade them.

use super::{
    grade::accepts,
    journal::Attempt,
    judge::{Judge, transcript},
    paid_calls::PaidCalls,
};
use atlas_router_core::{Pair, Prompt, answer::Answer};
use atlas_router_profiler::{
    Result,
    log::{Grader, Outcome, Record, Score},
};
use futures::future::try_join_all;

/// A query, and the pairs that are still to be run on it.
pub(super) struct PendingQuery {
    /// With the outcomes of earlier runs.
    pub record: Record,
    pub prompt: Prompt,
    pub grader: Grader,
    /// The pairs that have no outcome yet.
    pub wanted: Vec<Pair>,
}

impl PendingQuery {
    /// Adds an outcome for each wanted pair that can be run and graded.
    pub async fn complete(&mut self, calls: &PaidCalls<'_>, judge_model: Option<&str>) -> Result<()> {
        let mut new = self.run_wanted(calls).await?;
        let needs_judge = new.iter().any(|outcome| outcome.attempt.is_some());
        if needs_judge && let Some(model) = judge_model {
            let judge = Judge::new(calls, model, &self.prompt);
            self.grade_by(&judge, &mut new).await?;
        }
        new.retain(|outcome| outcome.correct.is_some());
        self.wanted.retain(|pair| new.iter().all(|outcome| outcome.pair() != *pair));
        self.record.outcomes.extend(new);
        self.record.outcomes.sort_by_key(Outcome::pair);
        Ok(())
    }

    /// A pair that could not be run gives no outcome.
    async fn run_wanted(&self, calls: &PaidCalls<'_>) -> Result<Vec<Outcome>> {
        let mut runs = Vec::new();
        for pair in &self.wanted {
            runs.push(calls.call(pair, &self.prompt, move |attempt| Some(self.outcome(pair, attempt))));
        }
        let outcomes = try_join_all(runs).await?;
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// Where a judge must decide, the outcome has the attempt and no score yet.
    fn outcome(&self, pair: &Pair, attempt: &Attempt) -> Outcome {
        let outcome = |score| Outcome::new(pair, score, attempt.usage).with_latency(attempt.latency_ms);
        let Some(reply) = &attempt.reply else {
            return outcome(0.0).with_answer(Answer::Missing);
        };
        let scored = |score| outcome(score).with_answer(Answer::in_reply(reply));
        if self.grader.is_judged() {
            return Outcome { correct: None, attempt: Some(transcript(attempt)), ..scored(0.0) };
        }
        let reference = self.record.reference.as_deref().unwrap_or_default();
        let is_right = accepts(self.grader, reply, reference);
        scored(f64::from(is_right))
    }

    /// Scores the new outcomes that wait for a judge.
    async fn grade_by(&mut self, judge: &Judge<'_>, new: &mut [Outcome]) -> Result<()> {
        let record = &mut self.record;
        if self.grader == Grader::Rubric && record.rubric.is_none() {
            record.rubric = judge.write_rubric().await?;
        }
        // Relative scores mean something only beside one another, so attempts are kept and judged again with the new.
        let is_relative = self.grader == Grader::Relative;
        let mut outcomes: Vec<&mut Outcome> = Vec::new();
        if is_relative {
            outcomes.extend(&mut record.outcomes);
        }
        outcomes.extend(new);
        outcomes.retain(|outcome| outcome.attempt.is_some());

        let attempts: Vec<&str> = outcomes.iter().filter_map(|outcome| outcome.attempt.as_deref()).collect();
        let scores = match (self.grader, &record.claims, &record.rubric) {
            (Grader::Claims, Some(claims), _) => {
                try_join_all(attempts.iter().map(|attempt| judge.claims(claims, attempt))).await?
            }
            (Grader::Rubric, _, Some(checks)) => {
                try_join_all(attempts.iter().map(|attempt| judge.rubric(checks, attempt))).await?
            }
            (Grader::Relative, ..) => {
                let scores = judge.relative(&attempts).await?.unwrap_or_default();
                scores.into_iter().map(Some).collect()
            }
            _ => Vec::new(),
        };
        for (outcome, score) in outcomes.into_iter().zip(scores) {
            outcome.correct = score.and_then(Score::new);
            outcome.judge = Some(judge.model().to_owned());
            if !is_relative {
                outcome.attempt = None;
            }
        }
        Ok(())
    }
}
