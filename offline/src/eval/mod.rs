//! What a profile would have done on a log.

mod advice;
mod beside;
mod bootstrap;
mod change;
mod curve;
mod evaluate;
mod evaluation;
mod gain;
pub mod planner;
mod replay;
mod tune;
mod weighted;

pub use advice::{Advice, Incumbent, Setting, Unrouted};
pub use beside::Rival;
pub(crate) use change::REACH;
pub use change::{Change, Interval};
pub use curve::{Anchors, Curve, Point};
pub use evaluation::{AlphaPoint, Baselines, CurveSummary, Evaluation, ModeResult, PairPoint};
pub use gain::{Gain, gain_from_publishing};
pub use replay::{Constraints, MOST_QUERIES, Replay};
pub use tune::{Goal, Tuned};
