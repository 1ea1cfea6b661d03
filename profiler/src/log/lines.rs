//! JSON Lines.

use super::{Batch, LogFile, Record, harness::Samples};
use crate::{Error, Result};
use atlas_router_core::Pair;
use rayon::prelude::*;
use std::io::{BufRead, Read};

const MAX_LINE_BYTES: usize = 64 << 20;
const BATCH_BYTES: usize = 2 << 20;

pub(super) fn read(
    source: &LogFile,
    mut file: impl BufRead,
    pairs: &[Pair],
    visit: &mut dyn FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let (path, mut number) = (&source.path, 0);
    let mut samples = None;
    loop {
        let (mut lines, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES {
            let mut line = String::new();
            number += 1;
            let mut limited = file.by_ref().take(MAX_LINE_BYTES as u64 + 1);
            match limited.read_line(&mut line).map_err(|error| Error::line(path, number, error))? {
                0 => break,
                read if read > MAX_LINE_BYTES => {
                    return Err(Error::line(path, number, "it is over the limit of 64 MiB"));
                }
                _ if line.trim().is_empty() => continue,
                read => bytes += read,
            }
            lines.push((number, line));
        }
        let Some((_, first)) = lines.first() else { return Ok(()) };
        if samples.is_none() {
            samples = Some(Samples::recognise(first, source, pairs).map_err(|cause| Error::file(path, cause))?);
        }
        let parse = |(number, line): &(u64, String)| {
            // Files that were joined together have a byte-order mark at each seam.
            let line = line.trim_start_matches('\u{feff}');
            let record = match &samples {
                Some(Some(samples)) => samples.record(line),
                _ if !line.trim_start().starts_with('{') => Err("each line must be one JSON object".into()),
                _ => serde_json::from_str::<Record>(line).map(Some).map_err(describe),
            };
            record.map(|record| Some((*number, record?))).map_err(|cause| Error::line(path, *number, cause)).transpose()
        };
        let parsed: Vec<Result<_>> = lines.par_iter().filter_map(parse).collect();
        visit(parsed.into_iter().collect::<Result<_>>()?)?;
    }
}

/// The parser counts lines within the one line that it was given.
pub(super) fn describe(error: serde_json::Error) -> String {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
    match error.is_eof() {
        true => "the object does not end on this line: the file is cut short, or is not one object a line".into(),
        false => format!("{cause} (column {})", error.column()),
    }
}
