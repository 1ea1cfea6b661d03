//! One model behind its limits: its endpoints, their health, timeouts and metering, the same for every back end.

mod affinity;
mod bill;
mod ceiling;
mod clock;
mod counts;
mod group;
mod health;
mod place;
mod read;
mod slot;

pub use clock::LONGEST_STREAM;
pub(crate) use group::Group;
pub(crate) use place::Endpoint;
pub use read::Sink;
pub use slot::StandIn;
pub(crate) use slot::{Fitted, Slot};
