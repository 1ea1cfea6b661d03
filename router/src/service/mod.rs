//! Serving requests, whichever protocol brought them: tenants, limits, live calls and the bill.

mod admission;
mod calls;
mod decide;
mod deployment;
mod kept;
mod ledger;
mod relay;
mod replica;
mod report;
mod request;
mod response;
mod route;
mod verdict;

pub use admission::{Admission, Limits, MAX_REQUEST_BYTES, Memory, Rpc};
pub use deployment::Deployment;
pub use replica::Service;
pub use request::{AUTO, Options, Request};
pub use response::{Decided, Event, RequestId, Routed, Routing, Step};
