//! From queries without labels to a profile, and whether that is better than what is live.

mod beaten;
mod gather;
mod log;
mod make;
mod permitted;
mod rounds;
mod sample;
mod traffic;

pub use gather::TenantRules;
pub use make::Learned;
pub use rounds::Gathered;
pub use traffic::Traffic;

use crate::{collect::CollectOptions, profile::ProfileOptions};
use atlas_router_core::{Alpha, Pair};
use atlas_router_pool::Pool;
use atlas_router_profiler::{Profile, encoder::EncoderName, fit, log::LogFile};
use gather::{Requests, gather};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub struct LearnOptions {
    pub collect: CollectOptions,
    /// The log that spares later runs the calls of this one.
    pub log: PathBuf,
    /// Graded logs to learn from as well.
    pub outcomes: Vec<LogFile>,
    /// The traffic is one tenant's, so the log's other queries are not learned from.
    pub is_for_one_tenant: bool,
    /// The most queries to pay for in one run.
    pub max_queries: usize,
    pub encoder: Option<EncoderName>,
    pub seed: u64,
}

/// How things stand at the server before learning.
pub struct Live {
    pub profile: Option<Profile>,
    /// Those that tenants use, and so those at which a new profile must be better.
    pub alphas: Vec<Alpha>,
    /// By name.
    pub tenants: BTreeMap<String, TenantRules>,
}

impl Live {
    pub fn without_server() -> Self {
        Self { profile: None, alphas: vec![Alpha::DEFAULT], tenants: BTreeMap::new() }
    }
}

/// Pays for the outcomes that the log lacks, makes a profile of them, and judges it against what is live.
pub async fn learn(pool: &Pool, traffic: Traffic, live: &Live, options: &LearnOptions) -> anyhow::Result<Learned> {
    let mut logs = options.outcomes.clone();
    if !traffic.graded.is_empty() {
        logs.push(LogFile::in_memory(Path::new("the callers' grades"), traffic.graded));
    }
    let has_nothing_to_collect = options.collect.max_cost == Some(0.0) || traffic.requests.is_empty();
    let has_only_given_grades = !logs.is_empty() && has_nothing_to_collect;
    let mut gathered = Gathered::default();
    if !has_only_given_grades || options.log.exists() {
        let requests = Requests {
            records: traffic.requests,
            includes_log: !options.is_for_one_tenant,
            are_optional: has_only_given_grades,
            tenants: &live.tenants,
        };
        let rows;
        (gathered, rows) = gather(pool, requests, live.profile.as_ref(), options).await?;
        logs.push(rows);
    }
    tokio::task::block_in_place(|| make::make(pool.spec(), &logs, gathered, live, traffic.monthly_requests, options))
}

impl LearnOptions {
    /// With all else left to cross-validation.
    fn for_profile(&self, left_out: &[Pair]) -> ProfileOptions {
        ProfileOptions {
            encoder: self.encoder.clone(),
            clusters: None,
            nearest: None,
            shrinkage: None,
            false_alarms: fit::FALSE_ALARMS,
            skip_unknown: true,
            left_out: left_out.to_vec(),
            seed: self.seed,
        }
    }
}
