//! Episodes made from a log. No episode's priors have seen its own query, and many have seen nothing like it.

use super::{
    groups,
    held_out::{HeldOutGroup, pool_wide_estimates},
    precedents::FewPrecedents,
};
use crate::{
    LoggedCalls, Terms,
    small::{
        Prior, State,
        cascade::{Cascade, best_cascade},
        math::{logit, sigmoid},
        prior::MOST_DISTRUST,
    },
};
use atlas_router_core::{Alpha, Offer};
use atlas_router_profiler::{
    CostScale, Placement,
    log::Row,
    statistics::{PairStats, Statistics, Tally},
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

/// The share of episodes whose priors know nothing of the query's whole group of clusters, as a new task's do not.
const HELD_OUT_SHARE: f64 = 0.4;
/// The same in validation: a checkpoint must do as well on new kinds of query as on familiar ones.
const HELD_OUT_VALIDATION_SHARE: f64 = 0.5;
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
    /// How many clusters are blended.
    pub nearest: usize,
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
    teacher: Teacher<'a>,
}

/// Where an episode's cascade comes from.
enum Teacher<'a> {
    /// The queries of the most similar clusters.
    Neighbours(&'a FewPrecedents),
    /// The best on all the queries outside its group.
    PoolWide(Cascade),
}

impl TrainingEpisode<'_> {
    /// How right a candidate's reply is, or would be.
    pub fn correctness(&self, candidate: usize) -> f32 {
        self.calls.correctness(self.start.candidates[candidate].pair) as f32
    }

    pub fn best_cascade(&self) -> Cascade {
        let precedents = match self.teacher {
            Teacher::PoolWide(cascade) => return cascade,
            Teacher::Neighbours(precedents) => precedents,
        };
        let estimates: Vec<_> =
            (0..self.start.candidates.len()).map(|candidate| self.start.estimate(candidate)).collect();
        let best = precedents.best_cascade(&estimates, &self.start.terms);
        best.map_or(Cascade::single(estimates[0].pair), |best| best.cascade)
    }
}

pub(super) struct EpisodeSampler<'a> {
    profile: ProfileExcerpt<'a>,
    rows: Vec<PlacedRow<'a>>,
    training_rows: Vec<PlacedRow<'a>>,
    validation_rows: Vec<PlacedRow<'a>>,
    /// For each fold, from the other folds.
    statistics: Vec<Statistics>,
    /// For each cluster, from the training rows of the most similar ones.
    neighbours: Vec<FewPrecedents>,
    /// Each group's clusters, and the profile without them.
    groups: Vec<(Vec<usize>, HeldOutGroup)>,
}

#[derive(Clone, Copy)]
struct PlacedRow<'a> {
    row: &'a Row,
    placement: &'a Placement,
    cluster: usize,
    fold: usize,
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
        let neighbours =
            profile.similarities.iter().map(|to_each| neighbours(&profile, to_each, &training_rows)).collect();
        let groups = held_out_groups(&profile, &placed);
        Self { profile, rows: placed, training_rows, validation_rows, statistics, neighbours, groups }
    }

    pub fn queries(&self) -> usize {
        self.rows.len()
    }

    pub fn draw(&self, split: DataSplit, rng: &mut Random) -> TrainingEpisode<'_> {
        let placed = self.draw_row(split, rng);
        let alpha = draw_alpha(rng);
        let share = match split {
            DataSplit::Training => HELD_OUT_SHARE,
            DataSplit::Validation => HELD_OUT_VALIDATION_SHARE,
        };
        let group = self.group_of(placed).filter(|_| rng.gen_bool(share));
        let prior = match group {
            Some(group) => held_out_prior(group, placed),
            None => Prior::blend(
                &self.statistics[placed.fold],
                placed.placement,
                rng.gen_range(FALSE_ALARM).max(0.0).powi(2),
            ),
        };
        let stats = draw_stats(&draw_pairs(placed.row, rng), &prior, rng);
        let mut episode = self.episode(placed, alpha, group, &prior, stats);
        if rng.gen_bool(OUTAGE_SHARE) {
            episode.calls.broken_pair = episode.start.candidates.choose(rng).map(|candidate| candidate.pair);
        }
        episode
    }

    /// Any query of the log, as serving would meet it if its group were new. `None` if there are no groups.
    pub fn draw_held_out(&self, alpha: Alpha, rng: &mut Random) -> Option<TrainingEpisode<'_>> {
        let placed = self.rows.choose(rng)?;
        let group = self.group_of(placed)?;
        let prior = held_out_prior(group, placed);
        let stats = placed.row.outcomes.iter().map(|outcome| (outcome.pair, prior.cell(outcome.pair))).collect();
        Some(self.episode(placed, alpha, Some(group), &prior, stats))
    }

    fn episode(
        &self,
        placed: &PlacedRow<'a>,
        alpha: Alpha,
        held_out: Option<&HeldOutGroup>,
        prior: &Prior,
        stats: Vec<(usize, PairStats)>,
    ) -> TrainingEpisode<'_> {
        let offers = self.profile.offers;
        let terms = Terms::of(alpha, self.profile.scale, &placed.row.needs);
        let cascade = held_out.and_then(|group| {
            let pairs = stats.iter().map(|(pair, _)| *pair);
            best_cascade(
                &group.cascades,
                &pool_wide_estimates(&group.statistics.overall, offers, pairs, &terms),
                &terms,
            )
        });
        let teacher = cascade.map_or(Teacher::Neighbours(&self.neighbours[placed.cluster]), Teacher::PoolWide);
        let mut start = State::new(stats, cascade, prior, offers, terms);
        start.has_examples = placed.row.needs.has_examples;
        TrainingEpisode { start, calls: LoggedCalls::new(placed.row, offers), row: placed.row, offers, teacher }
    }

    fn group_of(&self, placed: &PlacedRow) -> Option<&HeldOutGroup> {
        self.groups.iter().find(|(clusters, _)| clusters.contains(&placed.cluster)).map(|(_, group)| group)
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
}

fn held_out_prior<'a>(group: &'a HeldOutGroup, placed: &PlacedRow) -> Prior<'a> {
    Prior::blend(&group.statistics, &group.placements[placed.cluster], MOST_DISTRUST as f32)
}

/// `similarities` are one cluster's to each.
fn neighbours(profile: &ProfileExcerpt, similarities: &[f32], training_rows: &[PlacedRow]) -> FewPrecedents {
    let mut nearest_first = training_rows.to_vec();
    nearest_first.sort_by(|a, b| similarities[b.cluster].total_cmp(&similarities[a.cluster]));
    FewPrecedents::new(profile.offers.len(), nearest_first.iter().map(|placed| placed.row))
}

fn held_out_groups(profile: &ProfileExcerpt, rows: &[PlacedRow]) -> Vec<(Vec<usize>, HeldOutGroup)> {
    let tallies = tally_by_cluster(profile, rows.iter());
    let mut sizes = vec![0; tallies.len()];
    for placed in rows {
        sizes[placed.cluster] += 1;
    }
    let mut held_out = Vec::new();
    for clusters in groups::of_clusters(&profile.similarities, &sizes) {
        let others = rows.iter().filter(|placed| !clusters.contains(&placed.cluster)).map(|placed| placed.row);
        let group = HeldOutGroup::new(profile, &clusters, &tallies, others);
        held_out.push((clusters, group));
    }
    held_out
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
