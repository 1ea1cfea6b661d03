//! How a log says that a query is to be graded.

use super::record::{Outcome, Score, text_of};
use atlas_router_core::Json;
use serde::{Deserialize, Deserializer, Serialize};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "String")]
pub enum Grader {
    Exact,
    Numeric,
    MultipleChoice,
    Contains,
    Json,
    ToolCall,
    Tests,
    Claims,
    Rubric,
    Relative,
    Consensus,
}

impl FromStr for Grader {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Ok(match name.trim().to_lowercase().replace([' ', '-'], "_").as_str() {
            "exact" => Self::Exact,
            "numeric" => Self::Numeric,
            "multiple_choice" | "choice" => Self::MultipleChoice,
            "contains" => Self::Contains,
            "json" => Self::Json,
            "tool_call" | "tool_calls" => Self::ToolCall,
            "tests" => Self::Tests,
            "claims" => Self::Claims,
            "rubric" => Self::Rubric,
            "relative" => Self::Relative,
            "consensus" => Self::Consensus,
            _ => {
                let known = "exact, numeric, multiple_choice, contains, json, tool_call, tests, claims, rubric, \
                    relative or consensus";
                return Err(format!("a grader is {known}, not {name:.40}"));
            }
        })
    }
}

impl TryFrom<String> for Grader {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl Grader {
    pub fn is_judged(self) -> bool {
        matches!(self, Self::Claims | Self::Rubric | Self::Relative)
    }
}

/// In place of a judge's name, for a grade that rests on the replies' own agreement and checks alone.
pub const CONSENSUS: &str = "consensus";
/// The same, for a query that nothing could grade, whose default model is taken to be right. No file has it.
pub const ASSUMED: &str = "assumed";

/// Who gave a query's grades. Later ones are further from the truth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Labeller {
    /// A reference, tests or a person.
    #[default]
    Given,
    Judge,
    /// Agreement is then right by construction, so the grades cannot show what agreement is worth.
    Consensus,
    Assumed,
}

impl Labeller {
    pub fn of(outcome: &Outcome) -> Self {
        match outcome.judge.as_deref() {
            None => Self::Given,
            Some(CONSENSUS) => Self::Consensus,
            Some(ASSUMED) => Self::Assumed,
            Some(_) => Self::Judge,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierGrade {
    pub correct: Score,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<String>,
}

impl Outcome {
    /// The grade that this replaces goes to `earlier_grades`, unless it came from a vote, which is free to repeat.
    pub fn set_grade(&mut self, correct: Option<Score>, judge: Option<&str>) {
        let replaced = self.grade().filter(|_| !self.is_voted());
        self.correct = correct;
        self.judge = correct.and(judge).map(Into::into);
        self.add_earlier_grades(replaced);
    }

    /// The list holds each grade once, and never the present one.
    pub fn add_earlier_grades(&mut self, grades: impl IntoIterator<Item = EarlierGrade>) {
        for grade in grades {
            if !self.earlier_grades.contains(&grade) {
                self.earlier_grades.push(grade);
            }
        }
        let present = self.grade();
        self.earlier_grades.retain(|grade| Some(grade) != present.as_ref());
    }

    /// Whether a judge read this reply and graded it.
    pub fn has_verdict(&self) -> bool {
        self.correct.is_some() && self.judge.is_some() && !self.is_voted()
    }

    /// A judge may have checked other votes, and its name then follows.
    fn is_voted(&self) -> bool {
        self.judge.as_ref().is_some_and(|judge| judge.starts_with(CONSENSUS))
    }

    fn grade(&self) -> Option<EarlierGrade> {
        Some(EarlierGrade { correct: self.correct?, judge: self.judge.clone() })
    }
}

/// The right answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Reference {
    Text(String),
    /// A list or an object.
    Json(Json),
}

impl Reference {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Json(json) => json.as_str(),
        }
    }
}

impl<'de> Deserialize<'de> for Reference {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Json::deserialize(deserializer)?;
        Ok(text_of(&json).map_or_else(|| Self::Json(json.compact()), Self::Text))
    }
}

/// One line of a rubric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Criterion {
    pub group: RubricGroup,
    pub check: String,
    pub weight: std::num::NonZeroU16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RubricGroup {
    #[serde(alias = "fulfillment")]
    Fulfilment,
    Tools,
    Grounding,
    Arguments,
}
