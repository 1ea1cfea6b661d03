//! The report's plots, as SVG.

mod clusters;
mod cost;
mod training;

pub(super) use clusters::cluster_map;
pub(super) use cost::cost_and_accuracy;
pub(super) use training::training;
