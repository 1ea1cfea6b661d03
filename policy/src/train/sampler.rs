//! Episodes made from a log. No episode's priors have seen its own query, and many have seen nothing like it.

use super::cascade::{Cascade, Precedents};
use crate::{
    LoggedCalls, Terms,
    small::{
        Prior, State,
        math::{logit, sigmoid},
    },
};
use atlas_router_core::{Alpha, Offer};
use atlas_router_profiler::{
    CostScale, Placement,
    log::Row,
    statistics::{GroupStats, PairStats, Statistics, Tally},
};
use rand::{Rng, seq::SliceRandom};
use rand_distr::StandardNormal;
use std::ops::Range;

/// A named generator, so that a seed keeps its meaning.
pub(super) type Random = rand_xoshiro::Xoshiro256Plus;

/// The log is cut into this many parts, and a query's priors come from the parts that it is not in.
const FOLDS: usize = 6;
/// The fold that is held out for validation.
const VALIDATION_FOLD: usize = 0;
/// The range of alpha / (1 - alpha), drawn evenly in its logarithm.
const ALPHA_ODDS: Range<f64> = 0.002..30.0;

/// Clusters whose centroids are less alike than this count as different kinds of query.
const UNRELATED: f32 = 0.1;
/// The share of episodes that pose as a new task, where unrelated clusters can supply the priors.
const NEW_TASK_SHARE: f64 = 0.4;
/// A new task's distrust is drawn from this and cut at 1, so two in three rest on unrelated clusters alone.
const NEW_TASK_DISTRUST: Range<f32> = 0.3..2.4;
/// A familiar query's distrust is the square of a draw from this, or 0 if that is negative: one in ten is doubted.
const FALSE_ALARM: Range<f32> = -9.0..1.0;

/// The share of episodes with a random subset of the pairs, so that the policy meets other pools than the log's.
const SUBSET_SHARE: f64 = 0.3;
/// A subset leaves something to choose between.
const FEWEST_PAIRS: usize = 2;

/// The share of episodes whose accuracies are blurred, so that the policy does not lean on exact priors.
const NOISE_SHARE: f64 = 0.3;
/// The standard deviation of that blur, in log-odds, for a prior that is fully trusted.
const BASE_NOISE: f32 = 0.1;
/// What full distrust adds to it.
const DISTRUST_NOISE: f32 = 0.3;

/// The share of episodes in which one candidate is down, so that the policy meets failed calls before it serves.
const OUTAGE_SHARE: f64 = 0.1;

/// What episodes take from the profile.
pub(super) struct ProfileExcerpt<'a> {
    pub offers: &'a [Offer],
    pub scale: CostScale,
    pub shrinkage: f64,
    /// Of each two centroids.
    pub similarities: Vec<Vec<f32>>,
}

/// The rows that an episode is drawn from.
#[derive(Clone, Copy)]
pub(super) enum DataSplit {
    Training,
    Validation,
}

/// An episode together with the outcomes that the policy cannot see.
pub(super) struct TrainingEpisode<'a> {
    /// Before any call.
    pub start: State,
    pub calls: LoggedCalls<'a>,
    pub row: &'a Row,
    pub offers: &'a [Offer],
    precedents: &'a Precedents,
}

impl TrainingEpisode<'_> {
    /// How right a candidate's reply is, or would be.
    pub fn correctness(&self, candidate: usize) -> f32 {
        self.calls.correctness(self.start.candidates[candidate].pair) as f32
    }

    pub fn best_cascade(&self) -> Cascade {
        self.precedents.best_cascade(&self.start)
    }
}

pub(super) struct EpisodeSampler<'a> {
    profile: ProfileExcerpt<'a>,
    rows: Vec<PlacedRow<'a>>,
    training_rows: Vec<PlacedRow<'a>>,
    validation_rows: Vec<PlacedRow<'a>>,
    /// For each fold, from the other folds.
    statistics: Vec<Statistics>,
    /// For each cluster.
    surroundings: Vec<Surroundings>,
}

#[derive(Clone, Copy)]
struct PlacedRow<'a> {
    row: &'a Row,
    placement: &'a Placement,
    cluster: usize,
    fold: usize,
}

/// The log as seen from one cluster.
struct Surroundings {
    /// From the training rows of the most similar clusters.
    nearest: Precedents,
    /// `None` if no unrelated cluster has training rows.
    unrelated: Option<UnrelatedClusters>,
}

/// What other kinds of query say, which misleads as a new task's priors do.
struct UnrelatedClusters {
    table: GroupStats,
    precedents: Precedents,
}

impl<'a> EpisodeSampler<'a> {
    pub fn new(profile: ProfileExcerpt<'a>, rows: &'a [Row], placements: &'a [Placement]) -> Self {
        let mut placed = Vec::with_capacity(rows.len());
        for (row, placement) in rows.iter().zip(placements) {
            placed.push(PlacedRow { row, placement, cluster: placement.cluster(), fold: row.fold(FOLDS) });
        }
        let (validation_rows, training_rows): (Vec<_>, Vec<_>) =
            placed.iter().partition(|row| row.fold == VALIDATION_FOLD);

        let mut statistics = Vec::new();
        for fold in 0..FOLDS {
            let other_folds = placed.iter().filter(|row| row.fold != fold);
            statistics.push(Statistics::new(&tally_by_cluster(&profile, other_folds), profile.shrinkage));
        }
        let tallies = tally_by_cluster(&profile, placed.iter());
        let mut surroundings = Vec::new();
        for similarities in &profile.similarities {
            surroundings.push(Surroundings::new(profile.offers.len(), similarities, &training_rows, &tallies));
        }
        Self { profile, rows: placed, training_rows, validation_rows, statistics, surroundings }
    }

