//! Text to vectors.

mod runtime;
mod table;
mod transformer;
mod wordpiece;

use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};
use table::TableEncoder;
use transformer::TransformerEncoder;

const STATIC_SOURCE: &str = "sentence-transformers/all-MiniLM-L6-v2";
const TRANSFORMER_SOURCE: &str = "AllMiniLML6V2Q";

/// Gives the path of a file of a model, which is named as on the hub or by its folder. May block to download it.
pub type Fetch = fn(model: &str, file: &str) -> Result<PathBuf, String>;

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

    pub fn default_transformer() -> Self {
        Self::Transformer(TRANSFORMER_SOURCE.into())
    }
}

impl FromStr for EncoderName {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A profile is served from other folders than the one that it was made in.
        let anywhere =
            |name: &str| Path::new(name).canonicalize().map_or(name.into(), |path| path.display().to_string());
        Ok(match (text, text.strip_prefix("static:")) {
            ("static", _) => Self::default_static(),
            ("transformer", _) => Self::default_transformer(),
            (_, Some(name)) => Self::Static(anywhere(name)),
            (name, None) => Self::Transformer(anywhere(name)),
        })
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

pub struct Embedding {
    pub vector: Vec<f32>,
    pub tokens: Vec<u32>,
}

pub struct Encoder {
    pub identity: Identity,
    kind: Kind,
}

enum Kind {
    Table(TableEncoder),
    Transformer(TransformerEncoder),
}

impl Encoder {
    /// Blocks, and downloads what is not cached.
    pub fn load(source: &EncoderName, fetch: Fetch) -> Result<Self> {
        let loaded = match source {
            EncoderName::Static(name) => {
                TableEncoder::load(name, fetch).map(|(encoder, hash)| (Kind::Table(encoder), hash))
            }
            EncoderName::Transformer(name) => {
                TransformerEncoder::load(name, fetch).map(|(encoder, hash)| (Kind::Transformer(encoder), hash))
            }
        };
        let (kind, fingerprint) =
            loaded.map_err(|cause| Error::encoder(format!("cannot load the encoder {source}: {cause}")))?;
        Ok(Self { identity: Identity { source: source.clone(), fingerprint }, kind })
    }

    /// Loads the very encoder that a profile was made with.
    pub fn load_same(identity: &Identity, fetch: Fetch) -> Result<Self> {
        let encoder = Self::load(&identity.source, fetch)?;
        if encoder.identity != *identity {
            let source = &identity.source;
            return Err(Error::encoder(format!(
                "the encoder {source} differs from the one that made the profile: profile again"
            )));
        }
        Ok(encoder)
    }

    /// Whether `embed` takes milliseconds, and so must stay off async threads.
    pub fn is_slow(&self) -> bool {
        matches!(self.kind, Kind::Transformer(_))
    }

    pub fn embed(&self, text: &str) -> Result<Embedding> {
        match &self.kind {
            Kind::Table(encoder) => Ok(encoder.embed(text)),
            Kind::Transformer(encoder) => encoder.embed(text).map_err(Error::encoder),
        }
    }
}

type LoadError = Box<dyn std::error::Error + Send + Sync>;
