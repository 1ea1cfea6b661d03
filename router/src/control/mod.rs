//! What passes between a replica and the database. No routed request waits for any of it.

mod profiles;
mod spend;
mod tenants;
mod traffic;

pub use profiles::Files;
pub use traffic::{Export, GRADE_NOT_KEPT, Grade};

use crate::{
    metrics,
    refusal::{Cause, Refusal, Result},
    service::Service,
    store::Store,
    tenant::{Month, Tenants},
};
use atlas_router_pool::limits::FairQueue;
use std::{sync::Arc, time::Duration};
use tokio::sync::Mutex;

/// How often a replica writes its spend and reads the tenants.
const PERIOD: Duration = Duration::from_secs(1);
/// Retention is counted in days, so once a minute is often enough.
const ROUNDS_BETWEEN_EXPIRIES: usize = 60;
/// A database that has gone silent must not hold a lock forever.
const PATIENCE: Duration = Duration::from_secs(20);
/// Grades that are written at once. Other statements never wait behind more.
const GRADE_WRITERS: usize = 4;

pub struct Control {
    pub service: Arc<Service>,
    store: Store,
    files: Files,
    /// Names this process's rows of spend.
    replica: String,
    /// Held while tenants are read, so that an older snapshot never replaces a newer one.
    syncing: Mutex<()>,
    /// Held while kept queries are written, so that none leaves the outbox twice.
    keeping: Mutex<()>,
    grade_writers: FairQueue,
    /// The published version in service, held while another is loaded.
    serving: Mutex<i64>,
}

impl Control {
    pub async fn new(service: Arc<Service>, store: Store, files: Files) -> Result<Self> {
        let control = Self {
            service,
            store,
            files,
            replica: uuid::Uuid::now_v7().to_string(),
            syncing: Mutex::default(),
            keeping: Mutex::default(),
            grade_writers: FairQueue::new(GRADE_WRITERS),
            serving: Mutex::default(),
        };
        control.sync().await?;
        // A new replica must know what is stored before it keeps more.
        control.expire().await?;
        Ok(control)
    }

    /// Runs forever.
    pub async fn keep_in_step(&self) {
        let mut was_up = true;
        for round in 1.. {
            let mut done = self.sync().await;
            if done.is_ok() {
                done = in_time(self.write_kept()).await;
            }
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
            self.read_tenants().await
        })
        .await
    }

    async fn write_spend(&self) -> Result<()> {
        let tenants = self.service.tenants.load_full();
        let mut totals = Vec::new();
        for (name, account) in &tenants.accounts {
            let unstored = account.unstored();
            if !unstored.is_empty() {
                totals.push((name.as_str(), unstored));
            }
        }
        if !totals.is_empty() {
            self.store.set_spend(&self.replica, &totals).await?;
        }
        for (name, stored) in totals {
            tenants.accounts[name].mark_stored(stored);
        }
        Ok(())
    }

    async fn write_kept(&self) -> Result<()> {
        let _turn = self.keeping.lock().await;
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
            if let Some(account) = tenants.accounts.get(&name) {
                account.set_others(month, spend);
            }
        }
        self.service.tenants.store(Arc::new(tenants));
        Ok(())
    }

    async fn expire(&self) -> Result<()> {
        for name in self.service.tenants.load_full().accounts.keys() {
            self.expire_tenant(name).await?;
        }
        Ok(())
    }

    /// Deletes what is past a tenant's retention period, and measures what is left.
    async fn expire_tenant(&self, name: &str) -> Result<()> {
        in_time(self.store.expire(name)).await?;
        let [queries, grades] = in_time(self.store.measure(name)).await?;
        if let Some(account) = self.service.tenants.load().accounts.get(name) {
            account.queries_stored.set_measured(queries);
            account.grades_stored.set_measured(grades);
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
