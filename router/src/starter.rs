//! The demonstration that is served when no files are given. `starter/make.sh` makes it.

use atlas_router_pool::PoolSpec;
use atlas_router_profiler::Profile;
use std::path::Path;

pub const VERSION: &str = "starter";

pub fn profile() -> anyhow::Result<Profile> {
    Ok(Profile::from_bytes(include_bytes!("../starter/starter.profile"))?)
}

pub fn pool() -> anyhow::Result<PoolSpec> {
    Ok(PoolSpec::parse(include_str!("../starter/pool.toml"), Path::new("pool.toml"))?)
}
