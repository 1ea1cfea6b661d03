//! Which profile is in service. A new one is loaded whole, beside the old, before any request sees it.

use super::{Control, PERIOD, in_time};
use crate::{
    refusal::{Cause, Refusal, Result},
    service::Deployment,
    starter,
};
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::Profile;
use std::{path::PathBuf, time::Duration};

/// Loading a profile is costly, and what stood in its way rarely goes at once.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, clap::Args)]
pub struct Files {
    /// The profile to route by
    #[arg(long, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    /// The models and tools to run, and their prices
    #[arg(long, value_name = "FILE")]
    pub pool: Option<PathBuf>,
}

impl Files {
    /// The profile given, or the starter if no file is, with its version.
    pub fn own_profile(&self) -> anyhow::Result<Option<(Profile, String)>> {
        Ok(match (&self.profile, &self.pool) {
            (Some(file), _) => {
                let profile = Profile::load(file)?;
                let version = profile.digest()?;
                Some((profile, version))
            }
            (None, None) => Some((starter::profile()?, starter::VERSION.into())),
            (None, Some(_)) => None,
        })
    }

    /// Without a profile, only named models and the default one can be called.
    pub fn pool_alone(&self, previous: Option<&Deployment>) -> anyhow::Result<Deployment> {
        let spec = self.pool.as_deref().map(PoolSpec::load).transpose()?;
        Ok(Deployment::without_profile(spec.unwrap_or_default(), previous))
    }

    pub fn pool_for(&self, profile: &Profile) -> anyhow::Result<Option<PoolSpec>> {
        Ok(match &self.pool {
            Some(file) => Some(PoolSpec::load(file)?),
            None => Some(starter::pool()?).filter(|pool| profile.pairs.iter().all(|offer| pool.contains(&offer.pair))),
        })
    }
}

impl Control {
    /// Reads the pool again, and the pinned file or the live version.
    pub async fn reload(&self) -> anyhow::Result<()> {
        let mut serving = self.serving.lock().await;
        let live = if self.files.profile.is_some() { 0 } else { in_time(self.store.live_version()).await? };
        let chosen = match live {
            0 => self.files.own_profile()?,
            _ => Some((self.stored(live).await?.0, live.to_string())),
        };
        match chosen {
            Some((profile, version)) => self.service.deploy(self.build(profile, version).await?),
            None => self.service.deploy(self.files.pool_alone(self.service.current().ok().as_deref())?),
        }
        *serving = live;
        Ok(())
    }

    /// Takes up what other replicas publish. Runs forever.
    pub async fn follow_live_version(&self) {
        if self.files.profile.is_some() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(PERIOD).await;
            let Ok(live) = in_time(self.store.live_version()).await else { continue };
            if live != *self.serving.lock().await
                && let Err(error) = self.reload().await
            {
                tracing::error!("version {live} cannot be served, so the profile in service stays: {error:#}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    pub async fn publish(&self, bytes: &[u8], force: bool) -> Result<i64> {
        self.check_unpinned()?;
        let profile = Profile::from_bytes(bytes).map_err(|error| Cause::Invalid.because(error))?;
        let mut serving = self.serving.lock().await;
        let live = in_time(self.store.live_version()).await?;
        if live > 0 && !force {
            let old = self.stored(live).await?.0.cost_scale;
            let new = profile.cost_scale;
            if old != new {
                return Err(Cause::NotReady.because(format!(
                    "the cost scale would go from ${old} to ${new}, which changes what every tenant's alpha means: \
                     make the profile with --from the live one, or give --force"
                )));
            }
        }
        let mut deployment = self.tried(profile, String::new()).await?;
        if let Some(names) = deployment.engine()?.profile.withdrawn().filter(|_| !force) {
            return Err(
                Cause::NotReady.because(format!("the server's pool lacks {names}: add that first, or give --force"))
            );
        }
        *serving = in_time(self.store.publish(bytes)).await?;
        deployment.version = serving.to_string();
        self.service.deploy(deployment);
        Ok(*serving)
    }

    pub async fn rollback(&self, to: Option<i64>) -> Result<i64> {
        self.check_unpinned()?;
        let mut serving = self.serving.lock().await;
        let version = match (to, in_time(self.store.live_version()).await?) {
            (Some(version), _) => version,
            (None, 0) => return Err(no_earlier_version()),
            (None, live) => self.stored(live).await?.1,
        };
        let deployment = match version {
            0 => self.default_model_alone()?,
            _ => self.tried(self.stored(version).await?.0, version.to_string()).await?,
        };
        in_time(self.store.set_live_version(version)).await?;
        self.service.deploy(deployment);
        *serving = version;
        Ok(version)
    }

    /// What was in service before the first profile.
    fn default_model_alone(&self) -> Result<Deployment> {
        let current = self.service.current()?;
        let deployment = Deployment::without_profile(current.pool.spec().clone(), Some(&current));
        if deployment.is_ready() { Ok(deployment) } else { Err(no_earlier_version()) }
    }

    fn check_unpinned(&self) -> Result<()> {
        match self.files.profile {
            Some(_) => Err(Cause::NotReady.because(
                "the server is pinned to a file by --profile: replace the file and send SIGHUP, or serve with --pool alone",
            )),
            None => Ok(()),
        }
    }

    /// With the version that was live before it.
    async fn stored(&self, version: i64) -> Result<(Profile, i64)> {
        let missing = || Cause::NotFound.because(format!("there is no version {version}"));
        let (bytes, previous) = in_time(self.store.profile(version)).await?.ok_or_else(missing)?;
        Ok((Profile::from_bytes(&bytes).map_err(|error| Cause::NotReady.because(error))?, previous))
    }

    async fn tried(&self, profile: Profile, version: String) -> Result<Deployment> {
        let built = self.build(profile, version).await;
        built.map_err(|error| Cause::NotReady.because(format!("the server cannot serve this profile: {error:#}")))
    }

    async fn build(&self, profile: Profile, version: String) -> anyhow::Result<Deployment> {
        let pool = self.files.pool_for(&profile)?;
        Deployment::new(profile, pool, version, self.service.current().ok()).await?.warm().await
    }
}

fn no_earlier_version() -> Refusal {
    Cause::NotReady.because("there is no earlier version to go back to")
}
