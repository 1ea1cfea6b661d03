//! CSV and TSV files, as rows of cells under a header.

use super::{
    columns::{Columns, is_query},
    count::Decimals,
    lines::{self, Item, Items},
    record::Record,
    request_log::holds_requests,
    source::{Batch, LogFile},
};
use crate::{Error, Result};
use atlas_router_core::{Json, Pair};
use csv::StringRecord;
use std::{
    io::{BufRead, Read},
    path::Path,
};

/// Title rows may come before the header, within this much of the file.
const HEAD_BYTES: u64 = 64 << 10;
/// How many records are handed over at a time, so that memory does not grow with the file.
const BATCH_ROWS: usize = 4096;
/// A row that is appended to the file. The parser lets an unclosed quote run to the end, and then this goes missing.
const ENDING: &str = "\n\u{4}\n";
/// A file of one column has no separator, so its commas are text.
const NO_SEPARATOR: u8 = 0x1f;
/// In order of preference, where several find the header in the same row.
const SEPARATORS: [u8; 4] = [NO_SEPARATOR, b',', b';', b'\t'];

struct Layout {
    /// How many rows come before the header.
    header_row: usize,
    separator: u8,
}

/// Gives the faults of the logged requests that it has skipped.
pub(super) fn read(
    source: &LogFile,
    mut file: impl BufRead,
    pairs: &[Pair],
    visit: &mut dyn FnMut(Batch) -> Result<()>,
) -> Result<Vec<Error>> {
    let path = &source.path;
    let mut head = Vec::new();
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| Error::file(path, error))?;
    let of_queries = find_layout(&head, is_query);
    // A cell of a later row may happen to hold the name of a column.
    let is_first = |layout: &Layout| of_queries.as_ref().is_none_or(|other| layout.header_row < other.header_row);
    let of_requests = find_layout(&head, holds_requests).filter(is_first);
    let has_queries = of_requests.is_none();
    let layout = of_requests.or(of_queries).ok_or_else(|| {
        Error::file(path, "it is neither JSON Lines nor a table with a column named query, prompt or question")
    })?;
    let text = head.as_slice().chain(file).chain(ENDING.as_bytes());
    let mut records = parser(layout.separator, text).into_byte_records();
    records.by_ref().take(layout.header_row).for_each(drop);
    let mut rows = Rows { path, records, line: 0, has_ended: false };
    let Some(header) = rows.next_row()? else { return Ok(Vec::new()) };
    if !has_queries {
        return lines::read(source, RowItems { header, rows }, pairs, visit);
    }

    let columns = Columns::new(&header, pairs, Decimals::with_separator(layout.separator));
    let columns = columns.map_err(|cause| Error::line(path, rows.line, cause))?;
    let mut batch = Batch::new();
    while let Some(row) = rows.next_row()? {
        if columns.is_header(&row) {
            continue;
        }
        let record = columns.record(&row).map_err(|cause| Error::line(path, rows.line, cause))?;
        push(&mut batch, rows.line, record);
        // The newest record stays behind, since the next row may continue it.
        if batch.len() > BATCH_ROWS {
            visit(batch.drain(..BATCH_ROWS).collect())?;
        }
    }
    visit(batch)?;
    Ok(Vec::new())
}

struct Rows<'a, R> {
    path: &'a Path,
    records: csv::ByteRecordsIntoIter<R>,
    /// Where the last row began.
    line: u64,
    has_ended: bool,
}

impl<R: Read> Rows<'_, R> {
    /// The next that is not blank.
    fn next_row(&mut self) -> Result<Option<StringRecord>> {
        let unclosed = |line| Error::line(self.path, line, "a quote opens here and never closes");
        while !self.has_ended {
            let row = self.records.next().ok_or_else(|| unclosed(self.line))?;
            let row = row.map_err(|error| Error::file(self.path, error))?;
            self.line = row.position().map_or(self.line, csv::Position::line);
            let row = StringRecord::from_byte_record(row)
                .map_err(|_| Error::line(self.path, self.line, "the text is not UTF-8: save it as CSV UTF-8"))?;
            if row.iter().any(|cell| cell.ends_with(ENDING)) {
                return Err(unclosed(self.line));
            }
            self.has_ended = row.get(0) == Some(ENDING.trim_matches('\n'));
            if !self.has_ended && row.iter().any(|cell| !cell.trim().is_empty()) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}

/// The rows of another program's table of requests, each as an object of its cells that are not empty.
struct RowItems<'a, R> {
    header: StringRecord,
    rows: Rows<'a, R>,
}

impl<R: Read> Items for RowItems<'_, R> {
    fn next_item(&mut self) -> Result<Option<Item>> {
        let Some(row) = self.rows.next_row()? else { return Ok(None) };
        let cell = |name: &str, text: &str| {
            let is_nested = text.starts_with(['[', '{']) && name != "input";
            is_nested.then(|| Json::parse(text.to_owned()).ok()).flatten().unwrap_or_else(|| Json::of(text))
        };
        // A span of Langfuse's has no input, and is known by having the column.
        let is_kept = |(name, text): &(&str, &str)| !text.is_empty() || *name == "input";
        let cells = self.header.iter().map(str::trim).zip(row.iter().map(str::trim)).filter(is_kept);
        let object = Json::object(cells.map(|(name, text)| (name, cell(name, text))));
        Ok(Some(Item { line: self.rows.line, text: object.to_string() }))
    }
}

fn parser<R: Read>(separator: u8, text: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
}

/// The first row that names a wanted column, and the separator under which it does.
fn find_layout(head: &[u8], is_wanted: fn(&str) -> bool) -> Option<Layout> {
    let mut layouts = Vec::new();
    for separator in SEPARATORS {
        let mut rows = parser(separator, head).into_byte_records().map_while(Result::ok);
        if let Some(header_row) =
            rows.position(|row| row.iter().any(|cell| is_wanted(String::from_utf8_lossy(cell).trim())))
        {
            layouts.push(Layout { header_row, separator });
        }
    }
    layouts.into_iter().min_by_key(|layout| layout.header_row)
}

/// Joins a query's rows while they follow one another, so that it is embedded once.
fn push(batch: &mut Batch, line: u64, record: Record) {
    if let Some((_, last)) = batch.last_mut()
        && continues(last, &record)
    {
        last.outcomes.extend(record.outcomes);
    } else {
        batch.push((line, record));
    }
}

/// Whether `next` only adds another pair's outcome to the query of `last`. A served request stands alone.
fn continues(last: &Record, next: &Record) -> bool {
    let [outcome] = next.outcomes.as_slice() else { return false };
    if last.query != next.query || outcome.probability.is_some() {
        return false;
    }
    let pair = outcome.pair();
    last.outcomes.iter().all(|earlier| earlier.pair() != pair)
}
