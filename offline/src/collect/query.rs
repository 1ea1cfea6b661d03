//! One query's way through a collection: run the pairs that it lacks, and grade them.

use super::{
    grade::accepts,
    journal::Attempt,
    judge::{Judge, transcript},
    paid_calls::PaidCalls,
};
use atlas_router_core::{Pair, Prompt, answer::Answer};
use atlas_router_dialect::chat;
use atlas_router_profiler::{
    Result,
    log::{Grader, Outcome, Record, Score},
};
use futures::future::try_join_all;

pub(super) struct Query {
    /// With the outcomes of earlier runs.
    pub record: Record,
    pub prompt: Prompt,
    pub grader: Grader,
    pub wanted: Vec<Pair>,
}

impl Query {
    /// Adds an outcome for each wanted pair that can be run and graded.
    pub async fn complete(&mut self, calls: &PaidCalls<'_>, judge: Option<&str>) -> Result<()> {
        let runs =
            self.wanted.iter().map(|pair| calls.call(pair, &self.prompt, |attempt| Some(self.outcome(pair, attempt))));
        let mut new: Vec<Outcome> = try_join_all(runs).await?.into_iter().flatten().collect();
        if let Some(model) = judge.filter(|_| new.iter().any(|outcome| outcome.attempt.is_some())) {
            let judge = Judge {
                calls,
                pair: Pair::new(model, None),
                query: chat::canonical_messages(&chat::write_messages(&self.prompt.messages)),
            };
            label(&judge, self.grader, &mut self.record, &mut new).await?;
        }
        new.retain(|outcome| outcome.correct.is_some());
        self.wanted.retain(|pair| new.iter().all(|outcome| outcome.pair() != *pair));
        self.record.outcomes.extend(new);
        self.record.outcomes.sort_by_key(Outcome::pair);
        Ok(())
    }

    /// Where a judge must decide, the outcome has the attempt and no score yet.
    fn outcome(&self, pair: &Pair, attempt: &Attempt) -> Outcome {
        let Some(reply) = &attempt.reply else {
            return Outcome::new(pair, 0.0, attempt.usage).with_answer(Answer::Missing);
        };
        let outcome = |score| Outcome::new(pair, score, attempt.usage).with_answer(Answer::in_reply(reply));
        match self.grader.is_judged() {
            true => Outcome { correct: None, attempt: Some(transcript(attempt)), ..outcome(0.0) },
            false => outcome(accepts(self.grader, reply, self.record.reference.as_deref().unwrap_or_default()).into()),
        }
    }
}

async fn label(judge: &Judge<'_>, grader: Grader, record: &mut Record, new: &mut [Outcome]) -> Result<()> {
    if grader == Grader::Rubric && record.rubric.is_none() {
        record.rubric = judge.write_rubric().await?;
    }
    // Relative scores mean something only beside one another, so the earlier attempts are judged again with the new.
    let earlier = record.outcomes.iter_mut().filter(|_| grader == Grader::Relative);
    let mut outcomes: Vec<&mut Outcome> = earlier.chain(new).filter(|outcome| outcome.attempt.is_some()).collect();
    let attempts: Vec<&str> = outcomes.iter().filter_map(|outcome| outcome.attempt.as_deref()).collect();
    let scores = match (grader, &record.claims, &record.rubric) {
        (Grader::Claims, Some(claims), _) => {
            try_join_all(attempts.iter().map(|attempt| judge.claims(claims, attempt))).await?
        }
        (Grader::Rubric, _, Some(checks)) => {
            try_join_all(attempts.iter().map(|attempt| judge.rubric(checks, attempt))).await?
        }
        (Grader::Relative, ..) => judge.relative(&attempts).await?.into_iter().flatten().map(Some).collect(),
        _ => Vec::new(),
    };
    for (outcome, score) in outcomes.iter_mut().zip(scores) {
        (outcome.correct, outcome.judge) = (score.and_then(Score::new), Some(judge.pair.model.clone()));
        outcome.attempt.take_if(|_| grader != Grader::Relative);
    }
    Ok(())
}
