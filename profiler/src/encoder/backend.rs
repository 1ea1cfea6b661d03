//! What every kind of encoder takes and gives.

use std::path::PathBuf;

/// Gives the path of a file of a model, which is named as on the hub or by its folder. May block to download it.
pub type Fetch = fn(model: &str, file: &str) -> Result<PathBuf, String>;

pub struct Embedding {
    pub vector: Vec<f32>,
    pub tokens: Vec<u32>,
}

/// Whatever a library reports. It becomes this crate's `Error` at the edge of the module.
pub(super) type BackendError = Box<dyn std::error::Error + Send + Sync>;
