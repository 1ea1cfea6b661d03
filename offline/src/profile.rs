//! `profile` and `train`: from graded logs to a profile, and to a policy for it.

use crate::{SandboxedExamples, Terminal, chances::deflate, logs::rows};
use atlas_router_core::Pair;
use atlas_router_policy::{Engine, train};
use atlas_router_pool::{PoolSpec, hub};
use atlas_router_profiler::{
    Profile,
    encoder::EncoderName,
    fit::{self, EncoderError, FitOptions},
    log::{LogFile, Row},
};
use std::collections::HashMap;

/// A setting that is `None` is chosen by cross-validation.
pub struct ProfileOptions {
    pub encoder: Option<EncoderName>,
    pub clusters: Option<usize>,
    pub nearest: Option<usize>,
    pub shrinkage: Option<f64>,
    pub false_alarms: f64,
    /// Outcomes of pairs that the profile will not have are left out, where they would be an error.
    pub skip_unknown: bool,
    /// Pairs of the pool that the profile is not to have.
    pub left_out: Vec<Pair>,
    pub seed: u64,
}

impl ProfileOptions {
    pub(crate) fn for_fitting(&self) -> FitOptions<'static> {
        FitOptions {
            encoder: self.encoder.clone(),
            clusters: self.clusters,
            nearest: self.nearest,
            shrinkage: self.shrinkage,
            false_alarms: self.false_alarms,
            skip_unknown: self.skip_unknown,
            examples: None,
            seed: self.seed,
            fetch: hub::fetch,
            progress: &Terminal,
        }
    }
}

pub struct Profiled {
    pub profile: Profile,
    /// It is empty unless encoders were compared.
    pub encoder_errors: Vec<EncoderError>,
}

/// The new profile keeps the encoder, the cost scale and the policy of the `old` one.
pub fn profile(
    pool: &PoolSpec,
    logs: &[LogFile],
    old: Option<Profile>,
    options: &ProfileOptions,
) -> anyhow::Result<Profiled> {
    let mut offers = pool.offers();
    offers.retain(|offer| !options.left_out.contains(&offer.pair));
    let examples = SandboxedExamples::start_if(pool.checks.examples)?;
    let options = FitOptions { examples: examples.as_ref().map(|runner| runner as _), ..options.for_fitting() };
    let (profile, encoder_errors) = fit::profile(&offers, logs, old, &options)?;
    Ok(Profiled { profile, encoder_errors })
}

pub struct Trained {
    pub profile: Profile,
    /// How many of the logs' queries were of use.
    pub queries: usize,
}

/// Gives the profile a new policy. Without `updates`, the rounds of PPO follow from the size of the logs.
pub fn train(profile: Profile, logs: &[LogFile], updates: Option<usize>, seed: u64) -> anyhow::Result<Trained> {
    let mut rows = train::usable(rows(logs, &profile, train::MOST_QUERIES)?)?;
    deflate(&mut rows, &profile.pairs, None, &HashMap::new());
    Ok(Trained { profile: with_policy(profile, &rows, updates, seed)?, queries: rows.len() })
}

/// `rows` are those that training finds usable.
pub(crate) fn with_policy(
    profile: Profile,
    rows: &[Row],
    updates: Option<usize>,
    seed: u64,
) -> anyhow::Result<Profile> {
    // The policy that is to be replaced may be one that no longer loads.
    let engine = Engine::load(Profile { policy: None, ..profile }, None, hub::fetch)?;
    let classifications = engine.classify_all(rows, &Terminal)?;
    let placements: Vec<_> = classifications.into_iter().map(|classification| classification.placement).collect();
    let options = train::TrainOptions { seed, updates, progress: &Terminal };
    let policy = train::train(&engine.profile, rows, &placements, &options)?;
    Ok(Profile { policy: Some(policy), ..engine.profile })
}
