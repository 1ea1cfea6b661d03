//! One request from its first call to its answer, on any path. Serving, `eval` and training all drive this.

mod driver;
mod failover;
mod machine;
mod transcript;

pub use driver::{Environment, Strategy, run};
pub use machine::{Chosen, Episode, NextStep};
pub use transcript::{Action, Call, CallResult, Exchange, Input, Route, Thought, Transcript};
