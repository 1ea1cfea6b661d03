//! What the columns of a table mean: a row for each outcome, or a row for each query and a column for each pair.

use super::{Outcome, Record, Score, record::token_count};
use atlas_router_core::{
    Pair,
    answer::{Answer, pattern},
    estimate_tokens,
};
use csv::StringRecord;
use regex::Regex;
use std::sync::LazyLock;

const QUERY: &[&str] = &["query", "prompt", "question"];
const CORRECT: &[&str] = &["correct", "is_correct", "score"];
/// What data frames and people write for no value.
const NOTHING: [&str; 6] = ["", "-", "na", "n/a", "nan", "null"];

fn key(header: &str) -> String {
    header.trim().to_lowercase().replace([' ', '-', '|'], "_")
}

pub(super) fn is_query(header: &str) -> bool {
    QUERY.contains(&key(header).as_str())
}

pub(super) struct Columns {
    header: StringRecord,
    query: Option<usize>,
    id: Option<usize>,
    task: Option<usize>,
    reference: Option<usize>,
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
    answer: Option<usize>,
    response: Option<usize>,
    probability: Option<usize>,
}

enum Subject {
    InRow { model: usize, tool: Option<usize> },
    InHeader(Pair),
}

/// The header's cells that have not been given a meaning yet.
struct Unclaimed(Vec<String>);

impl Unclaimed {
    /// The column with the first of `names` that any has.
    fn claim(&mut self, prefix: &str, names: &[&str]) -> Result<Option<usize>, String> {
        let Some(name) = names.iter().map(|name| format!("{prefix}{name}")).find(|name| self.0.contains(name)) else {
            return Ok(None);
        };
        let at = self.0.iter().position(|key| *key == name).inspect(|at| self.0[*at].clear());
        if self.0.contains(&name) { Err(format!("two columns are named {name}")) } else { Ok(at) }
    }

    fn outcome(&mut self, subject: Subject, correct: usize, prefix: &str) -> Result<OutcomeColumns, String> {
        Ok(OutcomeColumns {
            subject,
            correct,
            input_tokens: self.claim(prefix, &["input_tokens", "prompt_tokens"])?,
            output_tokens: self.claim(prefix, &["output_tokens", "completion_tokens"])?,
            cached_tokens: self.claim(prefix, &["cached_tokens"])?,
            answer: self.claim(prefix, &["answer"])?,
            response: self.claim(prefix, &["response", "model_response"])?,
            probability: self.claim(prefix, &["probability"])?,
        })
    }
}

impl Columns {
    pub fn new(header: &StringRecord, pairs: &[Pair]) -> Result<Self, String> {
        let mut free = Unclaimed(header.iter().map(key).collect());
        let mut outcomes = Vec::new();
        match (free.claim("", &["model", "model_name"])?, free.claim("", CORRECT)?) {
            (Some(model), Some(correct)) => {
                let tool = free.claim("", &["tool"])?;
                outcomes.push(free.outcome(Subject::InRow { model, tool }, correct, "")?);
            }
            (Some(_), None) if !pairs.is_empty() => {
                return Err("there is a model column, and none named correct".into());
            }
            _ => {
                for (pair, name) in
                    pairs.iter().filter_map(|pair| Some((pair, key(header.iter().find(|cell| pair.is_called(cell))?))))
                {
                    if let Some(correct) = free.claim("", &[&name])? {
                        outcomes.push(free.outcome(Subject::InHeader(pair.clone()), correct, &format!("{name}_"))?);
                    }
                }
            }
        }
        if outcomes.is_empty() && !pairs.is_empty() {
            return Err("there are no columns model and correct, and none named after a model of the pool".into());
        }
        let columns = Self {
            header: header.clone(),
            query: free.claim("", QUERY)?,
            id: free.claim("", &["id", "sample_id"])?,
            task: free.claim("", &["task", "eval_name"])?,
            reference: free.claim("", &["reference", "expected", "target", "answer"])?,
            grader: free.claim("", &["grader"])?,
            claims: free.claim("", &["claims"])?,
            outcomes,
        };
        let unused: Vec<_> =
            header.iter().zip(&free.0).filter(|(_, key)| !key.is_empty()).map(|(name, _)| name).collect();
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
        let filled =
            |row: &StringRecord| row.len() - row.iter().rev().take_while(|cell| cell.trim().is_empty()).count();
        let (named, cut_short) = (filled(&self.header), !self.outcomes.is_empty() && row.len() < filled(&self.header));
        if filled(row) > named.max(self.header.len()) || cut_short {
            let advice = if cut_short { "" } else { ": put text that holds the separator in quotes" };
            return Err(format!("the row has {} cells and the header {named}{advice}", row.len()));
        }
        let text = |at| cell(row, at).map(|text| text.replace("\r\n", "\n"));
        Ok(Record {
            id: text(self.id),
            task: text(self.task),
            query: Some(text(self.query).unwrap_or_default()),
            reference: text(self.reference),
            grader: cell(row, self.grader).map(str::parse).transpose()?,
            claims: cell(row, self.claims).map(|claims| claims.lines().map(Into::into).collect()),
            outcomes: self
                .outcomes
                .iter()
                .filter_map(|columns| columns.read(row).transpose())
                .collect::<Result<_, _>>()?,
            ..Record::default()
        })
    }
}

fn cell(row: &StringRecord, at: Option<usize>) -> Option<&str> {
    row.get(at?).map(str::trim).filter(|text| !text.is_empty())
}

fn value(row: &StringRecord, at: Option<usize>) -> Option<&str> {
    cell(row, at).filter(|text| !NOTHING.iter().any(|nothing| text.eq_ignore_ascii_case(nothing)))
}

impl OutcomeColumns {
    fn read(&self, row: &StringRecord) -> Result<Option<Outcome>, String> {
        let Some(correct) = value(row, Some(self.correct)) else { return Ok(None) };
        let pair = match &self.subject {
            Subject::InHeader(pair) => pair.clone(),
            Subject::InRow { model, tool } => Pair::new(
                cell(row, Some(*model)).ok_or("the model is empty")?,
                value(row, *tool).filter(|tool| !tool.eq_ignore_ascii_case("none")),
            ),
        };
        let count = |at| value(row, at).map(tokens).transpose();
        let (response, output_tokens) = (cell(row, self.response), count(self.output_tokens)?);
        let probability =
            |text| Score::parse(text).map(|Score(share)| share).map_err(|_| "probability must be from 0 to 1");
        let outcome = Outcome {
            model: pair.model,
            tool: pair.tool,
            correct: Some(Score::parse(correct)?),
            input_tokens: count(self.input_tokens)?,
            output_tokens: output_tokens.or(response.map(estimate_tokens)),
            cached_tokens: count(self.cached_tokens)?,
            estimated: output_tokens.is_none(),
            probability: value(row, self.probability).map(probability).transpose()?,
            ..Outcome::default()
        };
        Ok(Some(outcome.with_answer(match self.answer {
            Some(_) => Answer::of(cell(row, self.answer).unwrap_or_default()),
            None => response.map_or(Answer::Open, Answer::in_reply),
        })))
    }
}

/// A count is whole, so a mark before three digits can only group thousands.
fn tokens(text: &str) -> Result<u64, String> {
    static GROUPED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[1-9][0-9]{0,2}([,.'\s][0-9]{3})+$"));
    let plain =
        if GROUPED.is_match(text) { text.replace(|c: char| !c.is_ascii_digit(), "") } else { text.replace(',', ".") };
    token_count(plain.parse().map_err(|_| format!("a token count is a whole number, not {text:.40}"))?)
}
