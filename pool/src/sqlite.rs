//! Opening an SQLite file. Each holds queries or documents, so only its owner may read it.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::{ConnectOptions, SqliteConnection, sqlite::SqliteConnectOptions};
use std::{
    fs::{self, OpenOptions, Permissions},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

const OWNER_ONLY: u32 = 0o600;
pub(crate) const IN_MEMORY: &str = "sqlite::memory:";

/// Creates the file if there is none. SQLite gives the files that it puts beside it the same mode.
pub fn url_for_writing(file: &Path) -> io::Result<String> {
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder)?;
    }
    OpenOptions::new().append(true).create(true).mode(OWNER_ONLY).open(file)?;
    for suffix in ["", "-wal", "-shm"] {
        let mut name = fs::canonicalize(file)?.into_os_string();
        name.push(suffix);
        match fs::set_permissions(name, Permissions::from_mode(OWNER_ONLY)) {
            // Only the owner of a file may say who reads it.
            Err(error) if [io::ErrorKind::NotFound, io::ErrorKind::PermissionDenied].contains(&error.kind()) => {}
            other => other?,
        }
    }
    Ok(url(file, "rwc"))
}

pub(crate) fn url_for_reading(file: &Path) -> String {
    url(file, "ro")
}

fn url(file: &Path, mode: &str) -> String {
    format!("sqlite:{}?mode={mode}", utf8_percent_encode(&file.to_string_lossy(), NON_ALPHANUMERIC))
}

/// The connection has a thread of its own, so any executor can wait for it.
pub(crate) async fn connect(url: &str) -> sqlx::Result<SqliteConnection> {
    url.parse::<SqliteConnectOptions>()?.disable_statement_logging().connect().await
}
