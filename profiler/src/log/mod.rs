//! Outcome logs and query files, in each format that users bring.

mod columns;
mod grading;
mod harness;
mod lines;
mod record;
mod row;
mod sheet;

pub use grading::{Check, Grader, Group};
pub use record::{Outcome, Record, Score};
pub use row::{Graded, Row};

use crate::{Error, Result};
use atlas_router_core::{Pair, text};
use rayon::prelude::*;
use row::{ASSUMED_OUTPUT_TOKENS, Positions};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufReader, Read},
    path::{Path, PathBuf},
    str::FromStr,
};

/// Records with their line numbers.
type Batch = Vec<(u64, Record)>;

/// A file, given as `FILE`, or as `MODEL=FILE` where it does not name its model.
#[derive(Clone, Debug)]
pub struct LogFile {
    pub path: PathBuf,
    model: Option<String>,
}

impl FromStr for LogFile {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.split_once('=').filter(|_| !Path::new(text).exists()) {
            Some((model, path)) => Self { path: path.into(), model: Some(model.into()) },
            None => Path::new(text).into(),
        })
    }
}

impl From<&Path> for LogFile {
    fn from(path: &Path) -> Self {
        Self { path: path.into(), model: None }
    }
}

impl LogFile {
    fn read(&self, pairs: &[Pair], visit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let unreadable = |error| Error::file(&self.path, error);
        let mut file =
            BufReader::with_capacity(1 << 16, text::decoded(std::fs::File::open(&self.path).map_err(unreadable)?));
        let mut start = Vec::new();
        file.by_ref().take(4096).read_to_end(&mut start).map_err(unreadable)?;
        let whole = start.as_slice().chain(file);
        match start.trim_ascii_start().first() {
            Some(b'{' | b'[') | None => lines::read(self, whole, pairs, visit),
            Some(_) => sheet::read(&self.path, whole, pairs, visit),
        }
    }
}

/// Every record of a query file or a log, with its line number.
pub fn records(path: &Path) -> Result<Vec<(u64, Record)>> {
    let mut records = Vec::new();
    LogFile::from(path).read(&[], &mut |batch| {
        records.extend(batch);
        Ok(())
    })?;
    Ok(records)
}

/// Outcome logs, read against a list of pairs.
#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub sources: &'a [LogFile],
    pub pairs: &'a [Pair],
    /// Pass over other pairs' outcomes with a warning, where they would be an error.
    pub skip_unknown: bool,
}

impl Log<'_> {
    /// Up to `most` distinct queries, in an order that depends on neither the files' order nor their format.
    pub fn rows(&self, most: usize) -> Result<Vec<Row>> {
        let Sample { rows, whole, .. } = self.sample(most, usize::MAX)?;
        if !whole {
            tracing::warn!("the log is large, so a random sample of {most} of its queries is used");
        }
        Ok(rows)
    }

    /// The queries with the lowest hashes, which is a random sample in which each query keeps all its outcomes.
    pub(crate) fn sample(&self, queries: usize, repeats: usize) -> Result<Sample> {
        let mut kept: BTreeMap<u64, Vec<Row>> = BTreeMap::new();
        let mut sample = Sample {
            rows: Vec::new(),
            rows_read: 0,
            whole: true,
            seen: vec![false; self.pairs.len()],
            unbiased: false,
        };
        self.stream(&mut |rows| {
            sample.rows_read += rows.len();
            for row in rows {
                row.outcomes.iter().for_each(|outcome| sample.seen[outcome.pair] = true);
                sample.unbiased |= row.outcomes.iter().any(|outcome| outcome.probability != Some(1.0));
                let same = kept.entry(row.hash).or_default();
                row.join(same);
                let dropped = (same.len() > repeats && same.pop().is_some())
                    | (kept.len() > queries && kept.pop_last().is_some());
                sample.whole &= !dropped;
            }
            Ok(())
        })?;
        sample.rows = kept.into_values().flatten().collect();
        Ok(sample)
    }

    /// Hands over the rows a batch at a time, so that memory does not grow with the log.
    pub(crate) fn stream(&self, visit: &mut dyn FnMut(Vec<Row>) -> Result<()>) -> Result<()> {
        let mut positions = Positions::default();
        for (at, pair) in self.pairs.iter().enumerate() {
            positions.entry(&pair.model).or_default().push((pair.tool.as_deref(), at));
        }
        let (mut found, mut estimated, mut selected, mut unknown) = (0, 0, 0, BTreeSet::new());
        for source in self.sources {
            source.read(self.pairs, &mut |batch| {
                let converted: Vec<_> =
                    batch.into_par_iter().map(|(line, record)| (line, Row::new(record, &positions))).collect();
                let mut rows = Vec::with_capacity(converted.len());
                for (line, row) in converted {
                    let (row, remarks) = row.map_err(|cause| Error::line(&source.path, line, cause))?;
                    if let Some(pair) = remarks.unknown.first().filter(|_| !self.skip_unknown) {
                        let cause =
                            format!("the pool has no {pair}: add it, or leave its outcomes out with --skip-unknown");
                        return Err(Error::line(&source.path, line, cause));
                    }
                    (estimated, selected) = (estimated + remarks.estimated, selected + remarks.selected);
                    unknown.extend(remarks.unknown);
                    rows.extend(Some(row).filter(|row| !row.outcomes.is_empty()));
                }
                found += rows.len();
                visit(rows)
            })?;
        }
        if !unknown.is_empty() {
            let names: Vec<_> = unknown.iter().take(20).map(Pair::to_string).collect();
            tracing::warn!("the outcomes of {} unknown pairs are left out: {}", unknown.len(), names.join(", "));
        }
        if selected > 0 {
            tracing::warn!(
                "{selected} outcomes are left out: the policy or a failover selected them, so they are no fair sample"
            );
        }
        if estimated > 0 {
            tracing::warn!(
                "the token counts of {estimated} outcomes are estimated from their text, or as {ASSUMED_OUTPUT_TOKENS} for a reply that is not in the log"
            );
        }
        if found == 0 {
            let files: Vec<_> = self.sources.iter().map(|source| source.path.display().to_string()).collect();
            return Err(Error::Refused(format!(
                "{}: there are no outcomes to use: `collect` makes them",
                files.join(", ")
            )));
        }
        Ok(())
    }
}

pub(crate) struct Sample {
    pub rows: Vec<Row>,
    /// How many rows the sample was drawn from.
    pub rows_read: usize,
    /// Nothing was left out.
    pub whole: bool,
    /// For each pair, whether the log has an outcome of it.
    pub seen: Vec<bool>,
    /// Some outcome comes from elsewhere than traffic served without exploration.
    pub unbiased: bool,
}
