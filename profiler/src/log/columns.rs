//! What the columns of a table mean: a row for each outcome, or a row for each query and a column for each pair.

use super::{
    count::{self, Decimals},
    record::{Outcome, Record, Score},
};
use atlas_router_core::{Pair, answer::Answer, estimate_tokens};
use csv::StringRecord;

/// The names that the column of queries may have, in order of preference.
const QUERY: &[&str] = &["query", "prompt", "question"];
/// The names that the column of scores may have, in order of preference.
const CORRECT: &[&str] = &["correct", "is_correct", "score"];

/// A header cell without the differences of spelling that do not matter.
fn key(header: &str) -> String {
    header.trim().to_lowercase().replace([' ', '-', '|'], "_")
}

pub(super) fn is_query(header: &str) -> bool {
    QUERY.contains(&key(header).as_str())
}

pub(super) struct Columns {
    header: StringRecord,
    decimals: Decimals,
    query: Option<usize>,
    id: Option<usize>,
    task: Option<usize>,
    reference: Option<usize>,
    image: Option<usize>,
    tests: Option<usize>,
    grader: Option<usize>,
    claims: Option<usize>,
    outcomes: Vec<OutcomeColumns>,
}

struct OutcomeColumns {
    subject: Subject,
    correct: usize,
    input_tokens: Option<usize>,
    output_tokens: Option<usize>,
    cached_tokens: Option<usize>,
    latency_ms: Option<usize>,
    answer: Option<usize>,
    response: Option<usize>,
    probability: Option<usize>,
}

/// Where a table says which pair an outcome is of.
enum Subject {
    InRow { model: usize, tool: Option<usize> },
    InHeader(Pair),
}

/// The header's cells that have not been given a meaning yet.
struct Unclaimed {
    /// One for each column. A claimed column's is empty.
    keys: Vec<String>,
}

impl Unclaimed {
    /// The column with the first of `names` that any has.
    fn claim(&mut self, names: &[&str]) -> Result<Option<usize>, String> {
        self.claim_prefixed("", names)
    }

    fn claim_prefixed(&mut self, prefix: &str, names: &[&str]) -> Result<Option<usize>, String> {
        for name in names {
            let name = format!("{prefix}{name}");
            let Some(at) = self.keys.iter().position(|key| *key == name) else { continue };
            self.keys[at].clear();
            if self.keys.contains(&name) {
                return Err(format!("two columns are named {name}"));
            }
            return Ok(Some(at));
        }
        Ok(None)
    }

    /// One set of columns where each row names its pair, or else a set for each pair that the header names.
    fn claim_outcomes(&mut self, header: &StringRecord, pairs: &[Pair]) -> Result<Vec<OutcomeColumns>, String> {
        let model = self.claim(&["model", "model_name"])?;
        let correct = self.claim(CORRECT)?;
        if let Some(model) = model
            && let Some(correct) = correct
        {
            let tool = self.claim(&["tool"])?;
            return Ok(vec![self.claim_outcome(Subject::InRow { model, tool }, correct, "")?]);
        }
        // A file of queries is read against no pairs, and needs no outcomes.
        if pairs.is_empty() {
            return Ok(Vec::new());
        }
        if model.is_some() {
            return Err("there is a model column, and none named correct".into());
        }

        let mut outcomes = Vec::new();
        for pair in pairs {
            let Some(cell) = header.iter().find(|cell| pair.is_called(cell)) else { continue };
            let name = key(cell);
            if let Some(correct) = self.claim(&[&name])? {
                outcomes.push(self.claim_outcome(Subject::InHeader(pair.clone()), correct, &format!("{name}_"))?);
            }
        }
        if outcomes.is_empty() {
            return Err("there are no columns model and correct, and none named after a model of the pool".into());
        }
        Ok(outcomes)
    }

    fn claim_outcome(&mut self, subject: Subject, correct: usize, prefix: &str) -> Result<OutcomeColumns, String> {
        Ok(OutcomeColumns {
            subject,
            correct,
            input_tokens: self.claim_prefixed(prefix, &["input_tokens", "prompt_tokens"])?,
            output_tokens: self.claim_prefixed(prefix, &["output_tokens", "completion_tokens"])?,
            cached_tokens: self.claim_prefixed(prefix, &["cached_tokens"])?,
            latency_ms: self.claim_prefixed(prefix, &["latency_ms"])?,
            answer: self.claim_prefixed(prefix, &["answer"])?,
            response: self.claim_prefixed(prefix, &["response", "model_response", "reply"])?,
            probability: self.claim_prefixed(prefix, &["probability"])?,
        })
    }
}

impl Columns {
    pub fn new(header: &StringRecord, pairs: &[Pair], decimals: Decimals) -> Result<Self, String> {
        let mut free = Unclaimed { keys: header.iter().map(key).collect() };
        let outcomes = free.claim_outcomes(header, pairs)?;
        let columns = Self {
            header: header.clone(),
            decimals,
            query: free.claim(QUERY)?,
            id: free.claim(&["id", "sample_id"])?,
            task: free.claim(&["task", "eval_name"])?,
            reference: free.claim(&["reference", "expected", "target", "answer"])?,
            image: free.claim(&["image"])?,
            tests: free.claim(&["tests"])?,
            grader: free.claim(&["grader"])?,
            claims: free.claim(&["claims"])?,
            outcomes,
        };
        let mut unused = Vec::new();
        for (name, key) in header.iter().zip(&free.keys) {
            if !key.is_empty() {
                unused.push(name);
            }
        }
        if !unused.is_empty() {
            tracing::warn!("these columns are not used: {}", unused.join(", "));
        }
        Ok(columns)
    }

