//! `publish` and `rollback`.

use super::{
    Output,
    client::{Connection, Server},
    inputs::replay,
};
use anyhow::Context;
use atlas_router_offline::eval::{Constraints, Replay};
use atlas_router_policy::{Engine, Mode};
use atlas_router_pool::hub;
use atlas_router_profiler::{Profile, log::LogFile};
use atlas_router_proto::v1::{self, admin_client::AdminClient};
use serde_json::json;
use std::path::PathBuf;

/// About what another seed changes.
const TOLERATED_LOSS: f64 = 0.002;

#[derive(clap::Args)]
pub struct Publish {
    /// The profile
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    /// Refuse the profile if it does worse than the live one on these logs
    #[arg(long, value_name = "FILE", num_args = 1..)]
    outcomes: Vec<LogFile>,
    /// Publish without comparing, and accept a changed cost scale or pairs that the server's pool lacks
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    server: Server,
}

impl Publish {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let new = Profile::load(&self.profile)?;
        let request = v1::PublishProfileRequest { profile: new.to_bytes()?, force: self.force };
        let mut admin = self.server.admin().await?;
        if !self.outcomes.is_empty() && !self.force {
            match published_profile(&mut admin).await? {
                Some(live) => {
                    tokio::task::block_in_place(|| ensure_no_worse(Profile::from_bytes(&live)?, new, &self.outcomes))?;
                }
                None => tracing::info!("no profile has been published yet, so there is none to compare with"),
            }
        }
        let version = admin.publish_profile(request).await?.into_inner().version;
        out.show(&json!({"version": version}), || format!("Published version {version}."))
    }
}

/// The file of the profile in service, unless there is none or it is the starter.
pub(super) async fn published_profile(admin: &mut AdminClient<Connection>) -> anyhow::Result<Option<Vec<u8>>> {
    let live = match admin.get_profile(v1::GetProfileRequest {}).await {
        Ok(response) => response.into_inner(),
        Err(status) if status.code() == tonic::Code::NotFound => return Ok(None),
        Err(status) => return Err(status.into()),
    };
    if live.starter { Ok(None) } else { Ok(Some(live.profile)) }
}

/// The mean utility of each profile on one log.
struct Utilities {
    live: f64,
    new: f64,
}

fn utilities(live: &Replay, new: &Replay, mode: Mode) -> anyhow::Result<Utilities> {
    Ok(Utilities {
        live: live.mean_utility(mode).context("the live one")?,
        new: new.mean_utility(mode).context("the new one")?,
    })
}

/// Both are judged at the server's prices and by the live cost scale.
fn ensure_no_worse(live: Profile, mut new: Profile, logs: &[LogFile]) -> anyhow::Result<()> {
    new.cost_scale = live.cost_scale;
    new.scale_context = Some(live.context_in_scale());
    for offer in &mut new.pairs {
        if let Some(served) = live.pairs.iter().find(|served| served.pair == offer.pair) {
            *offer = served.clone();
        }
    }
    let live_engine = Engine::load(live, None, hub::fetch)?;
    let new_engine = Engine::load(new, Some(&live_engine), hub::fetch)?;
    let live_replay = replay(logs, &live_engine, Constraints::default())?;
    let new_replay = replay(logs, &new_engine, Constraints::default())?;

    // Served traffic cannot show what a policy would have done.
    let Utilities { live, new } = utilities(&live_replay, &new_replay, Mode::Auto)
        .or_else(|_| utilities(&live_replay, &new_replay, Mode::Fast))
        .context("the profiles cannot be compared on this log, so it would take --force to publish")?;
    let figures = format!("its mean utility on this log is {new:.4}, and the live one's is {live:.4}");
    anyhow::ensure!(new >= live - TOLERATED_LOSS, "the new profile is worse: {figures}; --force publishes it anyway");
    tracing::info!("the new profile is no worse: {figures}");
    Ok(())
}

#[derive(clap::Args)]
pub struct Rollback {
    /// The version to serve [default: the one that was live when the live one was published]
    #[arg(long, value_name = "VERSION")]
    to: Option<u64>,
    #[command(flatten)]
    server: Server,
}

impl Rollback {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let request = v1::RollbackProfileRequest { to: self.to };
        let mut admin = self.server.admin().await?;
        let version = admin.rollback_profile(request).await?.into_inner().version;
        out.show(&json!({"version": version}), || match version {
            0 => "The pool's default model answers again.".into(),
            _ => format!("Version {version} is live."),
        })
    }
}
