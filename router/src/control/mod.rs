//! What passes between a replica and the database. No routed request waits for any of it.

mod explain;
mod files;
mod profiles;
mod retention;
mod spend;
mod tasks;
mod tenants;
mod traffic;

pub use files::Files;
pub use traffic::{Export, GRADE_NOT_KEPT, Grade, Graded};

use crate::{
    metrics,
    refusal::{Cause, Refusal, Result},
    service::Service,
    store::{RENEWED_EVERY, Store},
    tenant::{Month, Peers, Tenants},
};
use atlas_router_pool::limits::FairQueue;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::{sync::Mutex, time::Instant};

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
    syncing: Mutex<Told>,
    /// Held while kept queries are written, so that none leaves the outbox twice.
    keeping: Mutex<()>,
    task_batches: Mutex<tasks::Batches>,
    grade_writers: FairQueue,
    /// The published version in service, held while another is loaded.
    serving: Mutex<i64>,
}

/// The reservations that this replica last wrote.
#[derive(Default)]
struct Told {
    /// Dollars, by tenant.
    reserved: BTreeMap<String, f64>,
    time: Option<Instant>,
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
            task_batches: Mutex::default(),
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
            if done.is_ok() {
                done = self.settle_tasks().await;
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
            self.write_tasks().await?;
            self.store.remove_replica(&self.replica).await?;
            self.store.close().await;
            Result::Ok(())
        })
        .await
    }

    async fn sync(&self) -> Result<()> {
        let mut told = self.syncing.lock().await;
        in_time(self.exchange(&mut told)).await
    }

    /// Tells the other replicas what this one has spent and set aside, and learns the same of them, and the tenants.
    ///
    /// A reservation ends only once its call has been paid for. So reservations are taken before spend and written
    /// after it, and no dollar is ever seen in neither.
    async fn exchange(&self, told: &mut Told) -> Result<()> {
        let mut reserved = BTreeMap::new();
        let mut committed = BTreeMap::new();
        for (name, account) in &self.service.tenants.load().accounts {
            let reserved_usd = account.reservations.usd();
            committed.insert(name.clone(), account.own_usd() + reserved_usd);
            if reserved_usd > 0.0 {
                reserved.insert(name.clone(), reserved_usd);
            }
        }
        self.write_spend().await?;
        if reserved != told.reserved || told.time.is_none_or(|time| time.elapsed() >= RENEWED_EVERY) {
            self.store.set_reservations(&self.replica, &reserved).await?;
            *told = Told { reserved, time: Some(Instant::now()) };
        }
        self.read_tenants(&committed).await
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

    /// `committed` is what the others now know this replica to have spent and set aside, by tenant.
    async fn read_tenants(&self, committed: &BTreeMap<String, f64>) -> Result<()> {
        let settings = self.store.tenants().await?.into_iter().map(|(name, stored)| (name, stored.settings)).collect();
        let tenants = Tenants::new(settings, self.store.keys().await?, Some(&self.service.tenants.load_full()));
        let month = Month::now().0;
        let others = self.store.other_replicas(&self.replica).await?;
        let spent = BTreeMap::from_iter(self.store.spend_of_others(&self.replica, month).await?);
        for (name, account) in &tenants.accounts {
            let peers = Peers {
                count: others.count,
                reserved_usd: others.reserved.get(name).copied().unwrap_or(0.0),
                told_usd: committed.get(name).copied().unwrap_or(0.0),
            };
            account.set_others(month, spent.get(name).copied().unwrap_or_default(), peers);
        }
        self.service.tenants.store(Arc::new(tenants));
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
