//! A logged query as routing sees it: no id, no reference, and pairs by their position.

use super::{ExampleRunner, Labeller, Outcome, Record, Score};
use crate::View;
use atlas_router_core::{Checks, Needs, Offer, Pair, Permission, Prompt, Usage, answer::Answer, estimate_tokens};
use atlas_router_dialect::chat::TaskParameters;
use foldhash::HashMap;
use sha2::{Digest, Sha256};

/// Where a log has neither a count nor the reply.
pub(super) const ASSUMED_OUTPUT_TOKENS: u64 = 200;
/// An outcome's weight is one over its probability, and this keeps that finite.
const LEAST_PROBABILITY: f64 = 1e-9;
/// How many rows of a query a new one may join. Looking further back would take quadratic time on endless repeats.
const JOINABLE_REPEATS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub view: View,
    /// Of the whole conversation: the same in every log and on every machine.
    pub hash: u64,
    pub needs: Needs,
    /// For reports alone.
    pub task: Option<String>,
    pub tenant: Option<String>,
    pub may_use: Option<Permission>,
    pub labeller: Labeller,
    /// In order of pair.
    pub outcomes: Vec<Graded>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Graded {
    pub pair: usize,
    pub correct: f64,
    pub usage: Usage,
    pub answer: Answer,
    pub checks: Checks,
    pub latency_ms: Option<f64>,
    /// For served traffic, the chance that this pair was the one run.
    pub probability: Option<f64>,
}

impl Graded {
    /// How many queries this outcome stands for.
    pub fn weight(&self) -> f64 {
        self.probability.map_or(1.0, f64::recip)
    }
}

/// What was assumed or skipped on the way from records to rows.
#[derive(Default)]
pub(super) struct Remarks {
    /// Outcomes whose token counts are guesses.
    pub estimated: usize,
    /// Outcomes that were left out because they are no fair sample of their pair.
    pub selected: usize,
    /// It names an image file, which only a query file may.
    pub names_image: bool,
    /// The pair of each outcome that was left out because its pair has no position.
    pub unknown: Vec<Pair>,
}

/// A model's name to its pairs' tools and positions.
pub(super) type Positions<'a> = HashMap<&'a str, Vec<(Option<&'a str>, usize)>>;

impl Row {
    pub(super) fn new(
        record: Record,
        positions: &Positions,
        runner: Option<&dyn ExampleRunner>,
    ) -> Result<(Self, Remarks), String> {
        let prompt = record.prompt()?;
        let has_examples = runner.is_some_and(|runner| runner.has_examples(&prompt.last_user_text()));
        let needs = Needs { has_examples, ..prompt.needs() };
        let names_image = record.image.as_ref().is_some_and(|name| !name.trim().is_empty());
        let mut remarks = Remarks { names_image, ..Remarks::default() };
        let mut labeller = Labeller::Given;
        let mut outcomes = Vec::with_capacity(record.outcomes.len());
        for outcome in record.outcomes {
            let Some(pair) = position_of(&outcome, positions) else {
                remarks.unknown.push(outcome.pair());
                continue;
            };
            let Some(Score(correct)) = outcome.correct else { continue };
            if outcome.selected {
                remarks.selected += 1;
                continue;
            }
            labeller = labeller.max(Labeller::of(&outcome));
            let evidence = outcome.evidence(&prompt, runner)?;
            outcomes.push(graded(pair, correct, outcome, evidence, needs.tokens)?);
        }
        remarks.estimated = outcomes.iter().filter(|outcome| outcome.usage.estimated).count();
        outcomes.sort_by_key(|outcome| outcome.pair);

        let view = View::of(&prompt);
        let hash = conversation_hash(&prompt);
        Ok((
            Self {
                view,
                hash,
                needs,
                task: record.task,
                tenant: record.tenant,
                may_use: record.may_use,
                labeller,
                outcomes,
            },
            remarks,
        ))
    }

    pub fn outcome(&self, pair: usize) -> Option<&Graded> {
        let at = self.outcomes.binary_search_by_key(&pair, |outcome| outcome.pair).ok()?;
        Some(&self.outcomes[at])
    }

    pub fn allows(&self, offer: &Offer) -> bool {
        self.may_use.as_ref().is_none_or(|permission| permission.allows(offer))
    }

    /// Whether it comes from served traffic, where the router chose which pair ran.
    pub fn is_served(&self) -> bool {
        self.outcomes.iter().any(|outcome| outcome.probability.is_some())
    }

    /// Rows of one query go to one fold, so that a repeat cannot leak into its own test.
    pub fn fold(&self, folds: usize) -> usize {
        (self.hash % folds as u64) as usize
    }

    /// Adds a row to those of the same query: into the first that has none of its pairs, or else as a repeat.
    pub(super) fn join(self, repeats: &mut Vec<Self>) {
        let first_joinable = repeats.len().saturating_sub(JOINABLE_REPEATS);
        for row in &mut repeats[first_joinable..] {
            if self.can_join(row) {
                row.labeller = row.labeller.max(self.labeller);
                row.outcomes.extend(self.outcomes);
                row.outcomes.sort_by_key(|outcome| outcome.pair);
                return;
            }
        }
        repeats.push(self);
    }

    fn can_join(&self, other: &Self) -> bool {
        if self.is_served() || other.is_served() {
            return false;
        }
        self.outcomes.iter().all(|outcome| other.outcome(outcome.pair).is_none())
    }
}

fn position_of(outcome: &Outcome, positions: &Positions) -> Option<usize> {
    let wanted_tool = outcome.tool.as_deref().filter(|tool| !tool.is_empty());
    let pairs_of_model = positions.get(outcome.model.as_str())?;
    let (_, position) = pairs_of_model.iter().find(|(tool, _)| *tool == wanted_tool)?;
    Some(*position)
}

/// The first bytes of a SHA-256 of the messages' texts and images, each ended by a zero, and of any tools and format.
pub fn conversation_hash(prompt: &Prompt) -> u64 {
    let mut hasher = Sha256::new();
    for message in &prompt.messages {
        hasher.update(message.text().trim().as_bytes());
        for part in &message.parts {
            if let atlas_router_core::Part::Image(url) = part {
                hasher.update(url.to_str().as_bytes());
            }
        }
        hasher.update([0]);
    }
    hasher.update(TaskParameters::of(&prompt.parameters).identity());
    let mut first_bytes = [0; size_of::<u64>()];
    first_bytes.copy_from_slice(&hasher.finalize()[..size_of::<u64>()]);
    u64::from_be_bytes(first_bytes)
}

fn graded(
    pair: usize,
    correct: f64,
    outcome: Outcome,
    (answer, checks): (Answer, Checks),
    query_tokens: u64,
) -> Result<Graded, String> {
    if outcome.probability.is_some_and(|probability| !(LEAST_PROBABILITY..=1.0).contains(&probability)) {
        return Err("`probability` must be above 0 and at most 1".into());
    }
    let usage = Usage {
        input_tokens: outcome.input_tokens.unwrap_or(query_tokens),
        output_tokens: outcome
            .output_tokens
            .or_else(|| outcome.reply.as_deref().map(estimate_tokens))
            .unwrap_or(ASSUMED_OUTPUT_TOKENS),
        ..outcome.usage()
    };
    Ok(Graded {
        pair,
        correct,
        usage,
        answer,
        checks,
        latency_ms: outcome.latency_ms,
        probability: outcome.probability,
    })
}
