//! What a profile would have done on a log.

mod bootstrap;
mod curve;
mod evaluate;
mod evaluation;
mod replay;
mod tune;
mod weighted;

pub use curve::{Anchors, Curve, Point};
pub use evaluation::{AlphaPoint, Baselines, CurveSummary, Evaluation, ModeResult, PairPoint};
pub use replay::{Constraints, MOST_QUERIES, Replay};
pub use tune::{Target, Tuned};
