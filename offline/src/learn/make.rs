//! From graded logs, which are read once, to a profile with its policy.

use super::LearnOptions;
use crate::{
    chances::{CallersGrade, Inflation, deflate},
    logs::{rows, rows_of_pairs},
    profile::{profile, with_policy},
};
use atlas_router_core::Pair;
use atlas_router_policy::train;
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::{
    Profile,
    log::{LogFile, Row, Split},
};
use serde::Serialize;
use std::collections::HashMap;

/// They are held in memory, at a few kilobytes each. More would change no choice of a pair.
const MOST_QUERIES: usize = 200_000;

#[derive(Serialize)]
#[serde(tag = "source", rename_all = "lowercase")]
pub enum PolicySource {
    Trained,
    /// None could be trained, so the profile has that of the live one.
    Kept {
        cause: String,
    },
    None {
        cause: String,
    },
}

pub(super) struct Maker<'a> {
    pub pool: &'a PoolSpec,
    /// Against the pool's pairs, with chances in the place of grades by consensus.
    rows: Vec<Row>,
    pub inflation: Inflation,
    /// With outcomes on so few queries, these would look good where the others find it hard.
    dropped: &'a [Pair],
    options: &'a LearnOptions,
}

impl<'a> Maker<'a> {
    pub fn read(
        pool: &'a PoolSpec,
        logs: &[LogFile],
        callers: &HashMap<u64, CallersGrade>,
        dropped: &'a [Pair],
        options: &'a LearnOptions,
    ) -> anyhow::Result<Self> {
        let mut rows = rows_of_pairs(logs, &pool.pairs(), pool.checks.examples, MOST_QUERIES)?;
        let inflation = deflate(&mut rows, &pool.offers(), pool.default_model.as_deref(), callers);
        Ok(Self { pool, rows, inflation, dropped, options })
    }

    /// Of the queries that are not held out.
    pub fn profile(&self, live: Option<Profile>) -> anyhow::Result<(Profile, PolicySource)> {
        let is_fitted = |row: &Row| Split::of(row.hash) == Split::Fitted;
        let profile = self.fit(is_fitted, live)?;
        match train::usable(self.rows_for(&profile, is_fitted)?) {
            Ok(rows) => Ok((with_policy(profile, &rows, None, self.options.seed)?, PolicySource::Trained)),
            Err(cause) if profile.policy.is_some() => Ok((profile, PolicySource::Kept { cause: cause.to_string() })),
            Err(cause) => Ok((profile, PolicySource::None { cause: cause.to_string() })),
        }
    }

    /// A profile of the rows that `is_fitted` holds for. `old` lends its encoder, its cost scale and its policy.
    pub fn fit(&self, is_fitted: impl Fn(&Row) -> bool, old: Option<Profile>) -> anyhow::Result<Profile> {
        Ok(profile(self.pool, &[self.log(is_fitted)], old, &self.options.for_profile(self.dropped))?.profile)
    }

    /// The rows that `is_wanted` holds for, against the pairs of a profile.
    pub fn rows_for(&self, profile: &Profile, is_wanted: impl Fn(&Row) -> bool) -> anyhow::Result<Vec<Row>> {
        rows(&[self.log(is_wanted)], profile, MOST_QUERIES)
    }

    fn log(&self, is_wanted: impl Fn(&Row) -> bool) -> LogFile {
        let rows = self.rows.iter().filter(|row| is_wanted(row)).cloned().collect();
        LogFile::of_rows(&self.options.log, self.pool.pairs(), rows)
    }
}
