//! Text to vectors.

mod backend;
mod name;
mod runtime;
mod table;
mod transformer;
mod unigram;
mod wordpiece;

pub use backend::{Embedding, Fetch};
pub use name::{EncoderName, Identity};

use crate::{Error, Result};
use backend::BackendError;
use table::TableEncoder;
use transformer::TransformerEncoder;

pub struct Encoder {
    pub identity: Identity,
    backend: Backend,
}

enum Backend {
    Table(TableEncoder),
    Transformer(TransformerEncoder),
}

impl Encoder {
    /// Blocks, and downloads what is not cached.
    pub fn load(source: &EncoderName, fetch: Fetch) -> Result<Self> {
        let (backend, fingerprint) = Backend::load(source, fetch)
            .map_err(|cause| Error::encoder(format!("cannot load the encoder {source}: {cause}")))?;
        Ok(Self { identity: Identity { source: source.clone(), fingerprint }, backend })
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
        matches!(self.backend, Backend::Transformer(_))
    }

    /// Whether a static encoder has the word as one token.
    pub(crate) fn knows(&self, word: &str) -> bool {
        matches!(&self.backend, Backend::Table(table) if table.knows(word))
    }

    pub fn embed(&self, text: &str) -> Result<Embedding> {
        match &self.backend {
            Backend::Table(encoder) => Ok(encoder.embed(text)),
            Backend::Transformer(encoder) => encoder.embed(text).map_err(Error::encoder),
        }
    }
}

impl Backend {
    /// With the fingerprint of its files.
    fn load(source: &EncoderName, fetch: Fetch) -> Result<(Self, String), BackendError> {
        match source {
            EncoderName::Static(name) => {
                let (encoder, fingerprint) = TableEncoder::load(name, fetch)?;
                Ok((Self::Table(encoder), fingerprint))
            }
            EncoderName::Transformer(name) => {
                let (encoder, fingerprint) = TransformerEncoder::load(name, fetch)?;
                Ok((Self::Transformer(encoder), fingerprint))
            }
        }
    }
}
