//! Outcome logs, encoders, clusters, the gate and the profile file.
//!
//! This crate is a part of the `atlas-router` binary, with no API of its own to depend on.
#![doc(hidden)]

mod classify;
mod clusters;
mod coarse;
pub mod encoder;
mod error;
mod file;
pub mod fit;
mod gate;
mod kinds;
pub mod log;
mod profile;
mod profile_file;
mod recommended;
mod scale;
pub mod statistics;
pub mod tasks;
pub mod vector;
mod view;

pub use classify::Classification;
pub use clusters::{Clusters, Placement};
pub use error::{Error, Result};
pub use file::{OWNER_ONLY, make_private, write_atomically, write_privately};
pub use gate::Novelty;
pub use profile::{AlphaBand, FeatureSet, Profile, StoredCascade, StoredPolicy, StoredUnfamiliar, TrainingPoint};
pub use profile_file::ProfileFile;
pub use recommended::{Recommended, Wishes};
pub use scale::CostScale;
pub use view::View;
