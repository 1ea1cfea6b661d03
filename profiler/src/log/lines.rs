//! Reads JSON objects, one a line or in an array: the project's own records, logged requests, or the samples of
//! lm-evaluation-harness.

use super::{
    harness::HarnessFile,
    json,
    record::Record,
    request_log,
    source::{Batch, LogFile},
    spans::spans_in,
};
use crate::{Error, Result};
use atlas_router_core::{Json, Pair};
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

/// No other program's log of requests has these.
const OWN_KEYS: [&str; 7] = ["query", "outcomes", "whole_request", "reference", "tests", "claims", "grader"];

/// The key under which `learn` stores a row that only its query can open.
pub const SEALED: &str = "sealed_row";

/// What one object turns out to be.
enum Parsed {
    Own(Box<Record>),
    /// A request that another program logged.
    Logged(Box<Record>),
    /// A logged request that is no conversation.
    OtherCall,
    /// A logged request that cannot be replayed, and why.
    Unusable(String),
    Sealed,
}

/// The text of one object.
pub(super) struct Item {
    /// Where it starts.
    pub line: u64,
    pub text: String,
}

pub(super) trait Items {
    fn next_item(&mut self) -> Result<Option<Item>>;
}

/// Gives the faults of the logged requests that it has skipped.
pub(super) fn read(
    source: &LogFile,
    mut items: impl Items,
    pairs: &[Pair],
    visit: &mut dyn FnMut(Batch) -> Result<()>,
) -> Result<Vec<Error>> {
    let path = &source.path;
    let mut unparsed = next_batch(&mut items)?;
    let Some(first) = unparsed.first() else { return Ok(Vec::new()) };
    let mut harness = HarnessFile::recognise(&first.text, source, pairs).map_err(|cause| Error::file(path, cause))?;
    let mut other_calls = 0;
    let mut sealed = 0;
    let mut faults = Vec::new();
    let mut is_request_log = false;
    while !unparsed.is_empty() {
        if let Some(harness) = &mut harness {
            for item in unparsed {
                harness.add(&item).map_err(|cause| Error::line(path, item.line, cause))?;
            }
        } else {
            let parsed: Vec<_> = unparsed.par_iter().map(|item| parse(&item.text, source.keeps_originals)).collect();
            is_request_log |= parsed.iter().flatten().flatten().any(|parsed| matches!(parsed, Parsed::Logged(_)));
            let mut batch = Batch::with_capacity(unparsed.len());
            for (item, result) in unparsed.into_iter().zip(parsed) {
                // A program that is stopped leaves half a line in its log.
                let result =
                    result.or_else(|cause| if is_request_log { Ok(vec![Parsed::Unusable(cause)]) } else { Err(cause) });
                for parsed in result.map_err(|cause| Error::line(path, item.line, cause))? {
                    match parsed {
                        Parsed::Own(record) | Parsed::Logged(record) => batch.push((item.line, *record)),
                        Parsed::OtherCall => other_calls += 1,
                        Parsed::Unusable(cause) => faults.push(Error::line(path, item.line, cause)),
                        Parsed::Sealed => sealed += 1,
                    }
                }
            }
            visit(batch)?;
        }
        unparsed = next_batch(&mut items)?;
    }
    if other_calls > 0 {
        tracing::warn!("{}: {other_calls} requests are left out, since they are not conversations", path.display());
    }
    if sealed > 0 {
        tracing::warn!(
            "{}: {sealed} rows are left out, since they are sealed and only `learn` opens them",
            path.display()
        );
    }
    harness.map_or(Ok(()), |harness| visit(harness.into_best_filter(path)))?;
    Ok(faults)
}

/// It is an error unless each line that is not blank is one object.
pub(super) fn objects(path: &Path, file: impl BufRead) -> Result<Vec<(u64, Json)>> {
    let mut items = LineItems::new(path, file);
    let mut objects = Vec::new();
    loop {
        let batch = next_batch(&mut items)?;
        if batch.is_empty() {
            return Ok(objects);
        }
        for Item { line, text } in batch {
            let cause = "this is not one JSON object, and only JSON Lines can be added to: name another file";
            let object = Json::parse(text).ok().filter(Json::is_object);
            objects.push((line, object.ok_or_else(|| Error::line(path, line, cause))?));
        }
    }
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

/// An export of spans, or a page of an API's list, holds many requests in one object.
fn parse(text: &str, keeps_original: bool) -> Result<Vec<Parsed>, String> {
    if !text.trim_start().starts_with('{') {
        return Err("each line must be one JSON object".into());
    }
    let mut own = json::parse::<Record>(text);
    if keeps_original && let Ok(record) = own {
        own = Ok(record.with_original(Json::parse(text.to_owned())?));
    }
    if let Ok(record) = &own
        && (record.query.is_some() || record.whole_request.is_some() || !record.outcomes.is_empty())
    {
        return Ok(vec![Parsed::Own(own?.with_outline()?.into())]);
    }
    match Json::parse(text.to_owned()).ok().and_then(|row| of_other_program(&row, own.as_ref().ok())) {
        Some(parsed) => Ok(parsed),
        None => Ok(vec![Parsed::Own(own?.into())]),
    }
}

/// `own` is the row as one of ours, if it can be read so. It may have a reference or an id to keep.
fn of_other_program(row: &Json, own: Option<&Record>) -> Option<Vec<Parsed>> {
    if row.field(SEALED).is_some() {
        return Some(vec![Parsed::Sealed]);
    }
    if let Some(spans) = spans_in(row) {
        let read = |body: Json| request_log::complete(Record::default(), &body);
        return Some(
            spans.iter().map(|span| logged(span.body().and_then(|body| body.map_or(Ok(None), read)))).collect(),
        );
    }
    if let Some(page) = row.field("data").filter(|page| page.items().any(|row| request_log::is_logged_call(&row))) {
        return Some(page.items().map(|row| logged(request_log::complete(Record::default(), &row))).collect());
    }
    // A mistake in one of these is the user's, and must not be passed by.
    let is_mistaken = own.is_none() && row.pick(OWN_KEYS).iter().any(Option::is_some);
    let is_logged = request_log::is_logged_call(row) && !is_mistaken;
    is_logged.then(|| vec![logged(request_log::complete(own.cloned().unwrap_or_default(), row))])
}

fn logged(read: Result<Option<Record>, String>) -> Parsed {
    match read {
        Ok(Some(record)) => Parsed::Logged(record.into()),
        Ok(None) => Parsed::OtherCall,
        Err(cause) => Parsed::Unusable(cause),
    }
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
