//! One line of an outcome log or a query file.

use super::{Criterion, EarlierGrade, Grader, LoggedCall, Reference, WholeTask, count};
use atlas_router_core::{Checks, Json, Pair, Permission, Usage, answer::Answer};
use atlas_router_dialect::WholeRequest;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct Record {
    #[serde(deserialize_with = "text", skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(deserialize_with = "text", skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(alias = "prompt", skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// In a query file, the name of an image file beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// In the shape of Chat Completions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_choice: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallel_tool_calls: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<Json>,
    /// What is replayed. The fields above are then its outline, by which people and other programs know the query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole_request: Option<WholeRequest>,
    /// The line is an agent's task, and no query. Any request in it is the task's last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole_task: Option<WholeTask>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
    /// Python that a right reply passes.
    #[serde(deserialize_with = "tests", skip_serializing_if = "Option::is_none")]
    pub tests: Option<String>,
    #[serde(deserialize_with = "text", skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Without it, the query may be shown to every model and tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_use: Option<Permission>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grader: Option<Grader>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claims: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rubric: Option<Vec<Criterion>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outcomes: Vec<Outcome>,
    /// The line as it was read, if it is to be written back.
    #[serde(skip)]
    pub original: Option<Json>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub model: String,
    pub tool: Option<String>,
    /// Null where the outcome is missing. The field itself is required, so that a misspelling is noticed.
    #[serde(deserialize_with = "Option::deserialize")]
    pub correct: Option<Score>,
    #[serde(default, deserialize_with = "count::tokens")]
    pub input_tokens: Option<u64>,
    #[serde(default, deserialize_with = "count::tokens")]
    pub output_tokens: Option<u64>,
    #[serde(default, deserialize_with = "count::tokens", skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<u64>,
    #[serde(default, deserialize_with = "count::tokens", skip_serializing_if = "Option::is_none")]
    pub cache_write_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_uses: Option<u32>,
    /// For the calls that the pair's tool made to another model.
    #[serde(default, deserialize_with = "helper_cost", skip_serializing_if = "Option::is_none")]
    pub helper_cost_usd: Option<f64>,
    /// From the start of the pair's run to the end of its reply.
    #[serde(default, deserialize_with = "count::latency", skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// Null where the pair gave no answer; absent where its reply was open-ended, or was not kept.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub answer: Option<Option<String>>,
    /// The whole text.
    #[serde(default, deserialize_with = "text", skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
    /// The reply's calls to the query's own tools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<Vec<LoggedCall>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<Checks>,
    /// The model that labelled this outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<String>,
    /// What the judge read, so that a pair added later can be judged beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<String>,
    /// That serving chose this pair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probability: Option<f64>,
    /// Serving chose this pair after seeing other calls' results, so the outcome is no fair sample of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub selected: bool,
    /// The grades that it had before it was graded differently.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_grades: Vec<EarlierGrade>,
    /// The object as it was read, if it is to be written back.
    #[serde(skip)]
    pub original: Option<Json>,
}

impl Outcome {
    pub fn new(pair: &Pair, score: f64, usage: Usage) -> Self {
        Self {
            model: pair.model.clone(),
            tool: pair.tool.clone(),
            correct: Some(Score(score)),
            input_tokens: Some(usage.input_tokens),
            output_tokens: Some(usage.output_tokens),
            cached_tokens: Some(usage.cached_tokens).filter(|cached| *cached > 0),
            cache_write_tokens: Some(usage.cache_write_tokens).filter(|written| *written > 0),
            tool_uses: pair.tool.is_some().then_some(usage.tool_uses),
            helper_cost_usd: Some(usage.helper_usd).filter(|usd| *usd > 0.0),
            estimated: usage.estimated,
            ..Self::default()
        }
    }

