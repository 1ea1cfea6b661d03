//! The sampled queries as vectors.

use crate::{
    Result, View,
    clusters::direction,
    encoder::{Embedding, Encoder},
    log::Row,
    vector::squared_distance,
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
        let views: Vec<_> = rows.iter().map(|row| &row.view).collect();
        Ok(Self { rows, ..Self::of_views(&views, encoder, progress)? })
    }

    /// For queries that have no outcomes yet, and so no rows.
    pub fn of_views(views: &[&View], encoder: &Encoder, progress: &dyn Progress) -> Result<Self> {
        let stage = progress.stage("embedding", views.len());
        let embed_and_report = |view: &&View| {
            let embedding = encoder.embed(&view.text)?;
            stage.advance(1);
            Ok(embedding)
        };
        let mut embeddings: Vec<Embedding> = views.par_iter().map(embed_and_report).collect::<Result<_>>()?;
        let image_mark = views.iter().any(|view| view.has_image).then(|| IMAGE_DISTANCE * spread(&embeddings));
        for (embedding, view) in embeddings.iter_mut().zip(views) {
            embedding.vector.extend(image_mark.map(|mark| if view.has_image { mark } else { 0.0 }));
        }
        let centre = mean_vector(&embeddings);
        for embedding in &mut embeddings {
            let vector = std::mem::take(&mut embedding.vector);
            embedding.vector = direction(vector, &centre);
        }
        Ok(Self { rows: &[], embeddings, centre, image_mark })
    }

    pub fn points(&self) -> impl Iterator<Item = &[f32]> {
        self.embeddings.iter().map(|embedding| embedding.vector.as_slice())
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
