//! Tells a file's format from its first bytes, and hands it to that format's reader.

use super::{
    array::ArrayItems,
    image,
    lines::{self, LineItems},
    record::Record,
    sheet,
    source::{Batch, LogFile},
};
use crate::{Error, Result};
use atlas_router_core::{Json, Pair, text};
use std::{
    fs::File,
    io::{BufReader, Read},
    path::Path,
};

/// Many lines for each system call.
const READ_BUFFER_BYTES: usize = 1 << 16;
/// How far to look for the first character that is not white space.
const SNIFF_BYTES: u64 = 4096;
/// Records that are in memory are copied this many at a time.
const BATCH_RECORDS: usize = 256;

/// Gives the faults of the logged requests that it has skipped.
pub(super) fn read(source: &LogFile, pairs: &[Pair], visit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<Vec<Error>> {
    if let Some(records) = &source.records {
        let mut batches = records.chunks(BATCH_RECORDS).zip((1..).step_by(BATCH_RECORDS));
        batches.try_for_each(|(batch, first_line)| visit((first_line..).zip(batch.iter().cloned()).collect()))?;
        return Ok(Vec::new());
    }
    let unreadable = |error| Error::file(&source.path, error);
    let file = File::open(&source.path).map_err(unreadable)?;
    let mut file = BufReader::with_capacity(READ_BUFFER_BYTES, text::decoded(file));
    let mut start = Vec::new();
    file.by_ref().take(SNIFF_BYTES).read_to_end(&mut start).map_err(unreadable)?;
    // The file may be a pipe, which cannot be rewound.
    let whole = start.as_slice().chain(file);
    let spans_lines =
        start.trim_ascii_start().split(|byte| *byte == b'\n').next().is_some_and(|line| line.trim_ascii() == b"{");
    match start.trim_ascii_start().first() {
        Some(first) if *first == b'[' || spans_lines => {
            lines::read(source, ArrayItems::new(&source.path, whole), pairs, visit)
        }
        Some(b'{') | None => lines::read(source, LineItems::new(&source.path, whole), pairs, visit),
        Some(_) => sheet::read(source, whole, pairs, visit),
    }
}

/// Every record of a query file or a log, with its line number.
pub fn records(path: &Path) -> Result<Vec<(u64, Record)>> {
    records_of(&LogFile::from(path))
}

/// As `records`, with the faults of the logged requests that cannot be replayed in the place of a warning.
pub fn records_and_faults(path: &Path) -> Result<(Batch, Vec<Error>)> {
    read_all(&LogFile::from(path))
}

/// As `records`, for a log that is to be copied with all its keys.
pub fn records_with_originals(path: &Path) -> Result<Vec<(u64, Record)>> {
    records_of(&LogFile { keeps_originals: true, ..LogFile::from(path) })
}

/// Every line of a file that is to be rewritten, with its number. A file that is not JSON Lines is refused.
pub fn json_lines(path: &Path) -> Result<Vec<(u64, Json)>> {
    let file = File::open(path).map_err(|error| Error::file(path, error))?;
    lines::objects(path, BufReader::with_capacity(READ_BUFFER_BYTES, text::decoded(file)))
}

fn records_of(source: &LogFile) -> Result<Batch> {
    let (records, faults) = read_all(source)?;
    let count = faults.len();
    match faults.into_iter().next() {
        Some(fault) if records.is_empty() => return Err(fault),
        Some(fault) => tracing::warn!("{count} requests are left out, since they cannot be replayed, as in {fault}"),
        None => {}
    }
    Ok(records)
}

fn read_all(source: &LogFile) -> Result<(Batch, Vec<Error>)> {
    let path = &source.path;
    let mut records = Vec::new();
    let mut tasks = 0;
    let faults = read(source, &[], &mut |batch| {
        for (line, mut record) in batch {
            if record.whole_task.is_some() {
                tasks += 1;
                continue;
            }
            image::attach(&mut record, path).map_err(|cause| Error::line(path, line, cause))?;
            records.push((line, record));
        }
        Ok(())
    })?;
    if tasks > 0 {
        tracing::warn!("{tasks} lines are left out: they are agents' tasks, which cannot be replayed");
    }
    Ok((records, faults))
}
