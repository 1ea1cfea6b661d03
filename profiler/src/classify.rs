//! What a profile makes of a request. A follow-up is known by how it fits the profile, and so in any language.

use crate::{
    Novelty, Placement, Profile, Result, View,
    encoder::{Embedding, Encoder},
    view::ends,
};
use std::borrow::Cow;

/// A turn that fits the profile less than this share as well as it does with its antecedent says nothing by itself.
const LEAST_SHARE_OF_FIT: f32 = 0.7;
/// A turn that is less familiar than this share of profiled queries is not known to be a whole question.
const DOUBTFUL_NOVELTY: f64 = 0.9;

#[derive(Clone, Debug)]
pub struct Classification {
    pub placement: Placement,
    pub novelty: Novelty,
}

impl Profile {
    /// A turn that does not stand alone gets the most demanding of its readings: by itself, and after what it leans on.
    pub fn classify(&self, view: &View, encoder: &Encoder) -> Result<Classification> {
        let kind = self.clusters.kind_of(view);
        let mut chosen = self.classify_embedding(encoder.embed(&view.text)?, view.has_image, kind);
        let mut thread = Cow::Borrowed(&view.text);
        let mut last_joined = None;
        for previous in &view.earlier {
            // An embedding is a mean, so a follow-up that was longer than its antecedent would drown it.
            let start = &thread[..thread.floor_char_boundary(previous.len())];
            thread = Cow::Owned(ends(&format!("{previous}\n{start}")));
            let joined = self.classify_embedding(encoder.embed(&thread)?, view.has_image, kind);
            let alone = last_joined.as_ref().unwrap_or(&chosen);
            if self.stands_alone(alone, &joined) {
                break;
            }
            let says_little = chosen.placement.similarity < LEAST_SHARE_OF_FIT * joined.placement.similarity;
            if says_little || self.demand(&joined) > self.demand(&chosen) {
                chosen = joined.clone();
            }
            last_joined = Some(joined);
        }
        Ok(chosen)
    }

    pub(crate) fn classify_embedding(&self, embedding: Embedding, has_image: bool, kind: usize) -> Classification {
        let placement = self.clusters.place(embedding.vector, has_image, kind);
        let novelty = self.gate.novelty(&embedding.tokens, placement.similarity);
        Classification { placement, novelty }
    }

    /// It is familiar, and the turn before makes it no more so. A log's own follow-ups are familiar too, but their
    /// clusters open few conversations.
    fn stands_alone(&self, alone: &Classification, joined: &Classification) -> bool {
        let usual_openings = 1.0 - self.statistics.overall.later_turns;
        let openings = 1.0 - self.statistics.clusters[alone.placement.cluster()].later_turns;
        alone.novelty.quantile < DOUBTFUL_NOVELTY
            && alone.placement.similarity >= joined.placement.similarity
            && 2.0 * openings >= usual_openings
    }

    /// The accuracy that is lost by asking any pair in place of the best.
    fn demand(&self, query: &Classification) -> f32 {
        let pairs = 0..self.pairs.len();
        let accuracies: Vec<f32> = pairs.map(|pair| self.statistics.cell(&query.placement, pair).accuracy).collect();
        let best = accuracies.iter().copied().fold(0.0, f32::max);
        best - accuracies.iter().sum::<f32>() / accuracies.len() as f32
    }
}
