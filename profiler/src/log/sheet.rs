//! CSV and TSV files, as rows of cells under a header.

use super::{
    Batch, Record,
    columns::{Columns, is_query},
};
use crate::{Error, Result};
use atlas_router_core::Pair;
use std::{
    io::{BufRead, Read},
    path::Path,
};

/// Title rows may come before the header, within this much of the file.
const HEAD_BYTES: u64 = 64 << 10;
const BATCH_ROWS: usize = 4096;
/// Appended to the file. The parser lets an unclosed quote run to the end, and then this goes missing.
const LAST_ROW: &str = "\u{4}";
/// A file of one column has no separator, so its commas are text.
const NO_SEPARATOR: u8 = 0x1f;

pub(super) fn read(
    path: &Path,
    mut file: impl BufRead,
    pairs: &[Pair],
    visit: &mut dyn FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let mut head = Vec::new();
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| Error::file(path, error))?;
    let (header_row, separator) = find_header(&head).ok_or_else(|| {
        Error::file(path, "it is neither JSON Lines nor a table with a column named query, prompt or question")
    })?;
    let ending = format!("\n{LAST_ROW}\n");
    let mut reader = parser(separator, head.as_slice().chain(file).chain(ending.as_bytes()));
    let (mut columns, mut batch, mut line) = (None, Batch::new(), 0);
    for row in reader.byte_records().skip(header_row) {
        let row = row.map_err(|error| Error::file(path, error))?;
        line = row.position().map_or(line, csv::Position::line);
        let fail = |cause: String| Error::line(path, line, cause);
        let row = csv::StringRecord::from_byte_record(row)
            .map_err(|_| fail("the text is not UTF-8: save it as CSV UTF-8".into()))?;
        if row.get(0) == Some(LAST_ROW) {
            return visit(batch);
        }
        if row.iter().any(|cell| cell.ends_with(&ending)) {
            break;
        }
        match &columns {
            _ if row.iter().all(|cell| cell.trim().is_empty()) => {}
            None => columns = Some(Columns::new(&row, pairs).map_err(fail)?),
            Some(columns) if columns.is_header(&row) => {}
            Some(columns) => push(&mut batch, line, columns.record(&row).map_err(fail)?),
        }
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
fn find_header(head: &[u8]) -> Option<(usize, u8)> {
    let found = [NO_SEPARATOR, b',', b';', b'\t'].into_iter().filter_map(|separator| {
        let mut rows = parser(separator, head).into_byte_records().map_while(Result::ok);
        Some((rows.position(|row| row.iter().any(|cell| is_query(&String::from_utf8_lossy(cell))))?, separator))
    });
    found.min_by_key(|(row, _)| *row)
}

/// Joins a query's rows while they follow one another, so that it is embedded once.
fn push(batch: &mut Batch, line: u64, mut record: Record) {
    let continues = |last: &Record| {
        let new = |outcome: &super::Outcome| {
            outcome.probability.is_none() && last.outcomes.iter().all(|old| old.pair() != outcome.pair())
        };
        last.query == record.query && matches!(record.outcomes.as_slice(), [outcome] if new(outcome))
    };
    match batch.last_mut().filter(|(_, last)| continues(last)) {
        Some((_, last)) => last.outcomes.append(&mut record.outcomes),
        None => batch.push((line, record)),
    }
}
