//! A file to read records from.

use super::{record::Record, row::Row};
use atlas_router_core::Pair;
use std::{
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

/// Leaves most of a log to fit on.
const HELD_OUT_ONE_IN: u16 = 5;

/// Records with their line numbers.
pub(super) type Batch = Vec<(u64, Record)>;

/// A file, given as `FILE`, or as `MODEL=FILE` where it does not name its model.
#[derive(Clone, Debug)]
pub struct LogFile {
    pub path: PathBuf,
    pub(super) model: Option<String>,
    /// Each record keeps the line that it was read from.
    pub(super) keeps_originals: bool,
    /// If it has these, no file is read, and `path` only names them in messages.
    pub(super) records: Option<Arc<[Record]>>,
    /// The same, for a log that has been read already.
    pub(super) rows: Option<Arc<ReadRows>>,
}

#[derive(Debug)]
pub(super) struct ReadRows {
    /// Those that the rows name by position.
    pub pairs: Vec<Pair>,
    pub rows: Vec<Row>,
}

/// A query is in the same split in every log and on every run, so none that was fitted on is later held out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Split {
    Fitted,
    HeldOut,
}

impl Split {
    /// Of the query with this hash. Folds go by its lowest bits and samples by its highest, so this takes others.
    pub fn of(hash: u64) -> Self {
        if ((hash >> 16) as u16).is_multiple_of(HELD_OUT_ONE_IN) { Self::HeldOut } else { Self::Fitted }
    }
}

impl LogFile {
    /// For records that must not be written to a file.
    pub fn in_memory(name: &Path, records: Vec<Record>) -> Self {
        Self { records: Some(records.into()), ..Self::from(name) }
    }

    /// For rows that are needed several times. They were read against `pairs`.
    pub fn of_rows(name: &Path, pairs: Vec<Pair>, rows: Vec<Row>) -> Self {
        Self { rows: Some(Arc::new(ReadRows { pairs, rows })), ..Self::from(name) }
    }
}

impl FromStr for LogFile {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A file's own name may hold an equals sign.
        if let Some((model, path)) = text.split_once('=')
            && !Path::new(text).exists()
        {
            return Ok(Self { model: Some(model.into()), ..Self::from(Path::new(path)) });
        }
        Ok(Self::from(Path::new(text)))
    }
}

impl From<&Path> for LogFile {
    fn from(path: &Path) -> Self {
        Self { path: path.into(), model: None, keeps_originals: false, records: None, rows: None }
    }
}
