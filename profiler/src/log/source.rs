//! A file to read records from.

use super::record::Record;
use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

/// Records with their line numbers.
pub(super) type Batch = Vec<(u64, Record)>;

/// A file, given as `FILE`, or as `MODEL=FILE` where it does not name its model.
#[derive(Clone, Debug)]
pub struct LogFile {
    pub path: PathBuf,
    pub(super) model: Option<String>,
}

impl FromStr for LogFile {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A file's own name may hold an equals sign.
        if let Some((model, path)) = text.split_once('=')
            && !Path::new(text).exists()
        {
            return Ok(Self { path: path.into(), model: Some(model.into()) });
        }
        Ok(Self::from(Path::new(text)))
    }
}

impl From<&Path> for LogFile {
    fn from(path: &Path) -> Self {
        Self { path: path.into(), model: None }
    }
}
