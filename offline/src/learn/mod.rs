//! From queries without labels to a profile, and whether that is better than what is live.

mod beaten;
mod gather;
mod log;
mod make;
mod permitted;
mod rounds;
mod sample;
mod traffic;

pub use gather::{Requests, TenantRules, gather};
pub use make::{Learned, Live, make};
pub use rounds::Gathered;
pub use traffic::{monthly_requests, requests_in};

use crate::{Terminal, collect::CollectOptions};
use atlas_router_pool::hub;
use atlas_router_profiler::{encoder::EncoderName, fit};

pub struct LearnOptions {
    pub collect: CollectOptions,
    /// The most queries to pay for in one run.
    pub max_queries: usize,
    pub encoder: Option<EncoderName>,
    pub seed: u64,
}

impl LearnOptions {
    /// With all else left to cross-validation.
    fn fit(&self) -> fit::FitOptions<'static> {
        fit::FitOptions {
            encoder: self.encoder.clone(),
            clusters: None,
            nearest: None,
            shrinkage: None,
            false_alarms: fit::FALSE_ALARMS,
            skip_unknown: true,
            examples: None,
            seed: self.seed,
            fetch: hub::fetch,
            progress: &Terminal,
        }
    }
}
