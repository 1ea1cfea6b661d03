//! The sampled queries as vectors.

use crate::{
    Placement, Result,
    clusters::direction,
    encoder::{Embedding, Encoder},
    log::Row,
    vector::{dot_rows, squared_distance},
};
use atlas_router_core::progress::Progress;
use rayon::prelude::*;

/// An image moves a query this many times as far as a usual query is from the centre, which is further than any two
/// subjects lie apart.
const IMAGE_DISTANCE: f32 = 3.0;
/// For queries whose words are all the same.
const LEAST_SPREAD: f32 = 1e-3;

/// Rows with their embeddings, as unit vectors from the centre.
pub(super) struct EmbeddedRows<'a> {
    pub rows: &'a [Row],
    pub embeddings: Vec<Embedding>,
    pub centre: Vec<f32>,
    pub image_mark: Option<f32>,
}

impl<'a> EmbeddedRows<'a> {
    pub fn new(rows: &'a [Row], encoder: &Encoder, progress: &dyn Progress) -> Result<Self> {
        let queries: Vec<_> = rows.iter().map(|row| (row.text.as_str(), row.needs.vision())).collect();
        Ok(Self { rows, ..Self::of_queries(&queries, encoder, progress)? })
    }

    /// For queries that have no outcomes yet, and so no rows. Each is its text, and whether it has an image.
    pub fn of_queries(queries: &[(&str, bool)], encoder: &Encoder, progress: &dyn Progress) -> Result<Self> {
        let stage = progress.stage("embedding", queries.len());
        let embed_and_report = |(text, _): &(&str, bool)| {
            let embedding = encoder.embed(text)?;
            stage.advance(1);
            Ok(embedding)
        };
        let mut embeddings: Vec<Embedding> = queries.par_iter().map(embed_and_report).collect::<Result<_>>()?;
        let image_mark = queries.iter().any(|(_, has_image)| *has_image).then(|| IMAGE_DISTANCE * spread(&embeddings));
        for (embedding, (_, has_image)) in embeddings.iter_mut().zip(queries) {
            embedding.vector.extend(image_mark.map(|mark| if *has_image { mark } else { 0.0 }));
        }
        let centre = mean_vector(&embeddings);
        for embedding in &mut embeddings {
            let vector = std::mem::take(&mut embedding.vector);
            embedding.vector = direction(vector, &centre);
        }
        Ok(Self { rows: &[], embeddings, centre, image_mark })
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

/// The root mean square distance from the centre.
fn spread(embeddings: &[Embedding]) -> f32 {
    let centre = mean_vector(embeddings);
    let squares: f32 = embeddings.iter().map(|embedding| squared_distance(&embedding.vector, &centre)).sum();
    (squares / embeddings.len() as f32).sqrt().max(LEAST_SPREAD)
}
