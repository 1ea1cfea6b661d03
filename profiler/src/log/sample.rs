//! A random sample of a log's queries that fits in memory.

use super::{row::Row, stream::Log};
use crate::Result;
use std::collections::BTreeMap;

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
    pub(crate) fn sample(&self, most_queries: usize, most_repeats: usize) -> Result<Sample> {
        let mut rows_by_hash: BTreeMap<u64, Vec<Row>> = BTreeMap::new();
        let mut rows_read = 0;
        let mut whole = true;
        let mut seen = vec![false; self.pairs.len()];
        let mut unbiased = false;
        self.stream(&mut |rows| {
            rows_read += rows.len();
            for row in rows {
                for outcome in &row.outcomes {
                    seen[outcome.pair] = true;
                    if outcome.probability != Some(1.0) {
                        unbiased = true;
                    }
                }
                let repeats = rows_by_hash.entry(row.hash).or_default();
                row.join(repeats);
                if repeats.len() > most_repeats {
                    repeats.pop();
                    whole = false;
                }
                if rows_by_hash.len() > most_queries {
                    rows_by_hash.pop_last();
                    whole = false;
                }
            }
            Ok(())
        })?;
        let rows = rows_by_hash.into_values().flatten().collect();
        Ok(Sample { rows, rows_read, whole, seen, unbiased })
    }
}
