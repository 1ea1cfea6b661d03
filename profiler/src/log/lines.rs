//! Reads JSON objects, one a line or in an array: the project's own records, logged requests, or the samples of
//! lm-evaluation-harness.

use super::{
    harness::HarnessFile,
    json,
    record::Record,
    request_log,
    source::{Batch, LogFile},
};
use crate::{Error, Result};
use atlas_router_core::Pair;
use rayon::prelude::*;
use std::{
    io::{BufRead, Read},
    path::Path,
};

/// A file without line breaks must not fill memory.
pub(super) const MAX_ITEM_BYTES: usize = 64 << 20;
pub(super) const TOO_LARGE: &str = "it is over the limit of 64 MiB";
/// How much text is read before it is parsed in parallel and handed over.
const BATCH_BYTES: usize = 2 << 20;

/// The text of one object.
pub(super) struct Item {
    /// Where it starts.
    pub line: u64,
    pub text: String,
}

pub(super) trait Items {
    fn next_item(&mut self) -> Result<Option<Item>>;
}

pub(super) fn read(
    source: &LogFile,
    mut items: impl Items,
    pairs: &[Pair],
    visit: &mut dyn FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let path = &source.path;
    let mut unparsed = next_batch(&mut items)?;
    let Some(first) = unparsed.first() else { return Ok(()) };
    let mut harness = HarnessFile::recognise(&first.text, source, pairs).map_err(|cause| Error::file(path, cause))?;
    let mut other_calls = 0;
    while !unparsed.is_empty() {
        if let Some(harness) = &mut harness {
            for item in unparsed {
                harness.add(&item).map_err(|cause| Error::line(path, item.line, cause))?;
            }
        } else {
            let parsed: Vec<_> = unparsed.par_iter().map(|item| parse(&item.text)).collect();
            let mut batch = Batch::with_capacity(unparsed.len());
            for (item, result) in unparsed.into_iter().zip(parsed) {
                match result.map_err(|cause| Error::line(path, item.line, cause))? {
                    Some(record) => batch.push((item.line, record)),
                    None => other_calls += 1,
                }
            }
            visit(batch)?;
        }
        unparsed = next_batch(&mut items)?;
    }
    if other_calls > 0 {
        tracing::warn!("{}: {other_calls} requests are left out, since they are not conversations", path.display());
    }
    harness.map_or(Ok(()), |harness| visit(harness.into_best_filter(path)))
}

/// The next items that are not blank. There are none at the end of the file.
fn next_batch(items: &mut impl Items) -> Result<Vec<Item>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while bytes < BATCH_BYTES {
        let Some(Item { line, text }) = items.next_item()? else { break };
        // Files that were joined together have a byte-order mark at each seam.
        let text = json::nan_as_null(text.trim_start_matches('\u{feff}')).into_owned();
        if !text.trim().is_empty() {
            bytes += text.len();
            batch.push(Item { line, text });
        }
    }
    Ok(batch)
}

/// `None` for a logged request that is no conversation.
fn parse(text: &str) -> Result<Option<Record>, String> {
    if !text.trim_start().starts_with('{') {
        return Err("each line must be one JSON object".into());
    }
    let record: Record = json::parse(text)?;
    let is_own = record.query.is_some() || !record.outcomes.is_empty();
    if is_own { Ok(Some(record)) } else { request_log::complete(record, text) }
}

pub(super) struct LineItems<'a, R> {
    path: &'a Path,
    file: R,
    lines_read: u64,
}

impl<'a, R> LineItems<'a, R> {
    pub fn new(path: &'a Path, file: R) -> Self {
        Self { path, file, lines_read: 0 }
    }
}

impl<R: BufRead> Items for LineItems<'_, R> {
    fn next_item(&mut self) -> Result<Option<Item>> {
        let line = self.lines_read + 1;
        let mut text = String::new();
        let mut limited = self.file.by_ref().take(MAX_ITEM_BYTES as u64 + 1);
        limited.read_line(&mut text).map_err(|error| Error::line(self.path, line, error))?;
        if text.is_empty() {
            return Ok(None);
        }
        if text.len() > MAX_ITEM_BYTES {
            return Err(Error::line(self.path, line, TOO_LARGE));
        }
        self.lines_read = line;
        Ok(Some(Item { line, text }))
    }
}
