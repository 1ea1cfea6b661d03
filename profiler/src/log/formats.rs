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
use atlas_router_core::{Pair, text};
use std::{
    fs::File,
    io::{BufReader, Read},
    path::Path,
};

/// Many lines for each system call.
const READ_BUFFER_BYTES: usize = 1 << 16;
/// How far to look for the first character that is not white space.
const SNIFF_BYTES: u64 = 4096;

pub(super) fn read(source: &LogFile, pairs: &[Pair], visit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
    let unreadable = |error| Error::file(&source.path, error);
    let file = File::open(&source.path).map_err(unreadable)?;
    let mut file = BufReader::with_capacity(READ_BUFFER_BYTES, text::decoded(file));
    let mut start = Vec::new();
    file.by_ref().take(SNIFF_BYTES).read_to_end(&mut start).map_err(unreadable)?;
    // The file may be a pipe, which cannot be rewound.
    let whole = start.as_slice().chain(file);
    match start.trim_ascii_start().first() {
        Some(b'[') => lines::read(source, ArrayItems::new(&source.path, whole), pairs, visit),
        Some(b'{') | None => lines::read(source, LineItems::new(&source.path, whole), pairs, visit),
        Some(_) => sheet::read(&source.path, whole, pairs, visit),
    }
}

/// Every record of a query file or a log, with its line number.
pub fn records(path: &Path) -> Result<Vec<(u64, Record)>> {
    let mut records = Vec::new();
    read(&LogFile::from(path), &[], &mut |batch| {
        for (line, mut record) in batch {
            image::attach(&mut record, path).map_err(|cause| Error::line(path, line, cause))?;
            records.push((line, record));
        }
        Ok(())
    })?;
    Ok(records)
}
