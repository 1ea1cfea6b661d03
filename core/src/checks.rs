//! Evidence on a reply that needs no second model.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// It was not cut short.
    Finished,
    /// It does not decline.
    Answered,
    /// Its JSON fits the request's `response_format`.
    ResponseFormat,
    /// Its tool calls fit the request's `tools`.
    ToolCalls,
    /// Its Python parses.
    Syntax,
    /// Its Python passes the examples that the query shows.
    Examples,
}

impl Check {
    pub const ALL: [Self; 6] =
        [Self::Finished, Self::Answered, Self::ResponseFormat, Self::ToolCalls, Self::Syntax, Self::Examples];

    pub fn label(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Answered => "answered",
            Self::ResponseFormat => "response_format",
            Self::ToolCalls => "tool_calls",
            Self::Syntax => "syntax",
            Self::Examples => "examples",
        }
    }
}

/// Whether a reply passed each check that applies to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checks([Option<bool>; Check::ALL.len()]);

impl Checks {
    pub fn with(mut self, check: Check, passed: Option<bool>) -> Self {
        self.0[check as usize] = passed;
        self
    }

    /// Without the results that take a sandbox.
    pub fn without_python(self) -> Self {
        self.with(Check::Syntax, None).with(Check::Examples, None)
    }

    /// These results, and `other`'s where these have none.
    pub fn or(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].or(other.0[at])))
    }

    pub fn result(self, check: Check) -> Option<bool> {
        self.0[check as usize]
    }

    pub fn results(self) -> impl Iterator<Item = (Check, bool)> {
        Check::ALL.into_iter().filter_map(move |check| Some((check, self.result(check)?)))
    }

    pub fn failed(self) -> impl Iterator<Item = Check> {
        self.results().filter(|(_, passed)| !passed).map(|(check, _)| check)
    }

    pub fn failed_labels(self) -> Vec<String> {
        self.failed().map(|check| check.label().into()).collect()
    }

    pub fn any_failed(self) -> bool {
        self.0.contains(&Some(false))
    }

    /// The caller's own code could not use the reply.
    pub fn is_malformed(self) -> bool {
        self.result(Check::ResponseFormat) == Some(false) || self.result(Check::ToolCalls) == Some(false)
    }

    pub fn passed_examples(self) -> bool {
        self.result(Check::Examples) == Some(true)
    }
}

impl Serialize for Checks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.results())
    }
}

/// A check that this release does not know is skipped.
impl<'de> Deserialize<'de> for Checks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let named = BTreeMap::<String, Option<bool>>::deserialize(deserializer)?;
        Ok(Self(Check::ALL.map(|check| named.get(check.label()).copied().flatten())))
    }
}
