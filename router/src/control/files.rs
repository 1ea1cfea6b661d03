//! The profile and the pool that a command was given, and whether a stored profile fits them.

use crate::{service::Deployment, starter};
use atlas_router_core::Offer;
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::{Profile, ProfileFile};
use std::{path::PathBuf, sync::Arc};

/// Why a stored profile is not one for the pool. Only a change to one of them can cure it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Misfit(String);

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
    pub fn own_profile(&self) -> anyhow::Result<Option<(ProfileFile, String)>> {
        Ok(match (&self.profile, &self.pool) {
            (Some(file), _) => Some(ProfileFile::load(file)?),
            (None, None) => Some((starter::profile()?.into(), starter::VERSION.into())),
            (None, Some(_)) => None,
        })
    }

    /// What `previous` has loaded is shared.
    pub async fn deployment(
        &self,
        file: ProfileFile,
        version: String,
        previous: Option<Arc<Deployment>>,
    ) -> anyhow::Result<Deployment> {
        match file {
            ProfileFile::Whole(profile) => {
                let pool = self.pool_for(&profile)?;
                Deployment::new(*profile, pool, version, previous).await
            }
            ProfileFile::Tasks(_) if self.pool.is_none() => {
                Err(Misfit("it knows only agents' tasks, and so needs its pool: give that as --pool".into()).into())
            }
            ProfileFile::Tasks(tasks) => Ok(self.pool_alone(previous.as_deref())?.with_tasks(tasks, version)),
        }
    }

    /// Without a profile, only named models and the default one can be called.
    pub fn pool_alone(&self, previous: Option<&Deployment>) -> anyhow::Result<Deployment> {
        Ok(Deployment::without_profile(self.pool_or_starters()?, previous))
    }

    /// `None` for a profile that was given alone and is not for the starter's pool. It can only be decided by.
    fn pool_for(&self, profile: &Profile) -> anyhow::Result<Option<PoolSpec>> {
        let pool = self.pool_or_starters()?;
        let is_alone = self.profile.is_some() && self.pool.is_none();
        let is_for_another = is_alone && profile.pairs.iter().any(|offer| !pool.contains(&offer.pair));
        Ok((!is_for_another).then_some(pool))
    }

    fn pool_or_starters(&self) -> anyhow::Result<PoolSpec> {
        match &self.pool {
            Some(file) => Ok(PoolSpec::load(file)?),
            None => starter::pool(),
        }
    }

    /// Fails with a `Misfit` if a stored profile is not one for this pool. It may lack some pairs and still be.
    pub(super) fn check_fit(&self, profile: &Profile) -> anyhow::Result<()> {
        let pool = self.pool_or_starters()?;
        let has = |offer: &Offer| pool.contains(&offer.pair);
        let misfit = |cause: String| Err(Misfit(cause).into());
        if self.pool.is_none() && !profile.pairs.iter().all(has) {
            return misfit("it was made for another pool than the starter's: give that as --pool".into());
        }
        if !profile.pairs.iter().any(has) {
            return misfit("the pool has none of its pairs".into());
        }
        // After the best model is renamed, the profile would give all of its work to the lesser ones.
        let accuracies = profile.statistics.overall.cells.iter().map(|stats| stats.accuracy);
        let best = profile.pairs.iter().zip(accuracies).max_by(|(_, a), (_, b)| a.total_cmp(b));
        let lost = best.map(|(offer, _)| &offer.pair.model).filter(|model| !pool.models.contains_key(*model));
        let is_unprofiled = |model: &&String| profile.pairs.iter().all(|offer| offer.pair.model != **model);
        match lost.zip(pool.default_model.as_ref().filter(is_unprofiled)) {
            Some((lost, default)) => misfit(format!(
                "the pool lacks {lost}, its best model, and it does not know the default model, {default}"
            )),
            None => Ok(()),
        }
    }
}
