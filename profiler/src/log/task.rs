//! The line of a log that stands for a whole task of an agent. It has one outcome, and needs no text.

use super::{LogFile, Record, formats};
use crate::{Error, Result};
use atlas_router_core::{Pair, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WholeTask {
    pub steps: u64,
    /// Of all its steps.
    pub cost_usd: f64,
    /// The pool's model that its requests named, unless that is the default one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub named: String,
    /// It was moved to another model, and so counts as a failure of the first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stuck: bool,
    /// It was given up before a final answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unfinished: bool,
    /// Stands for the names of its tools, in hexadecimal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub toolset: String,
    /// Its text had a say in the choice of its model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by_text: bool,
    /// The same for tasks that got their grade together, as those of a session do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grading: Option<String>,
}

/// The tasks in a log, and how many other lines it has.
pub fn tasks_in(log: &LogFile, pairs: &[Pair]) -> Result<(Vec<Record>, usize)> {
    let mut tasks = Vec::new();
    let mut others = 0;
    formats::read(log, pairs, &mut |batch| {
        for (line, record) in batch {
            match &record.whole_task {
                Some(task) if task.cost_usd < 0.0 || record.outcomes.len() != 1 => {
                    return Err(Error::line(&log.path, line, "a task has one outcome, and a `cost_usd` of 0 or more"));
                }
                Some(_) => tasks.push(record),
                None => others += 1,
            }
        }
        Ok(())
    })?;
    Ok((tasks, others))
}
