//! What a tool is to the pool.

use crate::{Caller, Meter, endpoint::Slot, resources::Resources, sandbox::Sandbox};
use atlas_router_core::{Abilities, Failure, Prompt, Reply};

/// Released pools may have these beside `builtin`, where they have no effect.
const IGNORED_SETTINGS: [&str; 5] = ["args", "env", "headers", "api_key_env", "servers"];

#[async_trait::async_trait]
pub(crate) trait Tool: Send + Sync {
    /// Answers a prompt together with a model.
    async fn run(&self, run: Run<'_>) -> Result<Reply, Failure>;

    /// Finds or starts what it needs ahead of the first request. `NotReady` turns it off.
    async fn prepare(&self, _context: Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// Uses it once, with no model and in a way that changes nothing. Says what came of it.
    async fn try_out(&self, context: Context<'_>) -> Result<String, Failure>;

    /// Dollars for each of the meter's `tool_calls`.
    fn call_price(&self) -> f64 {
        0.0
    }

    /// Which requests a model with these abilities can take when it has this tool.
    fn abilities(&self, model: Abilities) -> Abilities {
        model
    }

    /// Whether it may change something, so that a run must not be repeated.
    fn may_write(&self) -> bool {
        false
    }
}

/// One run of a pair.
pub(crate) struct Run<'a> {
    pub model: &'a Slot<'a>,
    pub prompt: &'a Prompt,
    pub meter: &'a mut Meter,
    pub context: Context<'a>,
}

/// What a tool may use, and for whom.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub caller: &'a dyn Caller,
    pub resources: &'a Resources,
    pub sandbox: &'a Sandbox,
}

/// For a built-in tool whose table has nothing but `builtin`.
pub(crate) fn takes_no_settings(settings: &toml::Table) -> Result<(), String> {
    match settings.keys().find(|key| !IGNORED_SETTINGS.contains(&key.as_str())) {
        Some(key) => Err(format!("unknown field `{key}`: this builtin has no settings")),
        None => Ok(()),
    }
}
