//! Tenants: who they are, what they may do, and what they have used.

mod access;
mod account;
mod daily;
mod pacing;
mod rate;
mod sessions;
mod settings;
mod snapshot;
mod tasks;
mod unsent;

pub use access::{Access, Principal, hash_key};
pub use account::{Month, Peers, Spend, Unstored};
pub use daily::{Day, Totals};
pub use sessions::Prefixes;
pub use settings::{TenantSettings, check_name};
pub use snapshot::{DEFAULT, Key, Tenant, Tenants};
pub use tasks::{Task, TaskChoice};
pub use unsent::Unsent;
