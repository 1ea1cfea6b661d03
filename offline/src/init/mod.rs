//! Writing a first pool from what a team already has. No price is invented, and no secret is copied.

mod deployment;
mod draft;
mod facts;
mod listing;
mod litellm;
mod prices;
mod provider;
mod quirks;
mod variables;

pub use draft::Draft;
pub use facts::PriceMap;
pub use listing::from_server;
pub use litellm::from_litellm;
