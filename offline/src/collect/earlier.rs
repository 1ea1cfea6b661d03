//! The log that a command adds to: reading it, joining its rows with the run's queries, and writing it with nothing lost.

use super::query::PendingQuery;
use atlas_router_core::Json;
use atlas_router_profiler::{
    Error, Result,
    log::{self, Grader, Outcome, Record, union},
    make_private, write_privately,
};
use std::{collections::HashMap, path::Path};

/// There are none if the file does not exist. A file that could not be written back whole is refused.
pub(super) fn earlier_records(out: &Path) -> Result<Vec<Record>> {
    if !out.is_file() {
        return Ok(Vec::new());
    }
    let record = |(line, json)| Record::from_line(json).map_err(|cause| Error::line(out, line, cause));
    let records = log::json_lines(out)?.into_iter().map(record).collect::<Result<_>>()?;
    make_private(out)?;
    Ok(records)
}

pub(crate) fn write_lines(out: &Path, lines: impl IntoIterator<Item = Json>) -> Result<()> {
    write_privately(out, |file| {
        for line in lines {
            // JSON that is passed through keeps its layout, in which a line break is only white space.
            writeln!(file, "{}", line.as_str().replace(['\r', '\n'], " "))?;
        }
        Ok(())
    })
}

/// Writes the rows that the run had no part in, and then those of its queries.
pub(super) fn write_log(out: &Path, other_records: &[Record], queries: &[PendingQuery]) -> Result<()> {
    let others = other_records.iter().map(Record::to_line);
    write_lines(out, others.chain(queries.iter().map(|query| query.to_row().to_line())))
}

/// The log's records. Those that no query takes keep their order.
pub(super) struct EarlierRecords {
    records: Vec<Option<Record>>,
    /// By a record's identity.
    positions: HashMap<String, Vec<usize>>,
}

impl EarlierRecords {
    pub fn new(records: Vec<Record>) -> Self {
        let mut positions: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, record) in records.iter().enumerate() {
            positions.entry(record.identity()).or_default().push(at);
        }
        Self { records: records.into_iter().map(Some).collect(), positions }
    }

    /// The last row of the same query, unless it has another reply of one of `record`'s pairs.
    pub fn take(&mut self, record: &Record) -> Option<Record> {
        let positions = self.positions.get_mut(&record.identity())?;
        let taken = self.records[*positions.last()?].take_if(|old| has_same_replies(record, old))?;
        positions.pop();
        Some(taken)
    }

    pub fn into_rest(self) -> Vec<Record> {
        self.records.into_iter().flatten().collect()
    }
}

fn has_same_replies(record: &Record, old: &Record) -> bool {
    let lacks_pair = |old: &Outcome| record.outcomes.iter().all(|outcome| outcome.pair() != old.pair());
    let has_reply = |old: &Outcome| record.outcomes.iter().any(|outcome| is_same_run(outcome, old));
    old.outcomes.iter().all(|old| lacks_pair(old) || has_reply(old))
}

fn is_same_run(outcome: &Outcome, other: &Outcome) -> bool {
    outcome.pair() == other.pair() && outcome.reply == other.reply && outcome.tool_calls == other.tool_calls
}

/// Gives `record` whatever only the earlier row of its query has.
pub(super) fn absorb(record: &mut Record, old: Record) {
    record.id = record.id.take().or(old.id);
    record.task = record.task.take().or(old.task);
    record.image = record.image.take().or(old.image);
    record.whole_request = record.whole_request.take().or(old.whole_request);
    record.tenant = record.tenant.take().or(old.tenant);
    record.may_use = record.may_use.take().or(old.may_use);
    record.time = record.time.take().or(old.time);
    record.reference = record.reference.take().or(old.reference);
    record.tests = record.tests.take().or(old.tests);
    record.claims = record.claims.take().or(old.claims);
    record.rubric = record.rubric.take().or(old.rubric);
    record.grader = record.grader.or(old.grader);
    record.original = joined(record.original.take(), old.original);

    let has_same_grader = record.grader == old.grader;
    let own_count = record.outcomes.len();
    for old in old.outcomes {
        let Some(outcome) = record.outcomes[..own_count].iter_mut().find(|outcome| is_same_run(outcome, &old)) else {
            record.outcomes.push(old);
            continue;
        };
        let keeps_verdict = has_same_grader && old.has_verdict() && !outcome.has_verdict();
        if keeps_verdict {
            outcome.set_grade(old.correct, old.judge.as_deref());
        }
        absorb_outcome(outcome, old);
    }
}

