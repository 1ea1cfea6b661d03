//! How a log says that a query is to be graded.

use super::record::text_of;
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
            _ => {
                let known =
                    "exact, numeric, multiple_choice, contains, json, tool_call, tests, claims, rubric or relative";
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
    pub group: Group,
    pub check: String,
    pub weight: std::num::NonZeroU16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Group {
    #[serde(alias = "fulfillment")]
    Fulfilment,
    Tools,
    Grounding,
    Arguments,
}
