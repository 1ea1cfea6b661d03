//! The profile. Every type below `Profile` is part of the format of its file.

use crate::{
    Clusters, CostScale, Error, ProfileFile, Recommended, Result,
    encoder::Identity,
    gate::Gate,
    profile_file::{WHOLE_FORMAT, encode},
    statistics::{GroupStats, Statistics},
    tasks::TaskProfile,
    write_atomically,
};
use atlas_router_core::{Offer, Pair, is_default, text::shorten};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// Keeps a message that lists pairs readable, however large the pool.
pub(crate) const PAIR_LIST_BYTES: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub encoder: Identity,
    pub clusters: Clusters,
    /// The format has a list for each cluster, in which earlier releases put queries. Reading empties them.
    pub typical: Vec<Vec<String>>,
    /// For each cluster, words that many of its queries share. A profile of an earlier release has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub words: Vec<Vec<String>>,
    pub gate: Gate,
    pub pairs: Vec<Offer>,
    pub statistics: Statistics,
    /// Dollars: the most expensive pair's mean cost at the first profiling, for the questions alone.
    pub cost_scale: f64,
    /// See `context_in_scale`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale_context: Option<f32>,
    /// Its pool has replies run on their queries' examples, so `train` and `eval` do that too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs_examples: bool,
    pub policy: Option<StoredPolicy>,
    /// What `learn` found best. Other commands keep that of the profile that they start from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recommended: Option<Recommended>,
    /// The same. Without it, an agent's task is routed by its text, as a question is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<TaskProfile>,
}

/// The weights of a policy, which the policy crate gives a meaning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredPolicy {
    pub belief: Vec<f32>,
    pub actor: Vec<f32>,
    pub training: Vec<TrainingPoint>,
    /// `None` means version 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub features: Option<FeatureSet>,
    /// `None` if the profile had no clusters to hold out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfamiliar: Option<StoredUnfamiliar>,
}

/// What training learned of unfamiliar queries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredUnfamiliar {
    pub cascades: Vec<StoredCascade>,
    pub bands: Vec<AlphaBand>,
}

/// An agreement cascade, with how it did on all profiled queries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredCascade {
    /// One or two voters, and then the judge. They go by name, since a policy outlives its profile.
    pub pairs: Vec<Pair>,
    pub accuracy: f32,
    /// For each pair, the share of queries on which it was asked.
    pub shares: [f32; 3],
}

/// How things went on held-out groups of clusters, over a range of alpha.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AlphaBand {
    /// The range starts where the one before it ends.
    pub up_to: f64,
    /// The policy did not beat the pool-wide cascade, and so plays it.
    pub plays_cascade: bool,
}

/// The inputs that a policy's networks were trained on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeatureSet {
    /// Changes with the meaning of any input, even if its name stays.
    pub version: u32,
    /// The names of the belief network's inputs, in order.
    pub belief: Vec<String>,
    /// The names of the actor's inputs, in order.
    pub actor: Vec<String>,
}

/// The diagnostics of PPO after some episodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrainingPoint {
    pub episodes: usize,
    /// Mean reward on the validation split, acting greedily.
    pub validation: f32,
    /// From the reference policy.
    pub kl: f32,
    pub clip_fraction: f32,
    pub entropy: f32,
    pub explained_variance: f32,
}

impl Profile {
    /// The tokens of context that `cost_scale` may include. A profile that does not say was scaled on whole requests.
    pub fn context_in_scale(&self) -> f32 {
        self.scale_context.unwrap_or(self.statistics.overall.length)
    }

    pub fn scale(&self) -> CostScale {
        let offered = self.pairs.iter().filter(|offer| !offer.withdrawn);
        let usd_per_token = offered.map(|offer| offer.prices.cost_of(1.0, 0.0, 0.0)).fold(0.0, f64::max);
        CostScale { usd: self.cost_scale, usd_per_token, included_tokens: self.context_in_scale().into() }
    }

    pub fn pair_names(&self) -> Vec<Pair> {
        self.pairs.iter().map(|offer| offer.pair.clone()).collect()
    }

    /// Takes today's prices and limits from a pool.
    pub fn reprice(&mut self, offered: &[Offer]) -> Result<()> {
        for offer in &mut self.pairs {
            match offered.iter().find(|current| current.pair == offer.pair) {
                Some(current) => *offer = current.clone(),
                None => offer.withdrawn = true,
            }
        }
        if self.pairs.iter().all(|offer| offer.withdrawn) {
            let names: Vec<_> = self.pairs.iter().take(8).map(|offer| offer.pair.to_string()).collect();
            return Err(Error::Refused(format!(
                "the pool has none of the profile's pairs, such as {}",
                names.join(", ")
            )));
        }
        if let Some(names) = self.withdrawn() {
            tracing::warn!("the pool lacks these pairs of the profile, which will not be chosen: {names}");
        }
        Ok(())
    }

