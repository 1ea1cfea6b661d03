//! From queries without labels to a profile, and whether that is better than what is live.

mod assess;
mod beaten;
mod gather;
mod judge_tasks;
mod lesson;
mod log;
mod make;
mod needed;
mod notes;
mod outliers;
mod rounds;
mod sample;
mod tasks;
mod toolsets;
mod traffic;

pub use assess::{Assessment, Verdict};
pub use gather::TenantRules;
pub use judge_tasks::Judged;
pub use lesson::{AgentCounts, Lesson, Publication, learn};
pub use make::PolicySource;
pub use rounds::{Gathered, LeftOut};
pub use tasks::task_profile;
pub use traffic::Traffic;

use crate::{
    chances::Inflation,
    collect::{CollectOptions, OpenRun},
    eval::Constraints,
    profile::ProfileOptions,
};
use atlas_router_core::Pair;
use atlas_router_pool::Pool;
use atlas_router_profiler::{Profile, encoder::EncoderName, fit, log::LogFile, tasks::TaskProfile};
use gather::{Requests, gather};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

#[derive(Clone)]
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

/// How things stand at the server before learning. Without a server, it is the default.
#[derive(Default)]
pub struct Live {
    pub profile: Option<Profile>,
    pub tasks: Option<TaskProfile>,
    /// By name.
    pub tenants: BTreeMap<String, TenantRules>,
    /// For queries that name no tenant.
    pub default_tenant: Constraints,
}

pub struct Learned {
    pub gathered: Gathered,
    pub profile: Profile,
    pub policy: PolicySource,
    pub inflation: Inflation,
    /// As in `Traffic`.
    pub named: usize,
    pub assessment: Assessment,
    /// A run that is killed before this is dropped shares its budget with the next.
    _run: OpenRun,
}

/// Pays for the outcomes that the log lacks, makes a profile of them, and judges it against what is live.
async fn learn_questions(
    pool: &Pool,
    traffic: Traffic,
    live: &Live,
    options: &LearnOptions,
) -> anyhow::Result<Learned> {
    let callers = traffic.callers_grades();
    let mut logs = options.outcomes.clone();
    let explored: Vec<_> = traffic.explored().cloned().collect();
    if !explored.is_empty() {
        logs.push(LogFile::in_memory(Path::new("the callers' grades"), explored));
    }
    let has_nothing_to_collect = options.collect.max_cost == Some(0.0) || traffic.requests.is_empty();
    let has_only_given_grades = !logs.is_empty() && has_nothing_to_collect;
    let mut gathered = Gathered::default();
    let mut run = OpenRun::default();
    if !has_only_given_grades || options.log.exists() {
        let requests = Requests {
            records: traffic.requests,
            includes_log: !options.is_for_one_tenant,
            are_optional: has_only_given_grades,
            tenants: &live.tenants,
        };
        let rows;
        (gathered, rows, run) = gather(pool, requests, live.profile.as_ref(), options).await?;
        logs.push(rows);
    }
    gathered.left_out.extend(traffic.left_out);
    tokio::task::block_in_place(|| {
        let maker = make::Maker::read(pool.spec(), &logs, &callers, &gathered.dropped, options)?;
        let (profile, policy) = maker.profile(live.profile.clone())?;
        let (profile, assessment) = assess::assess(&maker, profile, live, traffic.monthly_requests)?;
        let inflation = maker.inflation;
        drop(maker);
        Ok(Learned { gathered, profile, policy, inflation, named: traffic.named, assessment, _run: run })
    })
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
