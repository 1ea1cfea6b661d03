//! What a pair costs and which requests it can take. Profiles store these types.

use crate::{Needs, Pair, Prices};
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

impl Offer {
    /// A request with tools or a format of its own goes to a model alone, whose reply the caller's code will read.
    pub fn lacks(&self, needs: &Needs) -> Option<Lack> {
        let is_alone = self.pair.tool.is_none();
        if needs.vision && !self.abilities.vision {
            Some(Lack::Vision)
        } else if needs.own_tools && !(is_alone && self.abilities.native_tools) {
            Some(Lack::NativeTools)
        } else if needs.own_format && !(is_alone && self.abilities.structured_output) {
            Some(Lack::StructuredOutput)
        } else {
            None
        }
    }
}

/// An ability that a request needs, in the order in which they are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    Vision,
    NativeTools,
    StructuredOutput,
}

/// Which requests a model can take.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Abilities {
    pub context_window: Option<u64>,
    pub vision: bool,
    pub native_tools: bool,
    pub structured_output: bool,
}
