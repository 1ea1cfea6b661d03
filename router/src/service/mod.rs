//! Serving requests, whichever protocol brought them: tenants, limits, live calls and the bill.

mod admission;
mod calls;
mod choice;
mod deadline;
mod decide;
mod deployment;
mod episodes;
mod kept;
mod ledger;
mod payer;
mod planner;
mod relay;
mod replica;
mod report;
mod request;
mod response;
mod route;
mod saving;
mod task;
mod think;
mod thought;
mod verdict;
mod whole_task;

pub use admission::{Admission, Limits, MAX_REQUEST_BYTES, Memory, Rpc};
pub use deployment::Deployment;
pub use episodes::{EpisodeGroup, MAX_EPISODES, Rewarded, Trainer};
pub use replica::Service;
pub use request::{Request, RequestOptions};
pub use response::{Decided, Event, RequestId, Routed, Routing, Step};
pub use task::session_key;
pub use think::{Attempt, MAX_ATTEMPTS, NextAction};
