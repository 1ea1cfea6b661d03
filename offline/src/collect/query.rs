//! One query's way through a collection: run the pairs that it lacks, and grade them.

use super::{
    earlier::absorb_outcome,
    grade::{accepts, grader_for},
    journal::Attempt,
    judge::{Judge, transcript},
    paid_calls::PaidCalls,
    structured::{calls_are_right, json_score},
};
use atlas_router_core::{Pair, Prompt, Reply, ToolDefinition, answer::Answer};
use atlas_router_pool::{Checker, Pool, SoleCaller};
use atlas_router_profiler::{
    Error, Result,
    log::{Grader, Outcome, Record, Score},
};
use futures::future::try_join_all;

/// What grading may need besides the query.
pub(crate) struct Graders<'a> {
    checker: Checker,
    pool: Option<&'a Pool>,
    /// The model, and the calls that pay for it.
    pub judge: Option<(&'a PaidCalls<'a>, &'a str)>,
}

impl<'a> Graders<'a> {
    pub fn new(pool: Option<&'a Pool>, judge: Option<(&'a PaidCalls<'a>, &'a str)>) -> Self {
        Self { checker: Checker::default(), pool, judge }
    }

    /// Whether replies are also run on their queries' examples.
    fn runs_examples(&self) -> bool {
        self.pool.is_some_and(|pool| pool.spec().checks.examples)
    }

    /// The judge, unless this query may not be shown to it.
    pub fn judge_of(&self, record: &Record) -> Option<(&'a PaidCalls<'a>, &'a str)> {
        self.judge.filter(|(_, model)| record.allows_model(model))
    }

    pub fn knows_prices(&self) -> bool {
        self.pool.is_some()
    }

    /// Of a token in and a token out. It is 0 for a model that is not known.
    pub fn price_of(&self, model: &str) -> f64 {
        self.pool.map_or(0.0, |pool| pool.spec().token_cost(model, 1.0, 1.0))
    }

    /// Finds the sandbox if it will be needed, before anything is paid for.
    pub async fn prepare(&self, queries: &[PendingQuery]) -> Result<()> {
        if self.runs_examples() || queries.iter().any(|query| query.grader == Grader::Tests) {
            self.checker.prepare().await.map_err(|failure| Error::Refused(failure.reason))?;
        }
        Ok(())
    }
}

/// A query, and the pairs that are still to be run on it.
pub(crate) struct PendingQuery {
    /// With the outcomes of earlier runs.
    pub record: Record,
    pub prompt: Prompt,
    pub grader: Grader,
    /// The pairs that have no outcome yet.
    pub wanted: Vec<Pair>,
    /// The log's outcomes that have nothing to grade. A run of the same pair takes the place of one.
    pub unrun: Vec<Outcome>,
    /// The log's row while the query is graded anew. It stands until the new grades are complete.
    pub superseded: Option<Record>,
}

impl PendingQuery {
    /// With its grader settled, and as yet no outcomes or wanted pairs. `asked` is for a record that names no grader.
    pub fn new(mut record: Record, asked: Option<Grader>, has_judge: bool) -> Result<Self, String> {
        let prompt = record.prompt()?;
        let grader = grader_for(&record, asked, has_judge)?;
        record.grader = Some(grader);
        record.outcomes.clear();
        record.rubric.take_if(|rubric| rubric.is_empty());
        Ok(Self::of(record, prompt, grader))
    }

    pub(super) fn of(record: Record, prompt: Prompt, grader: Grader) -> Self {
        Self { record, prompt, grader, wanted: Vec::new(), unrun: Vec::new(), superseded: None }
    }

    /// Adds an outcome for each wanted pair that can be run. One that cannot be graded now is kept for a later try.
    pub async fn complete(&mut self, calls: &PaidCalls<'_>, graders: &Graders<'_>) -> Result<()> {
        let runs = self.wanted.iter().map(|pair| self.run(pair, calls, graders));
        let mut new: Vec<Outcome> = try_join_all(runs).await?.into_iter().flatten().collect();
        if !new.is_empty() || self.is_unsettled(graders.judge_of(&self.record).is_some()) {
            for outcome in &mut new {
                self.wanted.retain(|pair| *pair != outcome.pair());
                if let Some(at) = self.unrun.iter().position(|unrun| unrun.pair() == outcome.pair()) {
                    absorb_outcome(outcome, self.unrun.remove(at));
                }
            }
            let ungraded: Vec<_> = self.record.outcomes.extract_if(.., |outcome| outcome.correct.is_none()).collect();
            new.extend(try_join_all(ungraded.into_iter().map(|outcome| self.graded(outcome, &[], graders))).await?);
            self.add(new, graders).await?;
            self.record.outcomes.sort_by_key(Outcome::pair);
        }
        self.commit_new_grades();
        Ok(())
    }

    /// Whether it is a request that was once served, and has a tool with which its provider may act on the world.
    pub fn would_act_again(&self) -> bool {
        self.record.whole_request.is_some() && self.prompt.parameters.tools.iter().any(ToolDefinition::may_write)
    }

    pub fn is_graded(&self) -> bool {
        self.record.outcomes.iter().any(|outcome| outcome.correct.is_some())
    }

