//! What passes between a replica and the database. No routed request waits for any of it.

mod profiles;
mod tenants;
mod traffic;

pub use profiles::Files;
pub use traffic::{Export, Grade};

use crate::{
    refusal::{Cause, Refusal, Result},
    service::{Service, metrics},
    store::Store,
    tenant::{Month, Tenants},
};
use std::{sync::Arc, time::Duration};
use tokio::sync::Mutex;

const PERIOD: Duration = Duration::from_secs(1);
const ROUNDS_BETWEEN_EXPIRIES: usize = 60;
/// A database that has gone silent must not hold a lock forever.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Control {
    pub service: Arc<Service>,
    store: Store,
    files: Files,
    /// Names this process's rows of spend.
    replica: String,
    /// Held while tenants are read, so that an older snapshot never replaces a newer one.
    syncing: Mutex<()>,
    /// The published version in service, held while another is loaded.
    serving: Mutex<i64>,
}

impl Control {
    pub async fn new(service: Arc<Service>, store: Store, files: Files) -> Result<Self> {
        let (replica, (syncing, serving)) = (uuid::Uuid::now_v7().to_string(), Default::default());
        let control = Self { service, store, files, replica, syncing, serving };
        control.sync().await?;
        Ok(control)
    }

    /// Runs forever.
    pub async fn keep_in_step(&self) {
        let mut was_up = true;
        for round in 0.. {
            let mut done = self.sync().await;
            if done.is_ok() && round % ROUNDS_BETWEEN_EXPIRIES == 0 {
                done = self.expire().await;
            }
            match &done {
                Err(error) if was_up => tracing::warn!("routing goes on with the last known tenants, since {error}"),
                Ok(()) if !was_up => tracing::info!("the database is back"),
                _ => {}
            }
            was_up = done.is_ok();
            metrics::database_is_up(was_up);
            tokio::time::sleep(PERIOD).await;
        }
    }

    /// Writes what is pending, for the last time.
    pub async fn close(&self) -> Result<()> {
        let _turn = self.syncing.lock().await;
        in_time(async {
            self.write_spend().await?;
            self.write_kept().await?;
            self.store.close().await;
            Result::Ok(())
        })
        .await
    }

    async fn sync(&self) -> Result<()> {
        let _turn = self.syncing.lock().await;
        in_time(async {
            self.write_spend().await?;
            self.read_tenants().await?;
            self.write_kept().await
        })
        .await
    }

    async fn write_spend(&self) -> Result<()> {
        let tenants = self.service.tenants.load_full();
        let mut totals = Vec::new();
        for (name, account) in &tenants.accounts {
            totals.extend(account.unstored().into_iter().map(|(month, spend)| (name.as_str(), month, spend)));
        }
        if !totals.is_empty() {
            self.store.set_spend(&self.replica, &totals).await?;
        }
        totals.into_iter().for_each(|(name, month, spend)| tenants.accounts[name].mark_stored(month, spend));
        Ok(())
    }

    async fn write_kept(&self) -> Result<()> {
        // What arrives meanwhile waits for the next round, or this one might never end.
        let mut left = self.service.kept.waiting();
        while left > 0 {
            let batch = self.service.kept.oldest();
            self.store.keep(&batch).await?;
            self.service.kept.remove_oldest(batch.len());
            left = left.saturating_sub(batch.len());
        }
        Ok(())
    }

    async fn read_tenants(&self) -> Result<()> {
        let settings = self.store.tenants().await?.into_iter().map(|(name, stored)| (name, stored.settings)).collect();
        let tenants = Tenants::new(settings, self.store.keys().await?, Some(&self.service.tenants.load_full()));
        let month = Month::now().0;
        for (name, spend) in self.store.spend_of_others(&self.replica, month).await? {
            tenants.accounts.get(&name).inspect(|account| account.set_others(month, spend));
        }
        self.service.tenants.store(Arc::new(tenants));
        Ok(())
    }

    async fn expire(&self) -> Result<()> {
        for name in self.service.tenants.load_full().accounts.keys() {
            in_time(self.store.expire(name)).await?;
        }
        Ok(())
    }
}

async fn in_time<T, E: Into<Refusal>>(work: impl Future<Output = std::result::Result<T, E>>) -> Result<T> {
    let silent = |_| Cause::Unavailable.because("the database does not answer");
    tokio::time::timeout(PATIENCE, work).await.map_err(silent)?.map_err(Into::into)
}

impl From<sqlx::Error> for Refusal {
    fn from(error: sqlx::Error) -> Self {
        Cause::Unavailable.because(format!("the database is unavailable: {error}"))
    }
}
