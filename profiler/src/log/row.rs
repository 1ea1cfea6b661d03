//! A logged query as routing sees it: no id, no reference, and pairs by their position.

use super::{Outcome, Record, Score};
use crate::view;
use atlas_router_core::{Needs, Pair, Usage, answer::Answer};
use foldhash::HashMap;
use sha2::{Digest, Sha256};

/// Where a log has neither a count nor the reply.
pub(super) const ASSUMED_OUTPUT_TOKENS: u64 = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// The text by which it is routed.
    pub text: String,
    /// Of the whole conversation: the same in every log and on every machine.
    pub hash: u64,
    pub needs: Needs,
    /// For reports alone.
    pub task: Option<String>,
    /// In order of pair.
    pub outcomes: Vec<Graded>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Graded {
    pub pair: usize,
    pub correct: f64,
    pub usage: Usage,
    pub answer: Answer,
    /// For served traffic, the chance that this pair was the one run.
    pub probability: Option<f64>,
}

impl Graded {
    /// How many queries this outcome stands for.
    pub fn weight(&self) -> f64 {
        self.probability.map_or(1.0, f64::recip)
    }
}

/// What was assumed or passed over on the way from records to rows.
#[derive(Default)]
pub(super) struct Remarks {
    pub estimated: usize,
    pub selected: usize,
    pub unknown: Vec<Pair>,
}

/// A model's name to its pairs' tools and positions.
pub(super) type Positions<'a> = HashMap<&'a str, Vec<(Option<&'a str>, usize)>>;

impl Row {
    pub(super) fn new(mut record: Record, positions: &Positions) -> Result<(Self, Remarks), String> {
        let prompt = record.take_prompt()?;
        let (needs, mut remarks) = (prompt.needs(), Remarks::default());
        let mut outcomes = Vec::with_capacity(record.outcomes.len());
        for outcome in record.outcomes {
            let tool = outcome.tool.as_deref().filter(|tool| !tool.is_empty());
            let known =
                positions.get(outcome.model.as_str()).and_then(|tools| tools.iter().find(|(own, _)| *own == tool));
            match (known, outcome.correct) {
                (None, _) => remarks.unknown.push(outcome.pair()),
                (_, None) => {}
                _ if outcome.selected => remarks.selected += 1,
                (Some((_, pair)), Some(Score(correct))) => {
                    outcomes.push(graded(*pair, correct, outcome, needs.tokens)?)
                }
            }
        }
        remarks.estimated = outcomes.iter().filter(|outcome| outcome.usage.estimated).count();
        outcomes.sort_by_key(|outcome| outcome.pair);
        let mut hash = Sha256::new();
        for message in &prompt.messages {
            hash.update(message.text().trim().as_bytes());
            hash.update([0]);
        }
        let hash = hash.finalize().iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte));
        Ok((Self { text: view(&prompt.messages).into_owned(), hash, needs, task: record.task, outcomes }, remarks))
    }

    pub fn outcome(&self, pair: usize) -> Option<&Graded> {
        self.outcomes.binary_search_by_key(&pair, |outcome| outcome.pair).ok().map(|at| &self.outcomes[at])
    }

    pub fn is_served(&self) -> bool {
        self.outcomes.iter().any(|outcome| outcome.probability.is_some())
    }

    /// Rows of one query go to one fold, so that a repeat cannot leak into its own test.
    pub fn fold(&self, folds: usize) -> usize {
        (self.hash % folds as u64) as usize
    }

    /// Adds a row to those of the same query: into the first that has none of its pairs, or else as a repeat.
    pub(super) fn join(mut self, repeats: &mut Vec<Self>) {
        // Looking further back would take quadratic time on a query that repeats endlessly.
        let recent = repeats.len().saturating_sub(64);
        let lacks =
            |row: &&mut Self| !row.is_served() && self.outcomes.iter().all(|new| row.outcome(new.pair).is_none());
        match repeats[recent..].iter_mut().find(lacks).filter(|_| !self.is_served()) {
            Some(row) => {
                row.outcomes.append(&mut self.outcomes);
                row.outcomes.sort_by_key(|outcome| outcome.pair);
            }
            None => repeats.push(self),
        }
    }
}

fn graded(pair: usize, correct: f64, outcome: Outcome, query_tokens: u64) -> Result<Graded, String> {
    if outcome.probability.is_some_and(|probability| !(1e-9..=1.0).contains(&probability)) {
        return Err("`probability` must be above 0 and at most 1".into());
    }
    let usage = Usage {
        input_tokens: outcome.input_tokens.unwrap_or(query_tokens),
        output_tokens: outcome.output_tokens.unwrap_or(ASSUMED_OUTPUT_TOKENS),
        cached_tokens: outcome.cached_tokens.unwrap_or(0),
        estimated: outcome.estimated || outcome.input_tokens.is_none() || outcome.output_tokens.is_none(),
    };
    let answer = outcome.answer.map_or(Answer::Open, |answer| Answer::of(answer.as_deref().unwrap_or_default()));
    Ok(Graded { pair, correct, usage, answer, probability: outcome.probability })
}