    /// How many of its outcomes have no grade.
    pub fn ungraded(&self) -> usize {
        self.record.outcomes.iter().filter(|outcome| outcome.correct.is_none()).count()
    }

    /// Gives the grades that need a judge or the other outcomes.
    pub(super) async fn add(&mut self, mut new: Vec<Outcome>, graders: &Graders<'_>) -> Result<()> {
        if self.grader == Grader::Consensus {
            self.record.outcomes.extend(new);
            self.record.outcomes.sort_by_key(Outcome::pair);
            return self.settle(graders).await;
        }
        self.ask_judge(graders, &mut new).await?;
        self.record.outcomes.extend(new);
        Ok(())
    }

    /// A pair that could not be run gives no outcome.
    async fn run(&self, pair: &Pair, calls: &PaidCalls<'_>, graders: &Graders<'_>) -> Result<Option<Outcome>> {
        let Some(attempt) = calls.call(pair, &self.prompt, |attempt| Some(attempt.clone())).await? else {
            return Ok(None);
        };
        let Attempt { reply, tool_calls, checks, trace, usage, latency_ms, .. } = attempt;
        let outcome = Outcome { reply, tool_calls, checks, ..Outcome::new(pair, 0.0, usage).with_latency(latency_ms) };
        self.graded_first(outcome, &trace, graders).await.map(Some)
    }

    /// As `graded`, for the outcome of a run that has just ended. One without a reply is wrong.
    pub(super) async fn graded_first(
        &self,
        outcome: Outcome,
        trace: &[String],
        graders: &Graders<'_>,
    ) -> Result<Outcome> {
        if outcome.kept_reply().is_none() {
            let correct = Score::new(0.0).filter(|_| self.grader != Grader::Consensus);
            return Ok(Outcome { correct, ..outcome }.with_answer(Answer::Missing));
        }
        self.graded(Outcome { correct: None, ..outcome }, trace, graders).await
    }

    /// Reads, checks and grades the reply. A judge's grade is then still to come, and a vote's is left as it is.
    pub(super) async fn graded(
        &self,
        mut outcome: Outcome,
        trace: &[String],
        graders: &Graders<'_>,
    ) -> Result<Outcome> {
        let (Some(reply), Some((answer, mut checks))) = (outcome.kept_reply(), outcome.read_reply(&self.prompt)) else {
            return Ok(outcome);
        };
        if graders.runs_examples() {
            let question = self.prompt.last_user_text();
            let run = graders.checker.run_examples(&question, &reply.text, &SoleCaller::default()).await;
            checks = run.map_err(|failure| Error::Refused(failure.reason))?.or(checks);
        }
        if self.grader.is_judged() {
            // An earlier attempt also shows the calls to the pair's own tool.
            outcome.attempt.get_or_insert_with(|| transcript(as_text(&reply), trace));
            outcome.set_grade(None, None);
        } else if self.grader != Grader::Consensus {
            outcome.set_grade(self.score(&reply, &answer, graders).await?.and_then(Score::new), None);
        }
        Ok(Outcome { checks: Some(checks), ..outcome }.with_answer(answer))
    }

    /// By a grader that needs no judge. `None` if the tests cannot run.
    async fn score(&self, reply: &Reply, answer: &Answer, graders: &Graders<'_>) -> Result<Option<f64>> {
        if let (Grader::Tests, Some(tests)) = (self.grader, &self.record.tests) {
            let question = self.prompt.last_user_text();
            let passed = graders.checker.passes_tests(&question, &reply.text, tests, &SoleCaller::default()).await;
            return passed.map(|passed| passed.map(f64::from)).map_err(|failure| Error::Refused(failure.reason));
        }
        let Some(reference) = &self.record.reference else { return Ok(Some(0.0)) };
        Ok(Some(match self.grader {
            Grader::Json => json_score(&reply.text, reference),
            Grader::ToolCall => calls_are_right(&reply.tool_calls, reference).into(),
            grader if reply.tool_calls.is_empty() => accepts(grader, &reply.text, answer, reference.as_str()).into(),
            grader => {
                let text = as_text(reply);
                accepts(grader, &text, &Answer::in_text(&text, ""), reference.as_str()).into()
            }
        }))
    }

    async fn ask_judge(&mut self, graders: &Graders<'_>, new: &mut [Outcome]) -> Result<()> {
        let is_needed = self.grader.is_judged() && new.iter().any(|outcome| outcome.attempt.is_some());
        let Some((calls, model)) = graders.judge_of(&self.record).filter(|_| is_needed) else { return Ok(()) };
        self.grade_by(&Judge::new(calls, model, &self.prompt), new).await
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
            outcome.set_grade(score.and_then(Score::new), Some(judge.model()));
            if !is_relative && outcome.correct.is_some() {
                outcome.attempt = None;
            }
        }
        Ok(())
    }
}

/// The text, and then a line for each call to one of the query's own tools, as `name(arguments)`.
pub(super) fn as_text(reply: &Reply) -> String {
    let calls = reply.tool_calls.iter().map(|call| format!("{}({})", call.name, call.arguments));
    let text = Some(reply.text.clone()).filter(|text| !text.is_empty());
    text.into_iter().chain(calls).collect::<Vec<_>>().join("\n")
}
