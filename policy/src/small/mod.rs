//! The small policy: two little networks over a model of how answers agree.

pub(crate) mod agreement;
pub(crate) mod features;
pub(crate) mod network;
mod policy;
mod prior;
pub(crate) mod state;

pub(crate) use policy::{Policy, Position, evidence, highest};
pub(crate) use prior::Prior;
pub(crate) use state::{State, Terms};
