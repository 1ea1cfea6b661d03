//! Episodes made from a log. No episode's priors have seen its own query, and many have seen nothing like it.

use super::{
    Random,
    cascade::{Cascade, Precedents},
};
use crate::{
    LoggedCalls,
    small::{
        Prior, State, Terms,
        agreement::{logit, sigmoid},
    },
};
use atlas_router_core::{Alpha, Offer};
use atlas_router_profiler::{
    Placement,
    log::Row,
    statistics::{GroupStats, Statistics, Tally},
};
use rand::{Rng, seq::SliceRandom};
use rand_distr::StandardNormal;

const FOLDS: usize = 6;
/// Clusters whose centroids are less alike than this count as different kinds of query.
const UNRELATED: f32 = 0.1;
/// The range of alpha / (1 - alpha), drawn evenly in its logarithm.
const ODDS: std::ops::Range<f64> = 0.002..30.0;

/// The share of games in which one candidate is down, so that the policy meets failed calls before it serves.
const OUTAGE_SHARE: f64 = 0.1;

/// What episodes take from the profile.
pub(super) struct World<'a> {
    pub offers: &'a [Offer],
    pub cost_scale: f64,
    pub shrinkage: f64,
    /// Of each two centroids.
    pub similarities: Vec<Vec<f32>>,
}

#[derive(Clone, Copy)]
pub(super) enum Split {
    Training,
    Validation,
}

/// The log as seen from one cluster.
struct Surroundings {
    near: Precedents,
    /// From unrelated clusters alone, if there are any: how a new task's priors miss.
    away: Option<(GroupStats, Precedents)>,
}

pub(super) struct GameSampler<'a> {
    world: World<'a>,
    rows: &'a [Row],
    placements: &'a [Placement],
    /// For each fold, from the other folds.
    statistics: Vec<Statistics>,
    surroundings: Vec<Surroundings>,
    splits: [Vec<usize>; 2],
}

/// An episode together with the outcomes that the policy cannot see.
pub(super) struct Game<'a> {
    /// Before any call.
    pub start: State,
    pub calls: LoggedCalls<'a>,
    pub row: &'a Row,
    pub offers: &'a [Offer],
    precedents: &'a Precedents,
}

impl Game<'_> {
    /// How right a candidate's reply is, or would be.
    pub fn correctness(&self, candidate: usize) -> f32 {
        self.calls.correctness(self.start.candidates[candidate].pair) as f32
    }

    pub fn best_cascade(&self) -> Cascade {
        self.precedents.best_cascade(&self.start)
    }
}

impl<'a> GameSampler<'a> {
    pub fn new(world: World<'a>, rows: &'a [Row], placements: &'a [Placement]) -> Self {
        let (pairs, clusters) = (world.offers.len(), world.similarities.len());
        let placed = || rows.iter().zip(placements.iter().map(Placement::cluster));
        let tallies = |counts: &dyn Fn(&Row) -> bool| {
            let mut tallies = vec![Tally::new(pairs); clusters];
            placed().filter(|(row, _)| counts(row)).for_each(|(row, cluster)| tallies[cluster].add(row));
            tallies
        };
        let without = |fold| Statistics::new(&tallies(&|row| row.fold(FOLDS) != fold), world.shrinkage);
        let whole = tallies(&|_| true);
        let surroundings = world.similarities.iter().map(|similarities| {
            let unrelated = |cluster: usize| similarities[cluster] < UNRELATED;
            let mut sorted: Vec<_> = placed().filter(|(row, _)| row.fold(FOLDS) != 0).collect();
            let away: Vec<_> = sorted.iter().filter(|(_, cluster)| unrelated(*cluster)).map(|(row, _)| *row).collect();
            sorted.sort_by(|a, b| similarities[b.1].total_cmp(&similarities[a.1]));
            let table = || Tally::sum(pairs, (0..clusters).filter(|at| unrelated(*at)).map(|at| &whole[at])).overall();
            Surroundings {
                near: Precedents::new(pairs, sorted.into_iter().map(|(row, _)| row)),
                away: (!away.is_empty()).then(|| (table(), Precedents::new(pairs, away))),
            }
        });
        let (validation, training): (Vec<_>, Vec<_>) = (0..rows.len()).partition(|at| rows[*at].fold(FOLDS) == 0);
        let splits =
            [training, validation].map(|split| if split.is_empty() { (0..rows.len()).collect() } else { split });
        let (statistics, surroundings) = ((0..FOLDS).map(without).collect(), surroundings.collect());
        Self { world, rows, placements, statistics, surroundings, splits }
    }

    pub fn draw(&self, split: Split, rng: &mut Random) -> Game<'_> {
        let at = self.splits[split as usize].choose(rng).copied().unwrap_or_default();
        let odds = rng.gen_range(ODDS.start.ln()..ODDS.end.ln()).exp();
        self.game(at, Alpha::nearest(odds / (1.0 + odds)), rng)
    }

    fn game(&self, at: usize, alpha: Alpha, rng: &mut Random) -> Game<'_> {
        let (row, placement) = (&self.rows[at], &self.placements[at]);
        let (statistics, around) = (&self.statistics[row.fold(FOLDS)], &self.surroundings[placement.cluster()]);
        let (prior, precedents) = match around.away.as_ref().filter(|_| rng.gen_bool(0.4)) {
            Some((wide, away)) => {
                (Prior::blend(statistics, placement, wide, rng.gen_range(0.3f32..2.4).min(1.0)), away)
            }
            None => {
                let false_alarm = rng.gen_range(-9f32..1.0).max(0.0).powi(2);
                (Prior::blend(statistics, placement, &statistics.overall, false_alarm), &around.near)
            }
        };
        let mut pairs: Vec<usize> = row.outcomes.iter().map(|outcome| outcome.pair).collect();
        if rng.gen_bool(0.3) {
            pairs.shuffle(rng);
            pairs.truncate(rng.gen_range(2..=pairs.len()));
        }
        let noise = if rng.gen_bool(0.3) { 0.1 + 0.3 * prior.distrust } else { 0.0 };
        let cells = pairs.into_iter().map(|pair| {
            let mut cell = prior.cell(pair);
            cell.accuracy = sigmoid(logit(cell.accuracy) + noise * rng.sample::<f32, _>(StandardNormal));
            (pair, cell)
        });
        let terms = Terms { alpha, cost_scale: self.world.cost_scale, tokens: row.needs.tokens };
        let offers = self.world.offers;
        let start = State::new(cells.collect(), &prior, offers, terms);
        let mut calls = LoggedCalls::new(row, offers);
        if rng.gen_bool(OUTAGE_SHARE) {
            calls.broken_pair = start.candidates.choose(rng).map(|candidate| candidate.pair);
        }
        Game { start, calls, row, offers, precedents }
    }
}
