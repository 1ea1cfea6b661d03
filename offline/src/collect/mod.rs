//! Making an outcome log: every pair on every query, graded.

mod consensus;
mod earlier;
pub(crate) mod estimate;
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
mod spending;
mod structured;
mod suspicion;
mod synthesize;
mod task;

pub use journal::OpenRun;
pub use options::CollectOptions;
pub use regrade::{GradeOptions, Regraded, regrade};
pub use run::{Summary, collect};
pub use synthesize::synthesize;
pub use task::{Task, TaskAttempt};

pub(crate) use consensus::weight;
pub(crate) use earlier::write_lines;
pub(crate) use estimate::Work;
pub(crate) use journal::{Journal, open_locked, recover_lines};
pub(crate) use judge::{Judge, transcript};
pub(crate) use options::operator;
pub(crate) use paid_calls::PaidCalls;
pub(crate) use preflight::prepare;
pub(crate) use query::{Graders, PendingQuery};
pub(crate) use query_file::{ACTS_AGAIN, QueryFile, pending_query};
pub(crate) use run::{complete_all, why_missing};
pub(crate) use settle::calibrate_unanimous;
pub(crate) use suspicion::warn_if_nearly_all_wrong;
