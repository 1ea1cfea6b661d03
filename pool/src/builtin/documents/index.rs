//! A folder's passages in SQLite's full-text index, which is kept in the user's cache between runs.

use super::{
    files::{self, Document},
    pdf,
    store::{self, Store},
    words,
};
use crate::tool::{Found, RESULTS};
use rusqlite::{Connection, OpenFlags, params};
use std::{
    collections::{BTreeSet, HashMap},
    error::Error,
    fs,
    path::{Path, PathBuf},
};

/// A draft that is not finished is thrown away, so it needs no journal. A file that was read in part is not `whole`.
const TABLES: &str = "PRAGMA journal_mode = OFF;
    CREATE TABLE IF NOT EXISTS files (stamp TEXT PRIMARY KEY, whole INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL);
    CREATE VIRTUAL TABLE IF NOT EXISTS passages USING fts5(name, page UNINDEXED, text, keywords, tokenize = 'porter unicode61');";
/// Nearly every English passage has some, so they would make each search read the whole index, and rank nothing.
const COMMON_WORDS: [&str; 30] = [
    "a", "an", "and", "are", "as", "at", "be", "by", "did", "do", "does", "for", "from", "how", "in", "is", "it", "of",
    "on", "or", "that", "the", "to", "was", "were", "what", "when", "which", "who", "with",
];

pub(super) struct Index {
    file: PathBuf,
    pub files: i64,
    pub passages: i64,
    /// Whether the folder has PDFs, and the machine no program to read them.
    pub lacks_pdf_reader: bool,
}

/// A file as it was when it was read.
struct Indexed {
    is_whole: bool,
    /// The first and the last of its passages' rows.
    rows: [i64; 2],
}

impl Index {
    /// Reads only the files that are new or have changed. Searches see the old passages until it has ended.
    pub fn up_to_date(folder: &Path) -> Result<Self, Box<dyn Error>> {
        let updated = Self::update(folder);
        store::remove_abandoned();
        let index = updated?;
        match index.passages {
            0 if index.lacks_pdf_reader => Err(pdf::NotInstalled.into()),
            0 => Err("it has no text, Markdown, HTML or PDF file that can be read".into()),
            _ => Ok(index),
        }
    }

    fn update(folder: &Path) -> Result<Self, Box<dyn Error>> {
        let folder = folder.canonicalize()?;
        if !folder.is_dir() {
            return Err("it is not a folder".into());
        }
        let store = Store::lock(&folder)?;
        // An index that is missing or damaged is made again.
        let mut indexed = indexed_files(&store.index()).unwrap_or_default();
        let indexed_count = indexed.len();
        let mut kept = Vec::new();
        let mut unread = Vec::new();
        for document in files::list(&folder) {
            match indexed.remove(&document.stamp).filter(|file| file.is_whole) {
                Some(file) => kept.push((document.stamp, file)),
                None => unread.push(document),
            }
        }

        let is_all_kept = !kept.is_empty() && kept.len() == indexed_count;
        let mut lacks_pdf_reader = false;
        if !is_all_kept || !unread.is_empty() {
            let mut draft = if is_all_kept { copy_of_all(&store)? } else { copy_of(&kept, &store)? };
            let transaction = draft.transaction()?;
            for document in &unread {
                let error = add(&transaction, document)?;
                lacks_pdf_reader |= error.is_some_and(|error| error.is::<pdf::NotInstalled>());
            }
            transaction.commit()?;
            drop(draft);
            store.publish_draft()?;
        }
        let count = "SELECT COUNT(*), COALESCE(SUM(last - first + 1), 0) FROM files";
        let (files, passages) = open(&store.index())?.query_row(count, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(Self { file: store.index(), files, passages, lacks_pdf_reader })
    }

    /// Passages that have any of the words, ranked by BM25. Each word is quoted, so none is an operator.
    pub fn search(&self, query: &str) -> rusqlite::Result<Vec<Found>> {
        let query = words::plain(query).to_lowercase();
        let mut words: BTreeSet<&str> = query.split(|c: char| !c.is_alphanumeric()).collect();
        words.retain(|word| !word.is_empty() && !COMMON_WORDS.contains(word));
        if words.is_empty() {
            return Ok(Vec::new());
        }
        let any_word = words.iter().map(|word| format!("\"{word}\"")).collect::<Vec<_>>().join(" OR ");
        let connection = open(&self.file)?;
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

fn open(index: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(index, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

/// By their stamps.
fn indexed_files(index: &Path) -> rusqlite::Result<HashMap<String, Indexed>> {
    let database = open(index)?;
    let mut all = database.prepare("SELECT stamp, whole, first, last FROM files")?;
    let files = all
        .query_map([], |row| Ok((row.get(0)?, Indexed { is_whole: row.get(1)?, rows: [row.get(2)?, row.get(3)?] })))?;
    files.collect()
}

fn open_draft(path: &Path) -> rusqlite::Result<Connection> {
    let draft = Connection::open(path)?;
    draft.execute_batch(TABLES)?;
    Ok(draft)
}

fn copy_of_all(store: &Store) -> Result<Connection, Box<dyn Error>> {
    let path = store.new_draft()?;
    fs::copy(store.index(), &path)?;
    Ok(open_draft(&path)?)
}

/// A draft with the passages of `kept` alone. Deleting the others would leave their text in the file.
fn copy_of(kept: &[(String, Indexed)], store: &Store) -> Result<Connection, Box<dyn Error>> {
    let mut draft = open_draft(&store.new_draft()?)?;
    if kept.is_empty() {
        return Ok(draft);
    }
    let old = open(&store.index())?;
    let mut select = old.prepare("SELECT name, page, text, keywords FROM passages WHERE rowid BETWEEN ?1 AND ?2")?;
    let transaction = draft.transaction()?;
    for (stamp, file) in kept {
        let rows = select.query_map(file.rows, |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)))?;
        insert(&transaction, stamp, file.is_whole, rows.collect::<Result<_, _>>()?)?;
    }
    transaction.commit()?;
    Ok(draft)
}

/// What cannot be read is left out with a warning, and is tried again the next time. Returns why a whole file was.
fn add(draft: &Connection, document: &Document) -> rusqlite::Result<Option<Box<dyn Error>>> {
    let name = &document.name;
    let content = match document.format.read(&document.path) {
        Ok(content) => content,
        Err(error) => {
            tracing::warn!("{} is left out of the documents: {error}", document.path.display());
            return Ok(Some(error));
        }
    };
    for loss in &content.losses {
        tracing::warn!("a part of {} is left out of the documents: {loss}", document.path.display());
    }
    let rows = content.passages.into_iter().map(|passage| (name.clone(), passage.page, passage.text, passage.keywords));
    insert(draft, &document.stamp, content.losses.is_empty(), rows.collect())?;
    Ok(None)
}

/// The columns of `passages`.
type Row = (String, Option<u32>, String, String);

fn insert(draft: &Connection, stamp: &str, is_whole: bool, rows: Vec<Row>) -> rusqlite::Result<()> {
    let mut statement = draft.prepare("INSERT INTO passages VALUES (?1, ?2, ?3, ?4)")?;
    let ids = rows.into_iter().map(|row| statement.insert(row)).collect::<Result<Vec<_>, _>>()?;
    if let Some((first, last)) = ids.first().zip(ids.last()) {
        draft.execute("INSERT INTO files VALUES (?1, ?2, ?3, ?4)", params![stamp, is_whole, first, last])?;
    }
    Ok(())
}