/// Gives `outcome` the keys and the grades of the one whose place it takes.
pub(super) fn absorb_outcome(outcome: &mut Outcome, mut old: Outcome) {
    old.set_grade(None, None);
    outcome.add_earlier_grades(old.earlier_grades);
    outcome.original = joined(outcome.original.take(), old.original);
}

fn joined(original: Option<Json>, old: Option<Json>) -> Option<Json> {
    original.into_iter().chain(old).reduce(|original, old| union(&original, &old))
}

impl PendingQuery {
    /// Goes on from the log's row of this query. If that was graded in another way, it is to be graded anew,
    /// and a wanted pair whose reply it lacks is run again.
    pub(super) fn resume(&mut self, old: Record) {
        // The log's outcomes were graded by its own rubric.
        self.record.rubric.take_if(|_| old.rubric.is_some());
        absorb(&mut self.record, old.clone());
        if !self.is_graded_like(&old) {
            for outcome in &mut self.record.outcomes {
                if outcome.kept_reply().is_some() || self.wanted.contains(&outcome.pair()) && !gave_nothing(outcome) {
                    outcome.set_grade(None, None);
                }
            }
            self.superseded = Some(old);
        }
        let grader = self.grader;
        self.unrun = self.record.outcomes.extract_if(.., |outcome| needs_a_run(outcome, grader)).collect();
    }

    pub(super) fn is_graded_like(&self, other: &Record) -> bool {
        other.reference == self.record.reference
            && (other.tests == self.record.tests || self.grader != Grader::Tests)
            && other.claims == self.record.claims
            && other.grader.is_none_or(|grader| grader == self.grader)
    }

    /// Lets the new grading take the old row's place, once every outcome that had a grade has one again.
    pub(super) fn commit_new_grades(&mut self) {
        let has_grade = |old: &Outcome| {
            self.record.outcomes.iter().any(|outcome| outcome.pair() == old.pair() && outcome.correct.is_some())
        };
        self.superseded.take_if(|old| old.outcomes.iter().all(|old| old.correct.is_none() || has_grade(old)));
    }

    /// What the log is to hold of this query.
    pub(crate) fn to_row(&self) -> Record {
        let Some(mut row) = self.superseded.clone() else {
            let mut row = self.record.clone();
            row.outcomes.extend(self.unrun.iter().cloned());
            return row;
        };
        // The replies of other pairs are kept too. They have no grades, so that one row never mixes two gradings.
        let mut added = self.record.outcomes.clone();
        added.retain(|outcome| row.outcomes.iter().all(|old| old.pair() != outcome.pair()));
        for outcome in &mut added {
            outcome.set_grade(None, None);
        }
        row.outcomes.extend(added);
        row
    }
}

/// Such an outcome is wrong by every grader.
fn gave_nothing(outcome: &Outcome) -> bool {
    outcome.answer == Some(None) && outcome.correct.is_some_and(|score| score.get() == 0.0)
}

/// It has no grade, and nothing that this grader could grade.
fn needs_a_run(outcome: &Outcome, grader: Grader) -> bool {
    let can_be_graded = outcome.kept_reply().is_some()
        || grader.is_judged() && outcome.attempt.is_some()
        || grader == Grader::Consensus && outcome.answer.is_some();
    outcome.correct.is_none() && !can_be_graded
}
