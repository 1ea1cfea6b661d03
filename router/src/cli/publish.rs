//! `publish` and `rollback`.

use super::{
    Output,
    client::{Connection, Server},
};
use atlas_router_offline::eval::gain_from_publishing;
use atlas_router_profiler::{Profile, ProfileFile, log::LogFile};
use atlas_router_proto::v1::{self, admin_client::AdminClient};
use serde_json::json;
use std::path::PathBuf;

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
        let (new, _) = ProfileFile::load(&self.profile)?;
        let request = v1::PublishProfileRequest { profile: new.to_bytes()?, force: self.force };
        let mut admin = self.server.admin().await?;
        if !self.outcomes.is_empty() && !self.force {
            let live = published_profile(&mut admin).await?;
            match live.as_ref().and_then(ProfileFile::questions).zip(new.questions()) {
                Some((live, new)) => {
                    tokio::task::block_in_place(|| ensure_no_worse(live.clone(), new.clone(), &self.outcomes))?
                }
                None => tracing::info!("no profile has been published yet, so there is none to compare with"),
            }
        }
        let version = admin.publish_profile(request).await?.into_inner().version;
        out.show(&json!({"version": version}), || format!("Published version {version}."))
    }
}

/// The profile in service, unless there is none or it is the starter.
pub(super) async fn published_profile(admin: &mut AdminClient<Connection>) -> anyhow::Result<Option<ProfileFile>> {
    let live = match admin.get_profile(v1::GetProfileRequest {}).await {
        Ok(response) => response.into_inner(),
        Err(status) if status.code() == tonic::Code::NotFound => return Ok(None),
        Err(status) => return Err(status.into()),
    };
    if live.starter { Ok(None) } else { Ok(Some(ProfileFile::from_bytes(&live.profile)?)) }
}

fn ensure_no_worse(live: Profile, new: Profile, logs: &[LogFile]) -> anyhow::Result<()> {
    let gain = gain_from_publishing(new, live, logs)?;
    let figures = format!("its mean utility on this log differs from the live one's by {:+.4}", gain.utility);
    anyhow::ensure!(!gain.is_loss(), "the new profile is worse: {figures}; --force publishes it anyway");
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
