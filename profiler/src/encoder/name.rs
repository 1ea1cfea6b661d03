//! How a user and a profile name an encoder.

use serde::{Deserialize, Serialize};
use std::{fmt, path::Path, str::FromStr};

/// The model whose word embeddings `--encoder static` takes.
pub(super) const STATIC_SOURCE: &str = "sentence-transformers/all-MiniLM-L6-v2";
/// The same for `--encoder multilingual`.
pub(super) const MULTILINGUAL_SOURCE: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";
/// What `--encoder transformer` runs: fastembed's name for the same model, quantised.
const TRANSFORMER_SOURCE: &str = "AllMiniLML6V2Q";

/// Which encoder to load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EncoderName {
    /// The word embeddings of a BERT model: a hub name or a folder.
    Static(String),
    /// A model of fastembed's by name, or a folder with an ONNX model.
    Transformer(String),
}

impl EncoderName {
    pub fn default_static() -> Self {
        Self::Static(STATIC_SOURCE.into())
    }

    pub fn multilingual() -> Self {
        Self::Static(MULTILINGUAL_SOURCE.into())
    }

    pub fn default_transformer() -> Self {
        Self::Transformer(TRANSFORMER_SOURCE.into())
    }
}

impl FromStr for EncoderName {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "static" {
            return Ok(Self::default_static());
        }
        if text == "multilingual" {
            return Ok(Self::multilingual());
        }
        if text == "transformer" {
            return Ok(Self::default_transformer());
        }
        match text.strip_prefix("static:") {
            Some(name) => Ok(Self::Static(absolute_if_path(name))),
            None => Ok(Self::Transformer(absolute_if_path(text))),
        }
    }
}

/// A profile is served from other folders than the one that it was made in.
fn absolute_if_path(name: &str) -> String {
    match Path::new(name).canonicalize() {
        Ok(path) => path.display().to_string(),
        Err(_) => name.into(),
    }
}

impl fmt::Display for EncoderName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Static(name) => write!(f, "static ({name})"),
            Self::Transformer(name) => write!(f, "transformer ({name})"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub source: EncoderName,
    /// SHA-256 of the vocabulary and the weights.
    pub fingerprint: String,
}
