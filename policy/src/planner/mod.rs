//! The planner: a language model that splits a query, reads the replies to its parts, and composes the answer.

mod briefing;
mod protocol;
mod reward;
mod strategy;
mod stream;

pub use reward::Reward;
pub use strategy::{PlannerModel, can_plan};
pub use stream::AnswerStream;

pub(crate) use strategy::Planner;
