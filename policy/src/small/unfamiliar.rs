//! What training learned of unfamiliar queries, by holding groups of clusters out.

use super::cascade::{Cascade, TriedCascade};
use atlas_router_core::{Alpha, Offer, Pair};
use atlas_router_profiler::{AlphaBand, StoredCascade, StoredUnfamiliar};

#[derive(Default)]
pub(crate) struct Unfamiliar {
    /// The best on all profiled queries, at one alpha or another.
    pub cascades: Vec<TriedCascade>,
    /// In order of alpha. A policy of an earlier release has none.
    pub bands: Vec<AlphaBand>,
}

impl Unfamiliar {
    /// A cascade is dropped if the profile no longer has one of its pairs.
    pub fn load(stored: &StoredUnfamiliar, offers: &[Offer]) -> Self {
        let position = |pair: &Pair| offers.iter().position(|offer| offer.pair == *pair);
        let load = |stored: &StoredCascade| {
            let positions: Vec<usize> = stored.pairs.iter().map(position).collect::<Option<_>>()?;
            let cascade = match positions[..] {
                [first_voter, judge] => Cascade { first_voter, second_voter: None, judge: Some(judge) },
                [first_voter, second, judge] => Cascade { first_voter, second_voter: Some(second), judge: Some(judge) },
                _ => return None,
            };
            Some(TriedCascade { cascade, accuracy: stored.accuracy, shares: stored.shares })
        };
        Self { cascades: stored.cascades.iter().filter_map(load).collect(), bands: stored.bands.clone() }
    }

    pub fn to_stored(&self, offers: &[Offer]) -> StoredUnfamiliar {
        let store = |tried: &TriedCascade| StoredCascade {
            pairs: tried.cascade.pairs().map(|pair| offers[pair].pair.clone()).collect(),
            accuracy: tried.accuracy,
            shares: tried.shares,
        };
        StoredUnfamiliar { cascades: self.cascades.iter().map(store).collect(), bands: self.bands.clone() }
    }

    pub fn band(&self, alpha: Alpha) -> Option<&AlphaBand> {
        self.bands.iter().find(|band| alpha.get() <= band.up_to)
    }
}
