//! What a user may fix about how a profile is made.

use crate::{
    encoder::{EncoderName, Fetch},
    log::ExampleRunner,
};
use atlas_router_core::progress::Progress;

/// Unless a user chooses, the gate sends one familiar query in twenty the slower way, to catch most unfamiliar ones.
pub const FALSE_ALARMS: f64 = 0.05;

/// What is left as `None` is chosen by cross-validation.
#[derive(Clone)]
pub struct FitOptions<'a> {
    pub encoder: Option<EncoderName>,
    pub clusters: Option<usize>,
    pub nearest: Option<usize>,
    pub shrinkage: Option<f64>,
    pub false_alarms: f64,
    pub skip_unknown: bool,
    /// `None` unless the pool asks for replies to be run on their queries' examples.
    pub examples: Option<&'a dyn ExampleRunner>,
    pub seed: u64,
    pub fetch: Fetch,
    pub progress: &'a dyn Progress,
}
