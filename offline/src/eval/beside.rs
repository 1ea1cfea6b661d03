//! What a log says of the other ways to route, to set beside one that was run live.

use super::{curve::Point, replay::Replay, weighted::WeightedResults};
use atlas_router_core::Alpha;
use serde::Serialize;

#[derive(Serialize)]
pub struct Rival {
    /// Of a mode, or of a single pair.
    pub name: String,
    #[serde(flatten)]
    pub point: Point,
}

impl Replay<'_> {
    /// Each mode at this alpha, and each pair, as far as the log has their outcomes.
    pub fn rivals(&self, alpha: Alpha) -> anyhow::Result<Vec<Rival>> {
        let mut results = Vec::new();
        for mode in self.replayable_modes() {
            results.extend(self.trials(mode, &[alpha])?.into_iter().map(|trials| (mode.label().to_owned(), trials)));
        }
        for (pair, offer) in self.offers() {
            results
                .push((offer.pair.to_string(), self.rows.iter().map(|row| self.single(row.outcome(pair))).collect()));
        }
        let rival =
            |(name, trials)| Some(Rival { name, point: WeightedResults::new(trials, &self.rows).ok()?.point() });
        Ok(results.into_iter().filter_map(rival).collect())
    }
}
