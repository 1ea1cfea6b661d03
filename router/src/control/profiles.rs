//! Which profile is in service. A new one is loaded whole, beside the old, before any request sees it.

use super::{Control, PERIOD, files::Misfit, in_time};
use crate::{
    refusal::{Cause, Refusal, Result},
    service::Deployment,
};
use atlas_router_profiler::{Profile, ProfileFile};
use std::time::Duration;

/// Loading a profile is costly, and what stood in its way rarely goes at once.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

impl Control {
    /// Reads the pool again, and the pinned file or the live version.
    ///
    /// A live version that cannot be served leaves a profile that is in service alone. With none in service, as at the
    /// start, the server does without it.
    pub async fn reload(&self) -> anyhow::Result<()> {
        let mut serving = self.serving.lock().await;
        let live = if self.files.profile.is_some() { 0 } else { in_time(self.store.live_version()).await? };
        let loaded = if live == 0 { self.unpublished().await } else { self.published(live).await };
        let has_profile = self.service.current().is_ok_and(|current| current.has_published_profile());
        match loaded {
            Ok(deployment) => self.service.deploy(deployment),
            Err(error) if live == 0 || has_profile => return Err(error),
            Err(error) => {
                let mut deployment = self.unpublished().await?;
                let notice = format!("version {live} of the profile is not served: {error:#}");
                tracing::error!("{notice}");
                deployment.notice = Some(notice);
                self.service.deploy(deployment);
                // Any other cause, such as an encoder that cannot be fetched, may pass.
                if !error.is::<Misfit>() {
                    return Ok(());
                }
            }
        }
        *serving = live;
        Ok(())
    }

    /// What is served while nothing is published: the pinned file, the starter, or the pool alone.
    async fn unpublished(&self) -> anyhow::Result<Deployment> {
        match self.files.own_profile()? {
            Some((profile, version)) => self.build(profile, version).await,
            None => self.files.pool_alone(self.service.current().ok().as_deref())?.warm().await,
        }
    }

    async fn published(&self, version: i64) -> anyhow::Result<Deployment> {
        self.build_if_fitting(self.stored(version).await?.0, version.to_string()).await
    }

    /// Takes up what other replicas publish. Runs forever.
    pub async fn follow_live_version(&self) {
        if self.files.profile.is_some() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(PERIOD).await;
            let Ok(live) = in_time(self.store.live_version()).await else { continue };
            if live == *self.serving.lock().await {
                continue;
            }
            if let Err(error) = self.reload().await {
                tracing::error!("version {live} cannot be served, so the profile in service stays: {error:#}");
            }
            if live != *self.serving.lock().await {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    pub async fn publish(&self, bytes: &[u8], force: bool) -> Result<i64> {
        self.check_unpinned()?;
        let profile = ProfileFile::from_bytes(bytes).map_err(|error| Cause::Invalid.because(error))?;
        let mut serving = self.serving.lock().await;
        let live = in_time(self.store.live_version()).await?;
        // A version that is not served gives no alpha its meaning.
        let is_live_served = live > 0 && self.service.current()?.notice.is_none();
        if is_live_served && !force {
            check_scale(self.stored(live).await?.0.questions(), profile.questions())?;
        }
        let without_text = profile.to_bytes().map_err(|error| Cause::Invalid.because(error))?;
        let mut deployment = self.tried(profile, String::new()).await?;
        let withdrawn = deployment.engine().ok().and_then(|engine| engine.profile.withdrawn());
        if let Some(names) = withdrawn.filter(|_| !force) {
            return Err(
                Cause::NotReady.because(format!("the server's pool lacks {names}: add that first, or give --force"))
            );
        }
        *serving = in_time(self.store.publish(&without_text)).await?;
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
            0 => self.default_model_alone().await?,
            _ => self.tried(self.stored(version).await?.0, version.to_string()).await?,
        };
        in_time(self.store.set_live_version(version)).await?;
        self.service.deploy(deployment);
        *serving = version;
        Ok(version)
    }

    /// What was in service before the first profile.
    async fn default_model_alone(&self) -> Result<Deployment> {
        let current = self.service.current()?;
        let deployment = Deployment::without_profile(current.pool.spec().clone(), Some(&current));
        if deployment.default_model().is_none() {
            return Err(no_earlier_version());
        }
        deployment.warm().await.map_err(|error| Cause::NotReady.because(format!("{error:#}")))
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
    async fn stored(&self, version: i64) -> Result<(ProfileFile, i64)> {
        let missing = || Cause::NotFound.because(format!("there is no version {version}"));
        let (bytes, previous) = in_time(self.store.profile(version)).await?.ok_or_else(missing)?;
        Ok((ProfileFile::from_bytes(&bytes).map_err(|error| Cause::NotReady.because(error))?, previous))
    }

    async fn tried(&self, profile: ProfileFile, version: String) -> Result<Deployment> {
        let built = self.build_if_fitting(profile, version).await;
        built.map_err(|error| Cause::NotReady.because(format!("the server cannot serve this profile: {error:#}")))
    }

    async fn build_if_fitting(&self, profile: ProfileFile, version: String) -> anyhow::Result<Deployment> {
        if let Some(questions) = profile.questions() {
            self.files.check_fit(questions)?;
        }
        self.build(profile, version).await
    }

    async fn build(&self, profile: ProfileFile, version: String) -> anyhow::Result<Deployment> {
        self.files.deployment(profile, version, self.service.current().ok()).await?.warm().await
    }
}

fn check_scale(live: Option<&Profile>, new: Option<&Profile>) -> Result<()> {
    let cause = match (live.map(|live| live.cost_scale), new.map(|new| new.cost_scale)) {
        (Some(old), Some(new)) if old != new => format!(
            "the cost scale would go from ${old} to ${new}, which changes what every tenant's alpha means: \
             make the profile with --from the live one, or give --force"
        ),
        (Some(_), None) => {
            "it knows only agents' tasks, so questions would no longer be routed: give --force for that".into()
        }
        _ => return Ok(()),
    };
    Err(Cause::NotReady.because(cause))
}

fn no_earlier_version() -> Refusal {
    Cause::NotReady.because("there is no earlier version to go back to")
}
