//! The `consensus` grader at work: a vote where that will do, and the judge where there is one and answers differ.

use super::{
    consensus::Ballots,
    judge::Judge,
    query::{Graders, PendingQuery},
};
use atlas_router_profiler::{
    Error, Result,
    log::{CONSENSUS, Grader, Labeller, Outcome, Score},
};
use sha2::{Digest, Sha256};

/// The judge also reads one in this many of the queries on which all agree, to learn how often all are wrong.
const AUDIT_ONE_IN: u8 = 4;
/// Fewer audits say too little.
const FEWEST_AUDITS: usize = 5;
/// If the judge has left more of its queries than this unsettled, the rest are no fair sample.
const MOST_UNSETTLED: f64 = 0.1;

impl PendingQuery {
    /// Grades all the outcomes anew, since each depends on the others. Nothing changes if nothing can decide.
    pub(super) async fn settle(&mut self, graders: &Graders<'_>) -> Result<()> {
        let outcomes = &self.record.outcomes;
        let ballots = Ballots::of(outcomes, &self.prompt);
        let prices: Vec<f64> = outcomes.iter().map(|outcome| graders.price_of(&outcome.model)).collect();
        let mut scores = ballots.vote(&prices);
        let mut labeller = CONSENSUS;
        if let Some((calls, model)) = graders.judge_of(&self.record).filter(|_| self.needs_judge(&ballots)) {
            let attempts = ballots.text_of_each_camp();
            if let Some(verdicts) = Judge::new(calls, model, &self.prompt).relative(&attempts).await? {
                scores = Some(ballots.spread(verdicts));
                labeller = model;
            }
        }
        // Verdicts that were paid for stand until there are new ones.
        let was_judged = outcomes.iter().any(|outcome| Labeller::of(outcome) == Labeller::Judge);
        if labeller == CONSENSUS && was_judged {
            return Ok(());
        }
        if !graders.knows_prices() && scores.is_some() && ballots.camps.len() > 1 {
            return Err(Error::Refused("a vote weighs each model by its price: give --pool".into()));
        }
        // Where a new reply makes a vote impossible, the last one stands.
        if let Some(scores) = scores {
            label(&mut self.record.outcomes, &scores, labeller);
        }
        Ok(())
    }

    /// Whether it lacks grades, or has a vote's where a judge is now at hand.
    pub(crate) fn is_unsettled(&self, has_judge: bool) -> bool {
        let outcomes = &self.record.outcomes;
        let is_by_vote = outcomes.iter().any(|outcome| Labeller::of(outcome) == Labeller::Consensus);
        let could_be_judged = || has_judge && is_by_vote && self.needs_judge(&Ballots::of(outcomes, &self.prompt));
        outcomes.iter().any(|outcome| outcome.correct.is_none()) || could_be_judged()
    }

    /// Whether a judge is at hand, and would be asked about this query.
    pub(super) fn is_for_judge(&self, graders: &Graders<'_>) -> bool {
        graders.judge_of(&self.record).is_some() && self.needs_judge(&Ballots::of(&self.record.outcomes, &self.prompt))
    }

    fn needs_judge(&self, ballots: &Ballots) -> bool {
        !ballots.camps.is_empty() && (!ballots.is_unanimous() || self.is_audited())
    }

    fn is_audited(&self) -> bool {
        Sha256::digest(self.record.identity())[0].is_multiple_of(AUDIT_ONE_IN)
    }
}

fn label(outcomes: &mut [Outcome], scores: &[f64], labeller: &str) {
    for (outcome, score) in outcomes.iter_mut().zip(scores) {
        outcome.set_grade(Score::new(*score), Some(labeller));
    }
}

/// Gives the unanimous answers that the judge did not read its mean score on those that it did. Their grades then say
/// how often agreement is right, and may train a policy.
pub(crate) fn calibrate_unanimous(queries: &mut [PendingQuery], judge: &str) {
    let mut audits = Vec::new();
    let mut unread = Vec::new();
    let mut sent = 0.0;
    let mut unsettled = 0.0;
    let could_be_judged = |query: &&mut PendingQuery| {
        query.grader == Grader::Consensus && query.superseded.is_none() && query.record.allows_model(judge)
    };
    for query in queries.iter_mut().filter(could_be_judged) {
        let outcomes = &query.record.outcomes;
        let Some(first) = outcomes.first() else { continue };
        let ballots = Ballots::of(outcomes, &query.prompt);
        if !query.needs_judge(&ballots) {
            unread.push((query, ballots));
            continue;
        }
        sent += 1.0;
        if Labeller::of(first) != Labeller::Judge {
            unsettled += 1.0;
        } else if ballots.is_unanimous() {
            audits.extend(outcomes[ballots.camps[0][0]].correct.map(Score::get));
        }
    }
    if audits.len() < FEWEST_AUDITS || unsettled > MOST_UNSETTLED * sent {
        return;
    }
    let mean = audits.iter().sum::<f64>() / audits.len() as f64;
    let labeller = format!("{CONSENSUS}, checked by {judge}");
    for (query, ballots) in unread {
        label(&mut query.record.outcomes, &ballots.spread([mean]), &labeller);
    }
}