    /// The names of the pairs that the pool no longer has, if there are any.
    pub fn withdrawn(&self) -> Option<String> {
        let withdrawn = self.pairs.iter().filter(|offer| offer.withdrawn);
        let names: Vec<String> = withdrawn.map(|offer| offer.pair.to_string()).collect();
        if names.is_empty() {
            return None;
        }
        Some(shorten(&names.join(", "), PAIR_LIST_BYTES))
    }

    /// The most that a file, or a message with one, may hold.
    pub const MAX_BYTES: usize = 128 << 20;

    pub fn load(path: &Path) -> Result<Self> {
        ProfileFile::load(path)?.0.into_questions().map_err(|error| Error::file(path, error))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let bytes = self.to_bytes()?;
        write_atomically(path, |file| file.write_all(&bytes))
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        encode(WHOLE_FORMAT, self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ProfileFile::from_bytes(bytes)?.into_questions()
    }

    /// A stored profile without the queries that an earlier release put in it, or `None` if it holds none.
    /// It decides as before, and has a new checksum.
    pub fn without_text(bytes: &[u8]) -> Result<Option<Vec<u8>>> {
        if Self::as_stored(bytes)?.typical.iter().all(Vec::is_empty) {
            return Ok(None);
        }
        Self::from_bytes(bytes)?.to_bytes().map(Some)
    }

    fn as_stored(bytes: &[u8]) -> Result<Self> {
        ProfileFile::as_stored(bytes)?.into_questions()
    }

    /// What the code that indexes into a profile relies on.
    pub(crate) fn is_sound(&self) -> bool {
        let pairs = self.pairs.len();
        let clusters = self.statistics.clusters.len();
        let width = self.clusters.centre.len();
        if pairs == 0 || clusters == 0 || width == 0 {
            return false;
        }
        let has_every_pair = |table: &GroupStats| table.cells.len() == pairs && table.same_wrong.len() == pairs * pairs;
        self.clusters.centroids.len() == clusters * width
            && self.typical.len() == clusters
            && (1..=clusters).contains(&self.clusters.nearest)
            && self.statistics.clusters.iter().all(has_every_pair)
            && has_every_pair(&self.statistics.overall)
            && self.cost_scale.is_normal()
            && self.gate.is_sound()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{encoder::Embedding, profile_file::seal};
    use atlas_router_fakes::seeded;
    use proptest::{collection::vec, prelude::*, sample::Index};

    fn released() -> Vec<u8> {
        std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/format-1.profile")).unwrap()
    }

    #[test]
    fn a_released_profile_loses_its_queries_and_nothing_else() {
        let stored = Profile::as_stored(&released()).unwrap();
        assert_eq!(stored.policy.as_ref().unwrap().features, None);
        assert!(stored.to_bytes().unwrap() == released());

        let cleaned = Profile::without_text(&released()).unwrap().unwrap();
        assert!(!String::from_utf8_lossy(&cleaned).contains(&stored.typical[0][0]));
        assert_eq!(Profile::without_text(&cleaned).unwrap(), None);
        let read = Profile::from_bytes(&released()).unwrap();
        assert!(read == Profile::as_stored(&cleaned).unwrap());
        assert!(Profile { typical: stored.typical.clone(), ..read } == stored);
    }

    #[test]
    fn the_features_of_a_policy_are_kept_in_the_file() {
        let mut profile = Profile::from_bytes(&released()).unwrap();
        let features = FeatureSet { version: 7, belief: vec!["a".into()], actor: vec!["b".into(), "c".into()] };
        profile.policy.as_mut().unwrap().features = Some(features);
        assert!(Profile::from_bytes(&profile.to_bytes().unwrap()).unwrap() == profile);
    }

    #[test]
    fn a_cut_changed_or_newer_file_is_refused() {
        let bytes = released();
        let changed = |at: usize| [&bytes[..at], &[bytes[at] ^ 2], &bytes[at + 1..]].concat();
        let cases = [
            (bytes[..999].to_vec(), "cut short"),
            (changed(999), "damaged"),
            (changed(8), "newer format 3"),
            (vec![], "not a"),
        ];
        for (bytes, expected) in cases {
            let error = Profile::from_bytes(&bytes).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

        #[test]
        fn whatever_is_accepted_can_be_used(changes in vec((any::<Index>(), any::<u8>()), 1..4), noise in vec(any::<u8>(), 0..64)) {
            prop_assert!(Profile::from_bytes(&seal(WHOLE_FORMAT, &noise)).is_err());
            let mut body = released().split_off(44);
            for (at, byte) in changes {
                *at.get_mut(&mut body) = byte;
            }
            if let Ok(profile) = Profile::from_bytes(&seal(WHOLE_FORMAT, &body)) {
                let classification = profile.classify_embedding(Embedding { vector: profile.clusters.centre.clone(), tokens: vec![1, 2, 3] }, false, 0);
                prop_assert!(classification.placement.cluster() < profile.typical.len());
                profile.statistics.cell(&classification.placement, profile.pairs.len() - 1);
            }
        }
    }
}
