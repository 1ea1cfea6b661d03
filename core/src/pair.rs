//! The unit of routing.

use serde::{Deserialize, Serialize};
use std::fmt;

/// A model and one tool, or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pair {
    pub model: String,
    pub tool: Option<String>,
}

impl Pair {
    pub fn new(model: &str, tool: Option<&str>) -> Self {
        Self { model: model.to_owned(), tool: tool.map(str::to_owned) }
    }

    /// Whether `name` is `model` or `model + tool`, in any letter case and spacing.
    pub fn is_called(&self, name: &str) -> bool {
        let plain = |name: &str| name.to_lowercase().replace(' ', "");
        plain(name) == plain(&self.to_string())
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tool {
            Some(tool) => write!(f, "{} + {tool}", self.model),
            None => f.write_str(&self.model),
        }
    }
}
