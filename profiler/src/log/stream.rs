//! Reads logs as rows, and warns of what it left out or assumed.

use super::{
    ExampleRunner, formats,
    row::{ASSUMED_OUTPUT_TOKENS, Positions, Remarks, Row},
    source::{Batch, LogFile, ReadRows},
};
use crate::{Error, Result};
use atlas_router_core::Pair;
use rayon::prelude::*;
use std::{collections::BTreeSet, path::Path};

/// Keeps the warning readable where a log has many pairs that the pool lacks.
const UNKNOWN_PAIRS_SHOWN: usize = 20;

/// Outcome logs, read against a list of pairs.
#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub sources: &'a [LogFile],
    pub pairs: &'a [Pair],
    /// Skip other pairs' outcomes with a warning, where they would be an error.
    pub skip_unknown: bool,
    /// `None` where serving would run no examples.
    pub examples: Option<&'a dyn ExampleRunner>,
}

impl Log<'_> {
    /// Hands over the rows a batch at a time, so that memory does not grow with the log.
    pub(crate) fn stream(&self, visit: &mut dyn FnMut(Vec<Row>) -> Result<()>) -> Result<()> {
        let positions = self.positions();
        let mut warnings = Warnings::default();
        let mut rows_found = 0;
        for source in self.sources {
            let mut take = |rows: Vec<Row>| {
                rows_found += rows.len();
                visit(rows)
            };
            match &source.rows {
                Some(read) => take(self.renumbered(read))?,
                None => {
                    // The requests that it skips have no outcomes.
                    formats::read(source, self.pairs, &mut |batch| {
                        take(self.convert(batch, &source.path, &positions, &mut warnings)?)
                    })?;
                }
            }
        }
        warnings.emit();
        if rows_found == 0 {
            let files: Vec<_> = self.sources.iter().map(|source| source.path.display().to_string()).collect();
            let files = files.join(", ");
            return Err(Error::Refused(format!("{files}: there are no outcomes to use: `collect` makes them")));
        }
        Ok(())
    }

    fn positions(&self) -> Positions<'_> {
        let mut positions = Positions::default();
        for (at, pair) in self.pairs.iter().enumerate() {
            positions.entry(&pair.model).or_default().push((pair.tool.as_deref(), at));
        }
        positions
    }

    /// Those of the rows that have outcomes of this log's pairs, with these alone.
    fn renumbered(&self, read: &ReadRows) -> Vec<Row> {
        let position = |pair: &Pair| self.pairs.iter().position(|own| own == pair);
        let positions: Vec<Option<usize>> = read.pairs.iter().map(position).collect();
        let mut rows = read.rows.clone();
        for row in &mut rows {
            row.outcomes.retain(|outcome| positions[outcome.pair].is_some());
            for outcome in &mut row.outcomes {
                outcome.pair = positions[outcome.pair].unwrap_or_default();
            }
            row.outcomes.sort_by_key(|outcome| outcome.pair);
        }
        rows.retain(|row| !row.outcomes.is_empty());
        rows
    }

    /// The rows of a batch that have an outcome to use.
    fn convert(
        &self,
        mut batch: Batch,
        path: &Path,
        positions: &Positions,
        warnings: &mut Warnings,
    ) -> Result<Vec<Row>> {
        warnings.tasks += batch.extract_if(.., |(_, record)| record.whole_task.is_some()).count();
        let converted: Vec<_> =
            batch.into_par_iter().map(|(line, record)| (line, Row::new(record, positions, self.examples))).collect();
        let mut rows = Vec::with_capacity(converted.len());
        for (line, result) in converted {
            let (row, remarks) = result.map_err(|cause| Error::line(path, line, cause))?;
            if !self.skip_unknown
                && let Some(pair) = remarks.unknown.first()
            {
                let cause = format!("the pool has no {pair}: add it, or leave its outcomes out with --skip-unknown");
                return Err(Error::line(path, line, cause));
            }
            warnings.add(remarks);
            if !row.outcomes.is_empty() {
                rows.push(row);
            }
        }
        Ok(rows)
    }
}

/// The remarks on all rows, gathered so that each warning is given once.
#[derive(Default)]
struct Warnings {
    estimated: usize,
    selected: usize,
    naming_images: usize,
    tasks: usize,
    unknown: BTreeSet<Pair>,
}

impl Warnings {
    fn add(&mut self, remarks: Remarks) {
        self.estimated += remarks.estimated;
        self.selected += remarks.selected;
        self.naming_images += usize::from(remarks.names_image);
        self.unknown.extend(remarks.unknown);
    }

    fn emit(self) {
        let Self { estimated, selected, naming_images, tasks, unknown } = self;
        if tasks > 0 {
            tracing::info!("{tasks} lines are agents' tasks, which only `learn` uses, and apart from queries");
        }
        if naming_images > 0 {
            tracing::warn!(
                "{naming_images} queries count as text alone: a log holds an image in `messages`, not in `image`"
            );
        }
        if !unknown.is_empty() {
            let names: Vec<_> = unknown.iter().take(UNKNOWN_PAIRS_SHOWN).map(Pair::to_string).collect();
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
    }
}
