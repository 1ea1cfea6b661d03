//! The result of an evaluation, in the shape that `eval --json` prints.

use super::curve::{Anchors, Point};
use atlas_router_core::Alpha;
use atlas_router_policy::Mode;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Evaluation {
    /// The mode that was asked for, or auto.
    #[serde(flatten)]
    pub headline: ModeResult,
    pub queries: usize,
    pub modes: Vec<ModeResult>,
    pub baselines: Baselines,
    /// The shares of queries that are model-labelled, in either way.
    pub by_judge: f64,
    pub by_consensus: f64,
    /// The share of queries with no grades, on which `learn` takes the default model to be right.
    pub assumed: f64,
    /// The share of queries that the gate calls novel.
    pub novel: f64,
    pub novel_by_task: BTreeMap<String, f64>,
}

#[derive(Clone, Serialize)]
pub struct ModeResult {
    pub mode: Mode,
    #[serde(flatten)]
    pub summary: CurveSummary,
    pub points: Vec<AlphaPoint>,
    /// Those for which the log lacks too many outcomes.
    pub alphas_left_out: Vec<Alpha>,
    /// The share of queries on each.
    pub paths: BTreeMap<&'static str, f64>,
    /// The share of all alphas' answers that have a confidence.
    pub with_confidence: f64,
    /// Of those together.
    pub calibration_error: f64,
    /// The same answers in ten bins, from the least confident up.
    pub calibration: Vec<CalibrationBin>,
    /// At the alpha where it is least.
    pub coverage: f64,
    /// Some points rest on explored traffic, weighted by its probabilities.
    pub weighted: bool,
}

/// An empty one is all zeros.
#[derive(Clone, Copy, Default, Serialize)]
pub struct CalibrationBin {
    pub share: f64,
    pub confidence: f64,
    pub accuracy: f64,
}

/// Intervals hold 90% of the resampled logs. An infinite cost, which JSON gives as null, is parity never reached.
#[derive(Clone, Serialize)]
pub struct CurveSummary {
    pub score: f64,
    pub score_interval: [f64; 2],
    pub cost_at_parity: f64,
    pub cost_at_parity_interval: [f64; 2],
}

#[derive(Clone, Serialize)]
pub struct AlphaPoint {
    pub alpha: Alpha,
    #[serde(flatten)]
    pub point: Point,
    /// The mean wait, if the log has latencies.
    pub latency_ms: Option<f64>,
    /// The mean wait if every call took a time of 1.
    pub rounds: f64,
    pub coverage: f64,
    pub calibration_error: f64,
}

#[derive(Serialize)]
pub struct Baselines {
    pub pairs: Vec<PairPoint>,
    pub best_mix: CurveSummary,
    /// Only a log with nearly every outcome has one.
    pub oracle: Option<CurveSummary>,
}

#[derive(Serialize)]
pub struct PairPoint {
    pub name: String,
    #[serde(flatten)]
    pub point: Point,
    pub accuracy_interval: [f64; 2],
    pub latency_ms: Option<f64>,
}

impl CurveSummary {
    /// With no single pair to measure against. JSON gives each number as null.
    pub(super) const UNKNOWN: Self = Self {
        score: f64::NAN,
        score_interval: [f64::NAN; 2],
        cost_at_parity: f64::NAN,
        cost_at_parity_interval: [f64::NAN; 2],
    };
}

impl Baselines {
    /// The most accurate. Of equals, the cheapest.
    pub fn best(&self) -> Option<&PairPoint> {
        let best = Anchors::of(&self.points())?.best;
        self.pairs.iter().find(|pair| pair.point == best)
    }

    pub fn points(&self) -> Vec<Point> {
        self.pairs.iter().map(|pair| pair.point).collect()
    }
}
