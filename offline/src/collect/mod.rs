//! Making an outcome log: every pair on every query, graded.

mod budget;
mod consensus;
mod estimate;
mod grade;
mod journal;
mod judge;
mod options;
mod paid_calls;
mod preflight;
mod query;
mod query_file;
mod regrade;
mod run;
mod settle;
mod structured;
mod suspicion;
mod synthesize;

pub use options::CollectOptions;
pub use regrade::{GradeOptions, Regraded, regrade};
pub use run::{Summary, collect, write_records};
pub use synthesize::synthesize;
