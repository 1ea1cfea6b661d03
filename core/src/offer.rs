//! What a pair costs and which requests it can take. Profiles store these types.

use crate::{Pair, Prices};
use serde::{Deserialize, Serialize};

/// A pair, as the pool offers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub pair: Pair,
    pub prices: Prices,
    pub abilities: Abilities,
    pub may_write: bool,
    /// The pool no longer has it.
    pub withdrawn: bool,
}

/// Which requests a model can take.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Abilities {
    pub context_window: Option<u64>,
    pub vision: bool,
    pub native_tools: bool,
    pub structured_output: bool,
}
