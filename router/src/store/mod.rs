//! What replicas share. One set of statements runs on SQLite and on PostgreSQL.

mod erasure;
mod profiles;
mod reservations;
mod spend;
mod task_grades;
mod tasks;
mod tenants;
mod traffic;
mod trial;

pub use reservations::RENEWED_EVERY;
pub use spend::SpendRow;
pub use task_grades::Target;
pub use tasks::AgentsTask;
pub use traffic::{KeptQuery, stored_bytes};

use anyhow::{Context, bail};
use atlas_router_pool::sqlite;
use sqlx::{
    AnyPool, SqlStr,
    any::AnyPoolOptions,
    migrate::{Migration, MigrationType, Migrator},
};
use std::{path::PathBuf, time::Duration};

/// A released migration is never edited, since its checksum is in users' databases.
const MIGRATIONS: [&str; 4] = [
    include_str!("../../migrations/1.sql"),
    include_str!("../../migrations/2.sql"),
    include_str!("../../migrations/3.sql"),
    include_str!("../../migrations/4.sql"),
];

/// SQLite has no lock for migrations, so of two processes that create one file at once, one fails at first.
const SQLITE_RETRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Enough for the control loop, some grades and an export at once, and few enough for many replicas.
const POSTGRES_CONNECTIONS: u32 = 8;
/// After this, the database counts as down.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);

pub type Result<T> = sqlx::Result<T>;

pub struct Store(AnyPool);

impl Store {
    /// Without a URL, opens the SQLite file in the user's data folder. No error quotes a URL, which may hold a password.
    pub async fn open(url: Option<&str>) -> anyhow::Result<Self> {
        let file = match url.map(|url| url.split_once("://")) {
            None => {
                Some(dirs::data_dir().context("there is no data folder: give --state")?.join("atlas-router/state.db"))
            }
            Some(Some(("sqlite", path))) if !path.is_empty() => Some(PathBuf::from(path)),
            Some(Some(("postgres" | "postgresql", _))) => None,
            Some(_) => bail!("--state is sqlite://PATH or postgres://..."),
        };
        let (url, name) = match &file {
            None => (url.unwrap_or_default().to_owned(), "the PostgreSQL database".into()),
            Some(file) => {
                let name = file.display().to_string();
                (sqlite::url_for_writing(file).with_context(|| name.clone())?, name)
            }
        };
        let mut retries = if file.is_some() { SQLITE_RETRIES } else { 0 };
        loop {
            match Self::connect(&url, file.is_some()).await {
                Err(_) if retries > 0 => retries -= 1,
                opened => return opened.with_context(|| format!("{name} cannot be opened")),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Whether other replicas may be writing to it, as they cannot to a file on this machine.
    pub fn has_replicas(&self) -> bool {
        self.0.connect_options().database_url.scheme() != "sqlite"
    }

    async fn connect(url: &str, is_sqlite: bool) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        // SQLite has one writer, and waiting for a connection is fairer than its retries are.
        let options = AnyPoolOptions::new().max_connections(if is_sqlite { 1 } else { POSTGRES_CONNECTIONS });
        let options = options.after_connect(move |connection, _| {
            Box::pin(async move {
                if is_sqlite {
                    sqlx::query("PRAGMA secure_delete = ON").execute(connection).await?;
                }
                Ok(())
            })
        });
        let pool = options.acquire_timeout(ACQUIRE_TIMEOUT).connect(url).await?;
        if is_sqlite {
            sqlx::query("PRAGMA journal_mode = WAL").execute(&pool).await?;
        }
        let migrations = (1..).zip(MIGRATIONS).map(|(version, sql)| {
            Migration::new(version, "".into(), MigrationType::Simple, SqlStr::from_static(sql), false)
        });
        Migrator::with_migrations(migrations.collect()).run(&pool).await?;
        Ok(Self(pool))
    }

    pub async fn close(&self) {
        self.0.close().await;
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
