//! Serving requests, whichever protocol brought them: tenants, limits, live calls and the bill.

mod admission;
mod calls;
mod decide;
mod deployment;
mod kept;
mod ledger;
mod payer;
mod practice;
mod relay;
mod replica;
mod report;
mod request;
mod response;
mod route;
mod saving;
mod think;
mod thought;
mod trainee;
mod verdict;

pub use admission::{Admission, Limits, MAX_REQUEST_BYTES, Memory, Rpc};
pub use deployment::Deployment;
pub use practice::{Group, MAX_EPISODES, Rewarded};
pub use replica::Service;
pub use request::{AUTO, Options, Request};
pub use response::{Decided, Event, RequestId, Routed, Routing, Step};
pub use think::{Attempt, MAX_ATTEMPTS, NextAction};
pub use trainee::Trainer;
