//! Sweeps alpha in each mode, and compares the results with single pairs and with an oracle.

use super::{
    bootstrap::Bootstrap,
    curve::Anchors,
    evaluation::{AlphaPoint, Baselines, Evaluation, ModeResult, PairPoint},
    replay::Replay,
    weighted::{WeightedResults, calibration, calibration_error},
};
use anyhow::anyhow;
use atlas_router_core::Alpha;
use atlas_router_policy::{Mode, Path, Terms};
use atlas_router_profiler::log::{Graded, Labeller, Row};
use std::collections::BTreeMap;

/// One mode's results at the alphas of `Alpha::sweep` for which the log has the outcomes. There is at least one.
struct Sweep {
    mode: Mode,
    alphas: Vec<Alpha>,
    /// In the order of `alphas`.
    by_alpha: Vec<WeightedResults>,
    left_out: Vec<Alpha>,
}

/// The pairs that have enough outcomes to be baselines.
#[derive(Default)]
struct SinglePairs {
    names: Vec<String>,
    /// In the order of `names`.
    results: Vec<WeightedResults>,
}

/// What the oracle ranks outcomes by. A later field breaks a tie in those before it.
#[derive(PartialEq, PartialOrd)]
struct OracleRank {
    utility: f64,
    cheapness: f64,
    correct: f64,
}

#[derive(Default)]
struct NovelCount {
    novel: usize,
    queries: usize,
}

