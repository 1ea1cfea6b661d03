//! Logs as rows, with their replies checked as serving would check them, and a policy trained on those.

use crate::{SandboxedExamples, Terminal};
use atlas_router_core::Pair;
use atlas_router_policy::{Engine, train};
use atlas_router_pool::hub;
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

/// The profile with a new policy. `rows` are those that training finds usable.
pub fn with_policy(profile: Profile, rows: &[Row], options: &train::TrainOptions) -> anyhow::Result<Profile> {
    // The policy that is to be replaced may be one that no longer loads.
    let engine = Engine::load(Profile { policy: None, ..profile }, None, hub::fetch)?;
    let classifications = engine.classify_all(rows, &Terminal)?;
    let placements: Vec<_> = classifications.into_iter().map(|classification| classification.placement).collect();
    let policy = train::train(&engine.profile, rows, &placements, options)?;
    Ok(Profile { policy: Some(policy), ..engine.profile })
}
