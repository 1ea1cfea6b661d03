//! A folder's passages in SQLite's full-text index, which is kept in the user's cache between runs.

use super::{
    files::{self, Document},
    pdf,
    store::{self, Store},
    words,
};
use crate::{
    full_text, sqlite,
    tool::{Found, RESULTS},
};
use futures::executor::block_on;
use sqlx::{Connection, SqliteConnection};
use std::{
    collections::HashMap,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

/// A draft that is not finished is thrown away, so it needs no journal. A file that was read in part is not `whole`.
const FILES_TABLE: &str = "PRAGMA journal_mode = OFF;
    CREATE TABLE IF NOT EXISTS files (stamp TEXT PRIMARY KEY, whole INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL)";
const PASSAGE_COLUMNS: &str = "name, page UNINDEXED, text, keywords";

/// The values of those columns.
type Row = (String, Option<u32>, String, String);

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
        let updated = block_on(Self::update(folder));
        store::remove_abandoned();
        let index = updated?;
        match index.passages {
            0 if index.lacks_pdf_reader => Err(pdf::NotInstalled.into()),
            0 => Err("it has no text, Markdown, HTML or PDF file that can be read".into()),
            _ => Ok(index),
        }
    }

    async fn update(folder: &Path) -> Result<Self, Box<dyn Error>> {
        let folder = folder.canonicalize()?;
        if !folder.is_dir() {
            return Err("it is not a folder".into());
        }
        let store = Store::lock(&folder)?;
        // An index that is missing or damaged is made again.
        let mut indexed = indexed_files(&store.index()).await.unwrap_or_default();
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
            if is_all_kept {
                fs::copy(store.index(), store.draft())?;
            }
            let mut draft = open_draft(&store).await?;
            let mut transaction = draft.begin().await?;
            if !is_all_kept && !kept.is_empty() {
                copy_passages(&mut transaction, &kept, &store).await?;
            }
            for document in &unread {
                let error = add(&mut transaction, document).await?;
                lacks_pdf_reader |= error.is_some_and(|error| error.is::<pdf::NotInstalled>());
            }
            transaction.commit().await?;
            draft.close().await?;
            store.publish_draft()?;
        }
        let count = sqlx::query_as("SELECT COUNT(*), COALESCE(SUM(last - first + 1), 0) FROM files");
        let (files, passages) = count.fetch_one(&mut open(&store.index()).await?).await?;
        Ok(Self { file: store.index(), files, passages, lacks_pdf_reader })
    }

    /// The best of the passages that have any of the words. It blocks.
    pub fn search(&self, query: &str) -> sqlx::Result<Vec<Found>> {
        let Some(any_word) = full_text::any_word(&words::plain(query)) else { return Ok(Vec::new()) };
        let select = "SELECT name, page, text, keywords FROM passages WHERE passages MATCH ? ORDER BY rank LIMIT ?";
        let best = sqlx::query_as(select).bind(any_word).bind(RESULTS as i64);
        let rows: Vec<Row> = block_on(async { best.fetch_all(&mut open(&self.file).await?).await })?;
        let found = |(name, page, text, _): Row| {
            let url = page.map_or(name.clone(), |page| format!("{name}#page={page}"));
            Found { title: url.clone(), url, text }
        };
        Ok(rows.into_iter().map(found).collect())
    }
}

async fn open(index: &Path) -> sqlx::Result<SqliteConnection> {
    sqlite::connect(&sqlite::url_for_reading(index)).await
}

/// By their stamps.
async fn indexed_files(index: &Path) -> sqlx::Result<HashMap<String, Indexed>> {
    let select = sqlx::query_as("SELECT stamp, whole, first, last FROM files");
    let files: Vec<(String, bool, i64, i64)> = select.fetch_all(&mut open(index).await?).await?;
    let indexed = |(stamp, is_whole, first, last)| (stamp, Indexed { is_whole, rows: [first, last] });
    Ok(files.into_iter().map(indexed).collect())
}

async fn open_draft(store: &Store) -> sqlx::Result<SqliteConnection> {
    let mut draft = sqlite::connect(&sqlite::url_for_writing(&store.draft())?).await?;
    sqlx::query(FILES_TABLE).execute(&mut draft).await?;
    full_text::create_table(&mut draft, PASSAGE_COLUMNS).await?;
    Ok(draft)
}

/// Copies the passages of `kept` alone. Deleting the others from a whole copy would leave their text in the file.
async fn copy_passages(draft: &mut SqliteConnection, kept: &[(String, Indexed)], store: &Store) -> sqlx::Result<()> {
    let mut old = open(&store.index()).await?;
    for (stamp, Indexed { is_whole, rows: [first, last] }) in kept {
        let select = sqlx::query_as("SELECT name, page, text, keywords FROM passages WHERE rowid BETWEEN ? AND ?");
        let rows = select.bind(first).bind(last).fetch_all(&mut old).await?;
        insert(draft, stamp, *is_whole, rows).await?;
    }
    Ok(())
}

/// What cannot be read is left out with a warning, and is tried again the next time. Returns why a whole file was.
async fn add(draft: &mut SqliteConnection, document: &Document) -> sqlx::Result<Option<Box<dyn Error>>> {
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
    insert(draft, &document.stamp, content.losses.is_empty(), rows.collect()).await?;
    Ok(None)
}

async fn insert(draft: &mut SqliteConnection, stamp: &str, is_whole: bool, rows: Vec<Row>) -> sqlx::Result<()> {
    let mut ids = Vec::new();
    for (name, page, text, keywords) in rows {
        let insert = sqlx::query("INSERT INTO passages VALUES (?, ?, ?, ?)");
        let inserted = insert.bind(name).bind(page).bind(text).bind(keywords).execute(&mut *draft).await?;
        ids.push(inserted.last_insert_rowid());
    }
    if let Some((first, last)) = ids.first().zip(ids.last()) {
        let insert = sqlx::query("INSERT INTO files VALUES (?, ?, ?, ?)");
        insert.bind(stamp).bind(is_whole).bind(first).bind(last).execute(draft).await?;
    }
    Ok(())
}
