//! What a profile makes of a request. A follow-up is known by how it fits the profile, and so in any language.

use crate::{
    Novelty, Placement, Profile, Result, View,
    encoder::{Embedding, Encoder},
    view::ends,
};

/// A turn that fits its cluster less than this share as well as it does with its antecedent says nothing by itself.
const LEAST_SHARE_OF_FIT: f32 = 0.7;

#[derive(Clone, Debug)]
pub struct Classification {
    pub placement: Placement,
    pub novelty: Novelty,
}

impl Profile {
    pub fn classify(&self, view: &View, encoder: &Encoder) -> Result<Classification> {
        let kind = self.clusters.kind_of(view);
        let read = |text: &str| Ok(self.classify_embedding(encoder.embed(text)?, view.has_image, kind));
        let (classification, _thread) = self.in_thread(&view.text, &view.earlier, &read)?;
        Ok(classification)
    }

    pub(crate) fn classify_embedding(&self, embedding: Embedding, has_image: bool, kind: usize) -> Classification {
        let placement = self.clusters.place(embedding.vector, has_image, kind);
        let novelty = self.gate.novelty(&embedding.tokens, placement.similarity);
        Classification { placement, novelty }
    }

    /// A turn that does not stand alone gets the more demanding of two readings: by itself, and after what it may lean
    /// on. That joined text is given too, for the next turn to lean on.
    fn in_thread(
        &self,
        turn: &str,
        earlier: &[String],
        read: &dyn Fn(&str) -> Result<Classification>,
    ) -> Result<(Classification, Option<String>)> {
        let alone = read(turn)?;
        let Some((previous, earlier)) = earlier.split_first().filter(|_| !self.stands_alone(&alone)) else {
            return Ok((alone, None));
        };
        let (_, antecedent) = self.in_thread(previous, earlier, read)?;
        let thread = ends(&format!("{}\n{turn}", antecedent.as_ref().unwrap_or(previous)));
        let joined = read(&thread)?;
        let says_little = alone.placement.similarity < LEAST_SHARE_OF_FIT * joined.placement.similarity;
        let asks_more = !says_little && self.demand(&alone) > self.demand(&joined);
        Ok((if asks_more { alone } else { joined }, Some(thread)))
    }

    /// It is familiar, and not because the log had many follow-ups like it: those make clusters that open no conversation.
    fn stands_alone(&self, turn: &Classification) -> bool {
        let usual_openings = 1.0 - self.statistics.overall.later_turns;
        let openings = 1.0 - self.statistics.clusters[turn.placement.cluster()].later_turns;
        !turn.novelty.novel && 2.0 * openings >= usual_openings
    }

    /// The accuracy that is lost by asking any pair in place of the best.
    fn demand(&self, query: &Classification) -> f32 {
        let pairs = 0..self.pairs.len();
        let accuracies: Vec<f32> = pairs.map(|pair| self.statistics.cell(&query.placement, pair).accuracy).collect();
        let best = accuracies.iter().copied().fold(0.0, f32::max);
        best - accuracies.iter().sum::<f32>() / accuracies.len() as f32
    }
}
