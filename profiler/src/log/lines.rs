//! Reads JSON Lines: the project's own records, or the samples of lm-evaluation-harness.

use super::{
    harness::HarnessFile,
    json::describe,
    record::Record,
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
const MAX_LINE_BYTES: usize = 64 << 20;
/// How much text is read before it is parsed in parallel and handed over.
const BATCH_BYTES: usize = 2 << 20;

struct Line {
    number: u64,
    text: String,
}

struct LineReader<'a, R> {
    path: &'a Path,
    file: R,
    lines_read: u64,
}

pub(super) fn read(
    source: &LogFile,
    file: impl BufRead,
    pairs: &[Pair],
    visit: &mut dyn FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let path = &source.path;
    let mut reader = LineReader { path, file, lines_read: 0 };
    let mut lines = reader.next_batch()?;
    let Some(first) = lines.first() else { return Ok(()) };
    let harness = HarnessFile::recognise(&first.text, source, pairs).map_err(|cause| Error::file(path, cause))?;
    while !lines.is_empty() {
        let parsed: Vec<_> = lines.par_iter().map(|line| parse(&line.text, harness.as_ref())).collect();
        let mut batch = Batch::with_capacity(lines.len());
        for (line, result) in lines.into_iter().zip(parsed) {
            if let Some(record) = result.map_err(|cause| Error::line(path, line.number, cause))? {
                batch.push((line.number, record));
            }
        }
        visit(batch)?;
        lines = reader.next_batch()?;
    }
    Ok(())
}

impl<R: BufRead> LineReader<'_, R> {
    /// The next lines that are not blank. There are none at the end of the file.
    fn next_batch(&mut self) -> Result<Vec<Line>> {
        let mut lines = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES {
            let Some(line) = self.next_line()? else { break };
            if !line.text.trim().is_empty() {
                bytes += line.text.len();
                lines.push(line);
            }
        }
        Ok(lines)
    }

    fn next_line(&mut self) -> Result<Option<Line>> {
        let number = self.lines_read + 1;
        let mut text = String::new();
        let mut limited = self.file.by_ref().take(MAX_LINE_BYTES as u64 + 1);
        limited.read_line(&mut text).map_err(|error| Error::line(self.path, number, error))?;
        if text.is_empty() {
            return Ok(None);
        }
        if text.len() > MAX_LINE_BYTES {
            return Err(Error::line(self.path, number, "it is over the limit of 64 MiB"));
        }
        self.lines_read = number;
        Ok(Some(Line { number, text }))
    }
}

/// `None` for a line that is to be passed over.
fn parse(line: &str, harness: Option<&HarnessFile>) -> Result<Option<Record>, String> {
    // Files that were joined together have a byte-order mark at each seam.
    let line = line.trim_start_matches('\u{feff}');
    if let Some(harness) = harness {
        return harness.record(line);
    }
    if !line.trim_start().starts_with('{') {
        return Err("each line must be one JSON object".into());
    }
    let record = serde_json::from_str(line).map_err(describe)?;
    Ok(Some(record))
}
