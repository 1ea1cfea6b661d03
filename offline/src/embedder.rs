//! Lends the profiler's encoder to the pool's tool search.

use atlas_router_pool::{Embedder, hub};
use atlas_router_profiler::encoder::{Encoder, EncoderName};
use std::sync::OnceLock;

/// The default transformer. It is loaded when first used.
#[derive(Default)]
pub struct ToolEmbedder(OnceLock<Option<Encoder>>);

impl Embedder for ToolEmbedder {
    fn embed(&self, text: &str) -> Option<Vec<f32>> {
        let encoder = self.0.get_or_init(load).as_ref()?;
        Some(encoder.embed(text).ok()?.vector)
    }
}

fn load() -> Option<Encoder> {
    let loaded = Encoder::load(&EncoderName::default_transformer(), hub::fetch);
    if let Err(error) = &loaded {
        tracing::warn!("tools are searched by their words alone: {error}");
    }
    loaded.ok()
}
