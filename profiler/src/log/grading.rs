//! How a log says that a query is to be graded.

use serde::{Deserialize, Serialize};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "String")]
pub enum Grader {
    Exact,
    Numeric,
    MultipleChoice,
    Contains,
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
            "claims" => Self::Claims,
            "rubric" => Self::Rubric,
            "relative" => Self::Relative,
            _ => {
                let known = "exact, numeric, multiple_choice, contains, claims, rubric or relative";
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

/// One line of a rubric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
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
