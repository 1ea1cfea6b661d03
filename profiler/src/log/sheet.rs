//! CSV and TSV files, as rows of cells under a header.

use super::{
    columns::{Columns, is_query},
    count::Decimals,
    record::Record,
    source::Batch,
};
use crate::{Error, Result};
use atlas_router_core::Pair;
use std::{
    io::{BufRead, Read},
    path::Path,
};

/// Title rows may come before the header, within this much of the file.
const HEAD_BYTES: u64 = 64 << 10;
/// How many records are handed over at a time, so that memory does not grow with the file.
const BATCH_ROWS: usize = 4096;
/// Appended to the file. The parser lets an unclosed quote run to the end, and then this goes missing.
const LAST_ROW: &str = "\u{4}";
/// A file of one column has no separator, so its commas are text.
const NO_SEPARATOR: u8 = 0x1f;
/// In order of preference, where several find the header in the same row.
const SEPARATORS: [u8; 4] = [NO_SEPARATOR, b',', b';', b'\t'];

struct Layout {
    /// How many rows come before the header.
    header_row: usize,
    separator: u8,
}

pub(super) fn read(
    path: &Path,
    mut file: impl BufRead,
    pairs: &[Pair],
    visit: &mut dyn FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let mut head = Vec::new();
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| Error::file(path, error))?;
    let layout = find_layout(&head).ok_or_else(|| {
        Error::file(path, "it is neither JSON Lines nor a table with a column named query, prompt or question")
    })?;
    let ending = format!("\n{LAST_ROW}\n");
    let text = head.as_slice().chain(file).chain(ending.as_bytes());
    let mut reader = parser(layout.separator, text);

    let mut columns: Option<Columns> = None;
    let mut batch = Batch::new();
    let mut line = 0;
    for row in reader.byte_records().skip(layout.header_row) {
        let row = row.map_err(|error| Error::file(path, error))?;
        line = row.position().map_or(line, csv::Position::line);
        let fail = |cause: String| Error::line(path, line, cause);
        let row = csv::StringRecord::from_byte_record(row)
            .map_err(|_| fail("the text is not UTF-8: save it as CSV UTF-8".into()))?;
        if row.get(0) == Some(LAST_ROW) {
            return visit(batch);
        }
        let quote_ran_to_the_end = row.iter().any(|cell| cell.ends_with(&ending));
        if quote_ran_to_the_end {
            break;
        }
        if row.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        let Some(columns) = &columns else {
            columns = Some(Columns::new(&row, pairs, Decimals::with_separator(layout.separator)).map_err(fail)?);
            continue;
        };
        if columns.is_header(&row) {
            continue;
        }
        let record = columns.record(&row).map_err(fail)?;
        push(&mut batch, line, record);
        // The newest record stays behind, since the next row may continue it.
        if batch.len() > BATCH_ROWS {
            visit(batch.drain(..BATCH_ROWS).collect())?;
        }
    }
    Err(Error::line(path, line, "a quote opens here and never closes"))
}

fn parser<R: Read>(separator: u8, text: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
}

/// The first row that names a query column, and the separator under which it does.
fn find_layout(head: &[u8]) -> Option<Layout> {
    let mut layouts = Vec::new();
    for separator in SEPARATORS {
        let mut rows = parser(separator, head).into_byte_records().map_while(Result::ok);
        if let Some(header_row) = rows.position(|row| names_a_query_column(&row)) {
            layouts.push(Layout { header_row, separator });
        }
    }
    layouts.into_iter().min_by_key(|layout| layout.header_row)
}

fn names_a_query_column(row: &csv::ByteRecord) -> bool {
    row.iter().any(|cell| is_query(&String::from_utf8_lossy(cell)))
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
