//! The decision core: the fast path, the episode, its strategies, and training.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

mod confidence;
mod decision;
mod eligibility;
mod engine;
pub mod episode;
mod logged;
pub mod named;
pub mod planner;
mod ranking;
mod reported;
mod shortlist;
mod small;
pub mod tasks;
mod terms;
pub mod train;

pub use atlas_router_core::Mode;
pub use decision::{Decision, Path, Query, Seen};
pub use engine::{Engine, can_vote};
pub use logged::LoggedCalls;
pub use reported::ReportedCalls;
pub use shortlist::{Exclusion, Shortlist};
pub use terms::{Estimate, Terms};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("the tenant may use none of the profile's pairs")]
    NoPairAllowed,
    /// No pair can take the request.
    #[error("{0}")]
    Unfit(String),
    /// No pair's window can hold it.
    #[error("{0}")]
    TooLong(String),
    #[error(transparent)]
    Profile(#[from] atlas_router_profiler::Error),
    #[error("the policy's network failed: {0}")]
    Network(#[from] candle_core::Error),
}

pub type Result<T> = std::result::Result<T, Error>;
