//! What is done with logs, away from live traffic: collecting, grading, evaluating, tuning and reporting.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

pub mod chances;
pub mod collect;
pub mod compare;
mod embedder;
pub mod eval;
mod examples;
pub mod figures;
pub mod init;
pub mod learn;
pub mod logs;
pub mod overview;
pub mod profile;
mod progress;
pub mod report;
mod seal;

pub use embedder::ToolEmbedder;
pub use examples::SandboxedExamples;
pub use progress::Terminal;
use progress::progress_bar;
