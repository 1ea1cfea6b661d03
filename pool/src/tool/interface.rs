//! What a tool is to the pool.

use crate::{
    Caller, Checker, Meter,
    endpoint::{Group, Slot},
    meter::SideMeters,
    resources::Resources,
    sandbox::Sandbox,
};
use atlas_router_core::{Abilities, Failure, FailureKind, Needs, Prompt, Reply};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;

/// One to call the tool, and one to answer.
const TURNS_WITH_TOOL: u32 = 2;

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

    /// Another model of the pool that it calls.
    fn helper(&self) -> Option<Helper<'_>> {
        None
    }

    /// What a run is likely to take, before any has been measured.
    fn effort(&self, _needs: &Needs) -> Effort {
        Effort { turns: TURNS_WITH_TOOL, uses: 1, helper_calls: 0, helper_reads: 0 }
    }

    /// Which requests a model with these abilities can take when it has this tool.
    fn abilities(&self, model: Abilities) -> Abilities {
        model
    }

    /// Whether it reaches the operator's own documents or systems, which a new tenant must be given by name.
    fn is_private(&self) -> bool {
        false
    }

    /// Whether it may change something, so that a run must not be repeated.
    fn may_write(&self) -> bool {
        false
    }
}

pub(crate) struct Effort {
    /// Calls to the pair's model.
    pub turns: u32,
    /// Of the tool, each at its price.
    pub uses: u32,
    pub helper_calls: u32,
    /// How many replies of the pair's model the helper reads.
    pub helper_reads: u32,
}

pub(crate) struct Helper<'a> {
    pub model: &'a str,
    pub needs_vision: bool,
}

/// One run of a pair.
pub(crate) struct Run<'a> {
    pub model: &'a Slot<'a>,
    pub prompt: &'a Prompt,
    pub meter: &'a mut Meter,
    pub context: Context<'a>,
    pub models: &'a BTreeMap<String, Group>,
    /// `None` unless the pool has replies run on their queries' examples.
    pub checker: Option<&'a Checker>,
}

impl Run<'_> {
    /// One call to another model, at that model's prices. Its failure is the tool's, and not that of the pair's model.
    pub async fn ask_helper(&mut self, model: &str, prompt: &Prompt) -> Result<Reply, Failure> {
        let as_tools = |failure: Failure| match failure.kind {
            FailureKind::OverBudget => failure,
            _ => FailureKind::ToolDown.because(format!("the tool's model {model}: {failure}")),
        };
        let group =
            self.models.get(model).ok_or_else(|| FailureKind::NotReady.because("the pool has no such model"))?;
        let mut side = SideMeters::new(self.meter, 1, Some(model));
        if self.model.group.name == model {
            return self.model.complete(prompt, 0, &mut side.meters[0], None).await.map_err(as_tools);
        }
        let slot = group.reserve(self.model.caller, prompt).map_err(as_tools)?;
        slot.complete(prompt, 0, &mut side.meters[0], None).await.map_err(as_tools)
    }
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
    match settings.keys().next() {
        Some(key) => Err(format!("unknown field `{key}`: this builtin has no settings")),
        None => Ok(()),
    }
}

/// The keys of a built-in tool's table, apart from `builtin`.
pub(crate) fn read_settings<T: DeserializeOwned>(settings: toml::Table) -> Result<T, String> {
    settings.try_into().map_err(|error: toml::de::Error| error.message().into())
}