    pub fn with_answer(self, answer: Answer) -> Self {
        let answer = match answer {
            Answer::Missing => Some(None),
            Answer::Open => None,
            Answer::Value(value) => Some(Some(value.to_string())),
        };
        Self { answer, ..self }
    }

    /// To the millisecond, rounded up.
    pub fn with_latency(self, latency_ms: Option<f64>) -> Self {
        Self { latency_ms: latency_ms.map(f64::ceil), ..self }
    }

    /// A count that the log lacks is 0, and uses of a tool that it did not count are one.
    pub fn usage(&self) -> Usage {
        Usage {
            input_tokens: self.input_tokens.unwrap_or(0),
            output_tokens: self.output_tokens.unwrap_or(0),
            cached_tokens: self.cached_tokens.unwrap_or(0),
            cache_write_tokens: self.cache_write_tokens.unwrap_or(0),
            reasoning_tokens: 0,
            tool_uses: self.tool_uses.unwrap_or(1),
            helper_usd: self.helper_cost_usd.unwrap_or(0.0),
            estimated: self.estimated || self.input_tokens.is_none() || self.output_tokens.is_none(),
        }
    }

    pub fn pair(&self) -> Pair {
        Pair::new(&self.model, self.tool.as_deref().filter(|tool| !tool.is_empty()))
    }
}

/// From 0 (wrong) to 1 (right).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score(pub(crate) f64);

impl Score {
    pub fn new(score: f64) -> Option<Self> {
        (0.0..=1.0).contains(&score).then_some(Self(score))
    }

    pub fn get(self) -> f64 {
        self.0
    }

    /// As people and spreadsheets write one.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let score = match text.trim().to_lowercase().replace(',', ".").as_str() {
            "true" | "yes" | "y" => Some(1.0),
            "false" | "no" | "n" => Some(0.0),
            number => match number.strip_suffix('%') {
                Some(percent) => percent.trim().parse().ok().map(|percent: f64| percent / 100.0),
                None => number.parse().ok(),
            },
        };
        score
            .and_then(Self::new)
            .ok_or_else(|| format!("a grade is true, false or a score from 0 to 1, not {text:.40}"))
    }
}

impl Serialize for Score {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 { serializer.serialize_bool(self.0 == 1.0) } else { serializer.serialize_f64(self.0) }
    }
}

impl<'de> Deserialize<'de> for Score {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Bool(correct) => Ok(Self(correct.into())),
            Value::String(text) => Self::parse(&text),
            other => other.as_f64().and_then(Self::new).map_or_else(|| Self::parse(&other.to_string()), Ok),
        }
        .map_err(D::Error::custom)
    }
}

/// A string, or a number or boolean as it was written.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let raw = <&serde_json::value::RawValue>::deserialize(deserializer)?.get();
    match raw.as_bytes().first() {
        Some(b'"' | b'n') => serde_json::from_str(raw).map_err(D::Error::custom),
        Some(b'[' | b'{') => Err(D::Error::custom("expected a string or a number, not a list or an object")),
        _ => Ok(Some(raw.to_owned())),
    }
}

/// The same of a value that has been read. `None` for a list or an object.
pub(super) fn text_of(json: &Json) -> Option<String> {
    let is_scalar = !json.is_list() && !json.is_object();
    is_scalar.then(|| json.text().map_or_else(|| json.to_string(), |text| text.to_string()))
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    text(deserializer).map(Some)
}

fn helper_cost<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match Option::<f64>::deserialize(deserializer)? {
        Some(usd) if usd < 0.0 => Err(D::Error::custom(format!("a cost is 0 or more, not {usd}"))),
        usd => Ok(usd),
    }
}

/// A program, or a list of its lines.
fn tests<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "tests are a program, or a list of its lines")]
    enum Tests {
        Program(String),
        Lines(Vec<String>),
    }
    Ok(Option::deserialize(deserializer)?.map(|tests| match tests {
        Tests::Program(program) => program,
        Tests::Lines(lines) => lines.join("\n"),
    }))
}
