//! A folder's passages in SQLite's full-text index, which is kept in the user's cache between runs.

use super::passages::Format;
use crate::tool::{Found, RESULTS};
use rusqlite::{Connection, OpenFlags, TransactionBehavior, params};
use sha2::{Digest, Sha256};
use std::{
    collections::{BTreeSet, HashMap},
    error::Error,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};
use walkdir::{DirEntry, WalkDir};

/// It is part of the index's name, so a release that changes the tables or the passages makes its own.
const VERSION: u32 = 1;
const TABLES: &str = "PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, stamp TEXT NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL);
    CREATE VIRTUAL TABLE IF NOT EXISTS passages USING fts5(name, page UNINDEXED, text, tokenize = 'porter unicode61');";
/// For another process that is indexing the same folder.
const LOCK_PATIENCE: Duration = Duration::from_secs(600);
/// Nearly every English passage has some, so they would make each search read the whole index, and rank nothing.
const COMMON_WORDS: [&str; 30] = [
    "a", "an", "and", "are", "as", "at", "be", "by", "did", "do", "does", "for", "from", "how", "in", "is", "it", "of",
    "on", "or", "that", "the", "to", "was", "were", "what", "when", "which", "who", "with",
];

pub(super) struct Index {
    file: PathBuf,
    pub files: i64,
    pub passages: i64,
}

/// A file as it was when it was read, and the range of its passages' rows.
struct Indexed {
    stamp: String,
    rows: [i64; 2],
}

impl Index {
    /// Reads only the files that are new or have changed. Searches see the old passages until it has ended.
    pub fn up_to_date(folder: &Path) -> Result<Self, Box<dyn Error>> {
        let folder = folder.canonicalize()?;
        if !folder.is_dir() {
            return Err("it is not a folder".into());
        }
        let cache = dirs::cache_dir().ok_or("there is no cache folder for its index: set HOME")?.join("atlas-router");
        // The index holds the documents' text, which may not be for other users of the machine.
        std::os::unix::fs::DirBuilderExt::mode(std::fs::DirBuilder::new().recursive(true), 0o700).create(&cache)?;
        let name = hex::encode(Sha256::digest(folder.as_os_str().as_encoded_bytes()));
        let file = cache.join(format!("documents-{VERSION}-{name:.16}.db"));

        let mut connection = Connection::open(&file)?;
        connection.busy_timeout(LOCK_PATIENCE)?;
        let damaged = |error| format!("its index, {}, which may be deleted: {error}", file.display());
        connection.execute_batch(TABLES).map_err(damaged)?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        update(&transaction, &folder)?;
        let count = "SELECT COUNT(*), COALESCE(SUM(last - first + 1), 0) FROM files";
        let (files, passages) = transaction.query_row(count, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
        transaction.commit()?;
        if passages == 0 {
            return Err("it has no text, Markdown, HTML or PDF file that can be read".into());
        }
        Ok(Self { file, files, passages })
    }

    /// Passages that have any of the words, ranked by BM25. Each word is quoted, so none is an operator.
    pub fn search(&self, query: &str) -> rusqlite::Result<Vec<Found>> {
        let query = query.to_lowercase();
        let mut words: BTreeSet<&str> = query.split(|c: char| !c.is_alphanumeric()).collect();
        words.retain(|word| !word.is_empty() && !COMMON_WORDS.contains(word));
        if words.is_empty() {
            return Ok(Vec::new());
        }
        let any_word = words.iter().map(|word| format!("\"{word}\"")).collect::<Vec<_>>().join(" OR ");
        let connection = Connection::open_with_flags(&self.file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let mut best = connection
            .prepare("SELECT name, page, text FROM passages WHERE passages MATCH ?1 ORDER BY rank LIMIT ?2")?;
        let found = best.query_map(params![any_word, RESULTS as i64], |row| {
            let name: String = row.get(0)?;
            let url = row.get::<_, Option<u32>>(1)?.map_or(name.clone(), |page| format!("{name}#page={page}"));
            Ok(Found { title: url.clone(), url, text: row.get(2)? })
        })?;
        found.collect()
    }
}

fn update(database: &Connection, folder: &Path) -> Result<(), Box<dyn Error>> {
    let mut all = database.prepare("SELECT name, stamp, first, last FROM files")?;
    let rows =
        all.query_map([], |row| Ok((row.get(0)?, Indexed { stamp: row.get(1)?, rows: [row.get(2)?, row.get(3)?] })))?;
    let mut unseen: HashMap<String, Indexed> = rows.collect::<Result<_, _>>()?;

    // No link is followed, since it may lead out of the folder.
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let Ok(entry) = entry.inspect_err(|error| tracing::warn!("some documents are left out: {error}")) else {
            continue;
        };
        let Some(format) = Format::of(entry.path()).filter(|_| entry.file_type().is_file()) else { continue };
        let name = entry.path().strip_prefix(folder)?.to_string_lossy();
        let metadata = entry.metadata()?;
        let stamp =
            format!("{} {:?}", metadata.len(), metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default());
        match unseen.remove(&*name) {
            Some(indexed) if indexed.stamp == stamp => continue,
            Some(indexed) => remove(database, &name, &indexed)?,
            None => {}
        }
        add(database, &name, &stamp, format, entry.path())?;
    }
    for (name, indexed) in unseen {
        remove(database, &name, &indexed)?;
    }
    Ok(())
}

/// A file that cannot be read is left out with a warning, and is tried again the next time.
fn add(database: &Connection, name: &str, stamp: &str, format: Format, path: &Path) -> rusqlite::Result<()> {
    let passages = match format.read(path) {
        Ok(passages) => passages,
        Err(error) => {
            tracing::warn!("{} is left out of the documents: {error}", path.display());
            return Ok(());
        }
    };
    let mut insert = database.prepare("INSERT INTO passages VALUES (?1, ?2, ?3)")?;
    let mut rows = Vec::new();
    for passage in passages {
        rows.push(insert.insert(params![name, passage.page, passage.text])?);
    }
    database
        .execute(
            "INSERT OR REPLACE INTO files VALUES (?1, ?2, ?3, ?4)",
            params![name, stamp, rows.first(), rows.last()],
        )
        .map(drop)
}

fn remove(database: &Connection, name: &str, indexed: &Indexed) -> rusqlite::Result<()> {
    database.execute("DELETE FROM passages WHERE rowid BETWEEN ?1 AND ?2", indexed.rows)?;
    database.execute("DELETE FROM files WHERE name = ?1", [name]).map(drop)
}
