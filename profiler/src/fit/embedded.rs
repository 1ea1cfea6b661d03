//! The sampled queries as vectors.

use crate::{
    Placement, Result,
    clusters::direction,
    encoder::{Embedding, Encoder},
    log::Row,
    vector::dot_rows,
};
use atlas_router_core::progress::Progress;
use rayon::prelude::*;

/// Rows with their embeddings, as unit vectors from the centre.
pub(super) struct EmbeddedRows<'a> {
    pub rows: &'a [Row],
    pub embeddings: Vec<Embedding>,
    pub centre: Vec<f32>,
}

impl<'a> EmbeddedRows<'a> {
    pub fn new(rows: &'a [Row], encoder: &Encoder, progress: &dyn Progress) -> Result<Self> {
        let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
        Ok(Self { rows, ..Self::of_texts(&texts, encoder, progress)? })
    }

    /// For queries that have no outcomes yet, and so no rows.
    pub fn of_texts(texts: &[&str], encoder: &Encoder, progress: &dyn Progress) -> Result<Self> {
        let stage = progress.stage("embedding", texts.len());
        let embed_and_report = |text: &&str| {
            let embedding = encoder.embed(text)?;
            stage.advance(1);
            Ok(embedding)
        };
        let mut embeddings: Vec<Embedding> = texts.par_iter().map(embed_and_report).collect::<Result<_>>()?;
        let centre = mean_vector(&embeddings);
        for embedding in &mut embeddings {
            let vector = std::mem::take(&mut embedding.vector);
            embedding.vector = direction(vector, &centre);
        }
        Ok(Self { rows: &[], embeddings, centre })
    }

    /// A placement for each row.
    pub fn place(&self, centroids: &[f32], nearest: usize) -> Vec<Placement> {
        self.embeddings
            .par_iter()
            .map(|embedding| Placement::new(&dot_rows(centroids, &embedding.vector), nearest))
            .collect()
    }
}

fn mean_vector(embeddings: &[Embedding]) -> Vec<f32> {
    let width = embeddings.first().map_or(0, |embedding| embedding.vector.len());
    let mut sums = vec![0.0; width];
    for embedding in embeddings {
        for (sum, value) in sums.iter_mut().zip(&embedding.vector) {
            *sum += f64::from(*value);
        }
    }
    sums.iter().map(|sum| (sum / embeddings.len() as f64) as f32).collect()
}
