//! Errors that a user can act on.

use std::{fmt::Display, path::Path};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file that cannot be read, written or understood.
    #[error("{place}: {cause}")]
    File { place: String, cause: String },
    #[error("{0}")]
    Encoder(String),
    /// Input that is well formed, and cannot give what was asked for.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { place: path.display().to_string(), cause: cause.to_string() }
    }

    pub fn line(path: &Path, line: u64, cause: impl Display) -> Self {
        Self::File { place: format!("{}: line {line}", path.display()), cause: cause.to_string() }
    }

    pub(crate) fn encoder(cause: impl Display) -> Self {
        Self::Encoder(cause.to_string())
    }
}