    /// Files that were joined together repeat their header.
    pub fn is_header(&self, row: &StringRecord) -> bool {
        row.iter().map(|cell| cell.trim_start_matches('\u{feff}')).eq(&self.header)
    }

    pub fn record(&self, row: &StringRecord) -> Result<Record, String> {
        self.check_length(row)?;
        let text = |at| cell(row, at).map(|text| text.replace("\r\n", "\n"));
        let mut record = Record {
            id: text(self.id),
            task: text(self.task),
            query: Some(text(self.query).unwrap_or_default()),
            reference: text(self.reference).map(super::Reference::Text),
            image: text(self.image),
            tests: text(self.tests),
            grader: cell(row, self.grader).map(str::parse).transpose()?,
            claims: cell(row, self.claims).map(|claims| claims.lines().map(Into::into).collect()),
            ..Record::default()
        };
        for columns in &self.outcomes {
            if let Some(outcome) = columns.read(row, &self.header, self.decimals)? {
                record.outcomes.push(outcome);
            }
        }
        Ok(record)
    }

    /// A row of a query file may stop early. One of a log may not, and no row may run past the header.
    fn check_length(&self, row: &StringRecord) -> Result<(), String> {
        let cells = row.len();
        let named = filled_length(&self.header);
        if !self.outcomes.is_empty() && cells < named {
            return Err(format!("the row has {cells} cells and the header {named}"));
        }
        if filled_length(row) > self.header.len() {
            return Err(format!(
                "the row has {cells} cells and the header {named}: put text that holds the separator in quotes"
            ));
        }
        Ok(())
    }
}

/// The number of cells, without the blank ones at the end.
fn filled_length(row: &StringRecord) -> usize {
    let trailing_blanks = row.iter().rev().take_while(|cell| cell.trim().is_empty()).count();
    row.len() - trailing_blanks
}

/// A cell's text, unless it is blank or the table has no such column.
fn cell(row: &StringRecord, at: Option<usize>) -> Option<&str> {
    let text = row.get(at?)?.trim();
    if text.is_empty() { None } else { Some(text) }
}

/// As `cell`, where a word for no value also counts as blank.
fn value(row: &StringRecord, at: Option<usize>) -> Option<&str> {
    cell(row, at).filter(|text| !count::is_nothing(text))
}

impl OutcomeColumns {
    /// `None` where the row has no score in these columns.
    fn read(&self, row: &StringRecord, header: &StringRecord, decimals: Decimals) -> Result<Option<Outcome>, String> {
        let in_column = |at, cause| format!("`{}`: {cause}", cell(header, at).unwrap_or_default());
        let tokens = |at| {
            let tokens = value(row, at).map(|text| count::tokens_in(text, decimals));
            tokens.transpose().map_err(|cause| in_column(at, cause))
        };
        let latency = |at| {
            let latency = value(row, at).map(|text| count::latency_in(text, decimals));
            latency.transpose().map_err(|cause| in_column(at, cause))
        };
        let Some(correct) = value(row, Some(self.correct)) else { return Ok(None) };
        let pair = self.subject.pair(row)?;
        let response = cell(row, self.response);
        let output_tokens = tokens(self.output_tokens)?;
        let outcome = Outcome {
            model: pair.model,
            tool: pair.tool,
            correct: Some(Score::parse(correct).map_err(|cause| in_column(Some(self.correct), cause))?),
            input_tokens: tokens(self.input_tokens)?,
            output_tokens: output_tokens.or(response.map(estimate_tokens)),
            cached_tokens: tokens(self.cached_tokens)?,
            latency_ms: latency(self.latency_ms)?,
            estimated: output_tokens.is_none(),
            reply: response.map(|response| response.replace("\r\n", "\n")),
            probability: probability(row, self.probability)?,
            ..Outcome::default()
        };
        let answer = self.answer.map_or(Answer::Open, |at| Answer::of(cell(row, Some(at)).unwrap_or_default()));
        Ok(Some(outcome.with_answer(answer)))
    }
}

impl Subject {
    fn pair(&self, row: &StringRecord) -> Result<Pair, String> {
        match self {
            Self::InHeader(pair) => Ok(pair.clone()),
            Self::InRow { model, tool } => {
                let model = cell(row, Some(*model)).ok_or("the model is empty")?;
                let tool = value(row, *tool).filter(|tool| !tool.eq_ignore_ascii_case("none"));
                Ok(Pair::new(model, tool))
            }
        }
    }
}

fn probability(row: &StringRecord, at: Option<usize>) -> Result<Option<f64>, String> {
    let Some(text) = value(row, at) else { return Ok(None) };
    let Score(share) = Score::parse(text).map_err(|_| "probability must be from 0 to 1")?;
    Ok(Some(share))
}
