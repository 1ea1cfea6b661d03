//! Logs as rows, with their replies checked as serving would check them.

use crate::SandboxedExamples;
use atlas_router_core::Pair;
use atlas_router_profiler::{
    Profile,
    log::{Log, LogFile, Row},
};

/// Up to `most` queries, with the outcomes of the profile's pairs.
pub fn rows(sources: &[LogFile], profile: &Profile, most: usize) -> anyhow::Result<Vec<Row>> {
    rows_of_pairs(sources, &profile.pair_names(), profile.runs_examples, most)
}

pub(crate) fn rows_of_pairs(
    sources: &[LogFile],
    pairs: &[Pair],
    runs_examples: bool,
    most: usize,
) -> anyhow::Result<Vec<Row>> {
    let examples = SandboxedExamples::start_if(runs_examples)?;
    let log = Log { sources, pairs, skip_unknown: true, examples: examples.as_ref().map(|runner| runner as _) };
    Ok(log.rows(most)?)
}
