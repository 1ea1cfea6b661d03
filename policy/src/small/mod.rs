//! The small policy: two little networks over a model of how answers agree.

pub(crate) mod agreement;
pub(crate) mod candidate;
pub(crate) mod cascade;
pub(crate) mod feature_set;
pub(crate) mod features;
#[cfg(test)]
pub(crate) mod fixtures;
mod foresight;
pub(crate) mod math;
mod moves;
pub(crate) mod network;
mod policy;
pub(crate) mod prior;
mod prose;
pub(crate) mod state;
mod strategy;
pub(crate) mod unfamiliar;

pub(crate) use moves::Move;
pub(crate) use policy::{Policy, Position};
pub(crate) use prior::Prior;
pub(crate) use state::State;
