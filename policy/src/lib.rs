//! The policy that thinks and routes in turn, and its training.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

mod episode;
mod features;
mod network;
mod outlook;
mod planner;
mod policy;
pub mod train;

pub use episode::{Action, Candidate, Episode, Observation, Strategy, Terms, Thought};
pub use outlook::Outlook;
pub use policy::Policy;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("the policy's network failed: {0}")]
    Network(#[from] candle_core::Error),
}

pub type Result<T> = std::result::Result<T, Error>;