impl Replay<'_> {
    /// Without `only`, every mode that the profile and the log allow.
    pub fn evaluate(&self, only: Option<Mode>) -> anyhow::Result<Evaluation> {
        let sweeps = match only {
            Some(mode) => vec![self.sweep(mode)?],
            None => self.possible_sweeps()?,
        };
        let singles = self.single_pairs();
        let of_singles = Bootstrap::new(&singles.results);
        let anchors = of_singles.anchors().unwrap_or_default();
        let modes: Vec<ModeResult> = sweeps.iter().map(|sweep| sweep.summarise(&anchors)).collect();

        let mut pairs = Vec::new();
        for (at, name) in singles.names.into_iter().enumerate() {
            let point = of_singles.observed[at];
            let latency_ms = singles.results[at].latency_ms();
            pairs.push(PairPoint { name, point, latency_ms, accuracy_interval: of_singles.accuracy_interval(at) });
        }
        let baselines = Baselines {
            pairs,
            best_mix: of_singles.summary(&anchors),
            oracle: self.oracle().map(|by_alpha| Bootstrap::new(&by_alpha).summary(&anchors)),
        };
        Ok(Evaluation {
            headline: modes[0].clone(),
            queries: self.rows.len(),
            modes,
            baselines,
            by_judge: self.share_labelled_by(Labeller::Judge),
            by_consensus: self.share_labelled_by(Labeller::Consensus),
            assumed: self.share_labelled_by(Labeller::Assumed),
            novel: self.novel_share(),
            novel_by_task: self.novel_share_by_task(),
        })
    }

    /// One for each alpha.
    pub(super) fn weighted_results(&self, mode: Mode, alphas: &[Alpha]) -> anyhow::Result<Vec<WeightedResults>> {
        let mut by_alpha = Vec::new();
        for (results, alpha) in self.trials(mode, alphas)?.into_iter().zip(alphas) {
            let weighted =
                WeightedResults::new(results, &self.rows).map_err(|cause| anyhow!("at alpha {alpha}, {cause}"))?;
            by_alpha.push(weighted);
        }
        Ok(by_alpha)
    }

    fn sweep(&self, mode: Mode) -> anyhow::Result<Sweep> {
        let mut sweep = Sweep { mode, alphas: Vec::new(), by_alpha: Vec::new(), left_out: Vec::new() };
        let mut first_refusal = None;
        for (results, alpha) in self.trials(mode, &Alpha::sweep())?.into_iter().zip(Alpha::sweep()) {
            match WeightedResults::new(results, &self.rows) {
                Ok(results) => {
                    sweep.alphas.push(alpha);
                    sweep.by_alpha.push(results);
                }
                Err(cause) => {
                    sweep.left_out.push(alpha);
                    first_refusal.get_or_insert(anyhow!("at every alpha, as at {alpha}, {cause}"));
                }
            }
        }
        match first_refusal {
            Some(refusal) if sweep.alphas.is_empty() => Err(refusal),
            _ => Ok(sweep),
        }
    }

    /// At least one.
    fn possible_sweeps(&self) -> anyhow::Result<Vec<Sweep>> {
        let mut sweeps = Vec::new();
        for mode in self.replayable_modes() {
            match self.sweep(mode) {
                Ok(sweep) => sweeps.push(sweep),
                // The fast mode asks the least of a log.
                Err(error) if mode == Mode::Fast && sweeps.is_empty() => return Err(error),
                Err(error) => tracing::warn!("the mode {} is left out: {error}", mode.label()),
            }
        }
        Ok(sweeps)
    }

    fn single_pairs(&self) -> SinglePairs {
        let mut singles = SinglePairs::default();
        for (pair, offer) in self.offers() {
            let results = self.rows.iter().map(|row| self.single(row.outcome(pair))).collect();
            match WeightedResults::new(results, &self.rows) {
                Ok(results) => {
                    singles.names.push(offer.pair.to_string());
                    singles.results.push(results);
                }
                Err(_) => tracing::warn!("{} has too few outcomes in this log to be a baseline", offer.pair),
            }
        }
        singles
    }

    /// At each alpha, the best single pair for each query, knowing every outcome. `None` if the log lacks too many.
    fn oracle(&self) -> Option<Vec<WeightedResults>> {
        let mut by_alpha = Vec::new();
        for alpha in Alpha::sweep() {
            let results = self.rows.iter().map(|row| self.single(self.best_outcome(row, alpha))).collect();
            let results = WeightedResults::new(results, &self.rows).ok()?;
            if results.by_probability {
                return None;
            }
            by_alpha.push(results);
        }
        Some(by_alpha)
    }

    /// `None` unless the row has the outcome of every pair in use.
    fn best_outcome<'r>(&self, row: &'r Row, alpha: Alpha) -> Option<&'r Graded> {
        let terms = Terms::of(alpha, self.engine.profile.scale(), &row.needs);
        let mut best = None;
        for (pair, _) in self.offers() {
            let outcome = row.outcome(pair)?;
            if best.is_none_or(|best| self.oracle_rank(outcome, terms) > self.oracle_rank(best, terms)) {
                best = Some(outcome);
            }
        }
        best
    }

    fn oracle_rank(&self, outcome: &Graded, terms: Terms) -> OracleRank {
        let cost = self.single(Some(outcome)).cost;
        let utility = terms.alpha.utility(outcome.correct, cost / terms.cost_scale);
        OracleRank { utility, cheapness: -cost, correct: outcome.correct }
    }

    fn share_labelled_by(&self, labeller: Labeller) -> f64 {
        self.rows.iter().filter(|row| row.labeller == labeller).count() as f64 / self.rows.len() as f64
    }

    fn novel_share(&self) -> f64 {
        let novel = self.classifications.iter().filter(|classification| classification.novelty.novel).count();
        novel as f64 / self.classifications.len() as f64
    }

    fn novel_share_by_task(&self) -> BTreeMap<String, f64> {
        let mut counts: BTreeMap<&str, NovelCount> = BTreeMap::new();
        for (row, classification) in self.rows.iter().zip(&self.classifications) {
            let Some(task) = &row.task else { continue };
            let count = counts.entry(task).or_default();
            count.queries += 1;
            if classification.novelty.novel {
                count.novel += 1;
            }
        }
        counts.into_iter().map(|(task, count)| (task.to_owned(), count.novel as f64 / count.queries as f64)).collect()
    }
}

impl Sweep {
    fn summarise(&self, anchors: &[Anchors]) -> ModeResult {
        let mut points = Vec::new();
        for (&alpha, results) in self.alphas.iter().zip(&self.by_alpha) {
            points.push(AlphaPoint {
                alpha,
                point: results.point(),
                latency_ms: results.latency_ms(),
                rounds: results.mean(|result| Some(result.rounds.into())).unwrap_or_default(),
                coverage: results.coverage,
                calibration_error: calibration_error(&calibration([results])),
            });
        }
        let mut paths = BTreeMap::new();
        for path in [Path::Fast, Path::Policy, Path::Fallback] {
            paths.insert(path.label(), self.by_alpha[0].share_on(path));
        }
        let bins = calibration(&self.by_alpha);
        ModeResult {
            mode: self.mode,
            summary: Bootstrap::new(&self.by_alpha).summary(anchors),
            points,
            alphas_left_out: self.left_out.clone(),
            paths,
            with_confidence: self.by_alpha.iter().map(WeightedResults::share_with_confidence).sum::<f64>()
                / self.by_alpha.len() as f64,
            calibration_error: calibration_error(&bins),
            calibration: bins,
            coverage: self.by_alpha.iter().map(|results| results.coverage).fold(1.0, f64::min),
            weighted: self.by_alpha.iter().any(|results| results.by_probability),
        }
    }
}