    pub fn draw(&self, split: DataSplit, rng: &mut Random) -> TrainingEpisode<'_> {
        let placed = self.draw_row(split, rng);
        let alpha = draw_alpha(rng);
        let (prior, precedents) = self.draw_prior(placed, rng);
        let pairs = draw_pairs(placed.row, rng);
        let stats = draw_stats(&pairs, &prior, rng);

        let offers = self.profile.offers;
        let terms = Terms::of(alpha, self.profile.scale, &placed.row.needs);
        let start = State::new(stats, &prior, offers, terms);
        let mut calls = LoggedCalls::new(placed.row, offers);
        if rng.gen_bool(OUTAGE_SHARE) {
            calls.broken_pair = start.candidates.choose(rng).map(|candidate| candidate.pair);
        }
        TrainingEpisode { start, calls, row: placed.row, offers, precedents }
    }

    fn draw_row(&self, split: DataSplit, rng: &mut Random) -> &PlacedRow<'a> {
        let mut rows = match split {
            DataSplit::Training => &self.training_rows,
            DataSplit::Validation => &self.validation_rows,
        };
        // A tiny log may have no row in a split.
        if rows.is_empty() {
            rows = &self.rows;
        }
        rows.choose(rng).unwrap_or(&self.rows[0])
    }

    /// A prior, and precedents from the same kind of query as it.
    fn draw_prior(&self, placed: &PlacedRow, rng: &mut Random) -> (Prior<'_>, &Precedents) {
        let statistics = &self.statistics[placed.fold];
        let surroundings = &self.surroundings[placed.cluster];
        if let Some(unrelated) = &surroundings.unrelated
            && rng.gen_bool(NEW_TASK_SHARE)
        {
            let distrust = rng.gen_range(NEW_TASK_DISTRUST).min(1.0);
            let prior = Prior::blend(statistics, placed.placement, &unrelated.table, distrust);
            return (prior, &unrelated.precedents);
        }
        let distrust = rng.gen_range(FALSE_ALARM).max(0.0).powi(2);
        let prior = Prior::blend(statistics, placed.placement, &statistics.overall, distrust);
        (prior, &surroundings.nearest)
    }
}

impl Surroundings {
    /// `similarities` are this cluster's to each, and `tallies` are each cluster's over the whole log.
    fn new(pairs: usize, similarities: &[f32], training_rows: &[PlacedRow], tallies: &[Tally]) -> Self {
        let mut nearest_first = training_rows.to_vec();
        nearest_first.sort_by(|a, b| similarities[b.cluster].total_cmp(&similarities[a.cluster]));
        let nearest = Precedents::new(pairs, nearest_first.iter().map(|placed| placed.row));

        let is_unrelated = |cluster: usize| similarities[cluster] < UNRELATED;
        let unrelated_rows: Vec<&Row> =
            training_rows.iter().filter(|placed| is_unrelated(placed.cluster)).map(|placed| placed.row).collect();
        if unrelated_rows.is_empty() {
            return Self { nearest, unrelated: None };
        }
        let unrelated_clusters = (0..tallies.len()).filter(|cluster| is_unrelated(*cluster));
        let table = Tally::sum(pairs, unrelated_clusters.map(|cluster| &tallies[cluster])).overall();
        let precedents = Precedents::new(pairs, unrelated_rows);
        Self { nearest, unrelated: Some(UnrelatedClusters { table, precedents }) }
    }
}

fn tally_by_cluster<'a>(profile: &ProfileExcerpt, rows: impl Iterator<Item = &'a PlacedRow<'a>>) -> Vec<Tally> {
    let clusters = profile.similarities.len();
    let mut tallies = vec![Tally::new(profile.offers.len()); clusters];
    for placed in rows {
        tallies[placed.cluster].add(placed.row);
    }
    tallies
}

fn draw_alpha(rng: &mut Random) -> Alpha {
    let log_odds = rng.gen_range(ALPHA_ODDS.start.ln()..ALPHA_ODDS.end.ln());
    let odds = log_odds.exp();
    Alpha::nearest(odds / (1.0 + odds))
}

/// The pairs that the row has outcomes of, or some of them.
fn draw_pairs(row: &Row, rng: &mut Random) -> Vec<usize> {
    let mut pairs: Vec<usize> = row.outcomes.iter().map(|outcome| outcome.pair).collect();
    if rng.gen_bool(SUBSET_SHARE) {
        pairs.shuffle(rng);
        let kept = rng.gen_range(FEWEST_PAIRS..=pairs.len());
        pairs.truncate(kept);
    }
    pairs
}

/// Each pair with what the prior expects of it, sometimes blurred.
fn draw_stats(pairs: &[usize], prior: &Prior, rng: &mut Random) -> Vec<(usize, PairStats)> {
    let noise = if rng.gen_bool(NOISE_SHARE) { BASE_NOISE + DISTRUST_NOISE * prior.distrust } else { 0.0 };
    let mut all = Vec::with_capacity(pairs.len());
    for &pair in pairs {
        let mut stats = prior.cell(pair);
        let normal: f32 = rng.sample(StandardNormal);
        stats.accuracy = sigmoid(logit(stats.accuracy) + noise * normal);
        all.push((pair, stats));
    }
    all
}
