//! Centroids, and a query's place among them.

use crate::{
    View,
    coarse::CoarseCentroids,
    kinds::Kinds,
    vector::{dot_rows, normalise},
};
use atlas_router_core::is_default;
use serde::{Deserialize, Serialize};
use std::sync::OnceLock;

/// A cluster this much less similar than the nearest gets 1/e of its weight.
const TEMPERATURE: f32 = 0.08;
/// The clusters of other kinds of instructions count as this much less similar. So they decide only for a text that is
/// like nothing which the request's own kind has had.
const OTHER_KIND_PENALTY: f32 = 0.4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clusters {
    /// The mean embedding, which says nothing about any one query.
    pub(crate) centre: Vec<f32>,
    /// Unit vectors, end to end.
    pub(crate) centroids: Vec<f32>,
    /// How many are blended.
    pub nearest: usize,
    /// If some profiled queries had images, each embedding has one more number: this for a query with an image, or 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) image_mark: Option<f32>,
    /// There are none unless they predict the log better.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) kinds: Kinds,
    /// If there are kinds, the one whose queries each cluster was made from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) cluster_kinds: Vec<usize>,
    /// Made when it is first needed.
    #[serde(skip)]
    pub(crate) coarse: OnceLock<CoarseCentroids>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// The nearest clusters, nearest first, with weights that add up to 1.
    pub weights: Vec<(usize, f32)>,
    /// The cosine to the nearest, of whatever kind.
    pub similarity: f32,
}

impl Placement {
    pub fn new(similarities: &[f32], nearest: usize) -> Self {
        // These hold similarities at first, and become weights in place to spare each query an allocation.
        let mut weights = most_similar(similarities, nearest);
        let similarity = weights.first().map_or(0.0, |(_, best)| *best);
        let mut total = 0.0;
        for (_, weight) in &mut weights {
            *weight = ((*weight - similarity) / TEMPERATURE).exp();
            total += *weight;
        }
        for (_, weight) in &mut weights {
            *weight /= total;
        }
        Self { weights, similarity }
    }

    /// The nearest cluster.
    pub fn cluster(&self) -> usize {
        self.weights.first().map_or(0, |(cluster, _)| *cluster)
    }
}

/// The `count` most similar clusters with their similarities, most similar first. Of equals, the earlier comes first.
fn most_similar(similarities: &[f32], count: usize) -> Vec<(usize, f32)> {
    let mut best: Vec<(usize, f32)> = Vec::with_capacity(count + 1);
    for (cluster, &similarity) in similarities.iter().enumerate() {
        let has_room = best.len() < count;
        if has_room || best.last().is_some_and(|(_, least)| similarity > *least) {
            let rank = best.partition_point(|(_, other)| *other >= similarity);
            best.insert(rank, (cluster, similarity));
            best.truncate(count);
        }
    }
    best
}

/// An embedding as a unit vector from the centre.
pub(crate) fn direction(mut vector: Vec<f32>, centre: &[f32]) -> Vec<f32> {
    for (value, centre) in vector.iter_mut().zip(centre) {
        *value -= centre;
    }
    normalise(&mut vector);
    vector
}

impl Clusters {
    pub fn centroids(&self) -> std::slice::ChunksExact<'_, f32> {
        self.centroids.chunks_exact(self.centre.len())
    }

    /// How many kinds of instructions have clusters of their own.
    pub fn kind_count(&self) -> usize {
        self.kinds.count()
    }

    pub(crate) fn kind_of(&self, view: &View) -> usize {
        self.kinds.of(&view.instructions)
    }

    pub(crate) fn place(&self, mut embedding: Vec<f32>, has_image: bool, kind: usize) -> Placement {
        embedding.extend(self.image_mark.map(|mark| if has_image { mark } else { 0.0 }));
        let direction = direction(embedding, &self.centre);
        if self.cluster_kinds.is_empty() {
            let coarse = self.coarse.get_or_init(|| CoarseCentroids::of(&self.centroids));
            return Placement::new(&coarse.similarities(&self.centroids, &direction, self.nearest), self.nearest);
        }
        let mut similarities = dot_rows(&self.centroids, &direction);
        if !self.cluster_kinds.contains(&kind) {
            // Every kind may have its own clusters for this text, and each is as likely to be right.
            return Placement::new(&similarities, self.nearest * self.kind_count().max(1));
        }
        let similarity = similarities.iter().copied().fold(f32::MIN, f32::max);
        self.favour_kind(&mut similarities, kind);
        Placement { similarity, ..Placement::new(&similarities, self.nearest) }
    }

    pub(crate) fn favour_kind(&self, similarities: &mut [f32], kind: usize) {
        for (similarity, cluster_kind) in similarities.iter_mut().zip(&self.cluster_kinds) {
            if *cluster_kind != kind {
                *similarity -= OTHER_KIND_PENALTY;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_fakes::seeded;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_nearest_are_those_that_sorting_finds(similarities in vec(-1f32..1.0, 1..40), nearest in 1..9usize) {
            let mut order: Vec<usize> = (0..similarities.len()).collect();
            order.sort_by(|a, b| similarities[*b].total_cmp(&similarities[*a]));
            order.truncate(nearest);
            let (clusters, weights): (Vec<usize>, Vec<f32>) = Placement::new(&similarities, nearest).weights.into_iter().unzip();
            prop_assert_eq!(clusters, order);
            prop_assert!((weights.iter().sum::<f32>() - 1.0).abs() < 1e-5);
        }
    }
}
