//! How a collection is to be run.

use atlas_router_pool::{Caller, SoleCaller};
use atlas_router_profiler::log::Grader;
use std::sync::Arc;

#[derive(Clone)]
pub struct CollectOptions {
    /// Calls at a time.
    pub concurrency: usize,
    /// Dollars.
    pub max_cost: Option<f64>,
    /// Whether to run tools that may write.
    pub allow_writes: bool,
    /// For queries that name none.
    pub grader: Option<Grader>,
    /// The model that grades where a reference cannot.
    pub judge: Option<String>,
    pub max_output_tokens: Option<u32>,
}

/// Whoever runs a command pays for its calls, up to `max_cost` dollars.
pub(crate) fn operator(max_cost: Option<f64>) -> Arc<dyn Caller> {
    Arc::new(SoleCaller::within(max_cost))
}
