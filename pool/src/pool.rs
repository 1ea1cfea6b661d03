//! A pool that is ready to run pairs.

use crate::{
    Caller, Checker, Embedder, Finding, Meter, PoolSpec, SoleCaller, diagnosis,
    endpoint::{Group, Sink, Slot, StandIn},
    mcp::Catalog,
    meter::ToolPrice,
    resources::Resources,
    sandbox::Sandbox,
    spec::{Kind, ToolSpec},
    tool::{Context, Run, Tool},
};
use atlas_router_core::{Failure, FailureKind, Pair, Prompt, Reply};
use futures::future::join_all;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// Nothing is loaded, started or asked for a key until it is first needed.
pub struct Pool {
    spec: PoolSpec,
    models: BTreeMap<String, Group>,
    resources: Arc<Resources>,
    sandbox: Sandbox,
    checker: Checker,
}

impl Pool {
    /// Without an `embedder`, MCP tools are searched by their words alone.
    pub fn new(spec: PoolSpec, embedder: Option<Arc<dyn Embedder>>) -> Self {
        Self::build(spec, Arc::new(Resources::new(embedder)), &BTreeMap::new())
    }

    /// A pool for `spec` that shares every limit with this one, and what has not changed: models, their health, servers.
    pub fn reloaded(&self, mut spec: PoolSpec) -> Self {
        for (name, tool) in &mut spec.tools {
            if let Kind::Mcp(new) = &mut tool.kind
                && let Some(ToolSpec { kind: Kind::Mcp(running), .. }) = self.spec.tools.get(name)
                && new.has_settings_of(running)
            {
                *new = running.clone();
            }
        }
        Self::build(spec, self.resources.clone(), &self.models)
    }

    fn build(spec: PoolSpec, resources: Arc<Resources>, previous: &BTreeMap<String, Group>) -> Self {
        let mut models = BTreeMap::new();
        for (name, model) in &spec.models {
            models.insert(name.clone(), Group::new(name, model, &resources, previous.get(name)));
        }
        Self {
            spec,
            models,
            sandbox: Sandbox::new(resources.clone()),
            checker: Checker::new(resources.clone()),
            resources,
        }
    }

    pub fn spec(&self) -> &PoolSpec {
        &self.spec
    }

    /// `None` unless the pool file asks for replies to be run on their queries' examples.
    pub fn example_checker(&self) -> Option<&Checker> {
        self.spec.checks.examples.then_some(&self.checker)
    }

    /// How long until a model takes calls again, if it is ejected or rate limited.
    pub fn cooling(&self, model: &str) -> Option<Duration> {
        self.models.get(model)?.cooling()
    }

    /// Whether a model has failed at each of its endpoints, and gets no calls for now.
    pub fn is_ejected(&self, model: &str) -> bool {
        self.models.get(model).is_some_and(Group::is_ejected)
    }

    /// The tools that an MCP tool offers. Other tools have no catalog.
    pub async fn catalog(&self, tool: &str) -> Option<Result<Arc<Catalog>, Failure>> {
        let Kind::Mcp(toolbox) = &self.spec.tools.get(tool)?.kind else { return None };
        Some(toolbox.catalog(&self.resources).await)
    }

    /// Loads a local model, or reads a remote one's key.
    pub async fn prepare_model(&self, model: &str) -> Result<(), Failure> {
        self.model(model)?.load().await
    }

    /// Finds or starts what a tool needs, such as the sandbox, its servers or its index.
    pub async fn prepare_tool(&self, tool: &str) -> Result<(), Failure> {
        let tool = self.tool(tool)?;
        if let Some(helper) = tool.helper() {
            self.prepare_model(helper.model).await?;
        }
        tool.prepare(self.context(&SoleCaller::default())).await
    }

    /// Runs one pair. Dropping the future cancels whatever is under way, and leaves its usage in `meter`.
    pub async fn run(
        &self,
        pair: &Pair,
        prompt: &Prompt,
        caller: &Arc<dyn Caller>,
        meter: &mut Meter,
        sink: Option<&dyn Sink>,
    ) -> Result<Reply, Failure> {
        let model = self.model(&pair.model)?.reserve(caller, prompt)?;
        let Some(tool) = &pair.tool else { return model.complete(prompt, 0, meter, sink).await };
        let reply = self.run_tool(tool, &model, prompt, meter).await?;
        // Only at its end is a turn known to be the answer, so text with a tool is sent whole.
        if let Some(sink) = sink {
            meter.streamed = true;
            for delta in reply.deltas() {
                sink.send(delta).await;
            }
        }
        Ok(reply)
    }

    /// As `run`, with `stand_in` in the place of the pair's model.
    pub async fn run_with(
        &self,
        stand_in: &dyn StandIn,
        pair: &Pair,
        prompt: &Prompt,
        caller: &Arc<dyn Caller>,
        meter: &mut Meter,
    ) -> Result<Reply, Failure> {
        let Some(tool) = &pair.tool else { return stand_in.reply(prompt).await };
        self.run_tool(tool, &Slot::standing_in(self.model(&pair.model)?, caller, stand_in), prompt, meter).await
    }

    async fn run_tool(
        &self,
        tool: &str,
        model: &Slot<'_>,
        prompt: &Prompt,
        meter: &mut Meter,
    ) -> Result<Reply, Failure> {
        let usd = self.spec.tools.get(tool).map_or(0.0, ToolSpec::call_price);
        let price = || ToolPrice { usd, model: model.group.name.clone(), caller: model.caller.clone() };
        meter.tool_price = (usd > 0.0).then(|| Arc::new(price()));
        let context = self.context(model.caller.as_ref());
        let run = Run { model, prompt, meter, context, models: &self.models, checker: self.example_checker() };
        self.tool(tool)?.run(run).await
    }

    /// Makes a few tiny calls to each endpoint and each tool, which `caller` pays for.
    pub async fn diagnose(&self, caller: &Arc<dyn Caller>) -> Vec<Finding> {
        let models = join_all(self.models.values().map(|group| diagnosis::of_model(group, caller)));
        let context = self.context(caller.as_ref());
        let tools = self.spec.tools.keys().map(|name| diagnosis::of_tool(name, self.tool(name), context));
        let (models, tools) = tokio::join!(models, join_all(tools));
        let mut findings: Vec<Finding> = models.into_iter().flatten().chain(tools).collect();
        if let Some(checker) = self.example_checker() {
            findings.push(Finding::new("checks", "examples", checker.prepare().await.map(|()| String::new())));
        }
        findings
    }

    /// Whether some call that its run has abandoned is still being read for its bill.
    pub fn has_abandoned_calls(&self) -> bool {
        !self.resources.abandoned.is_idle()
    }

    /// Ends the test calls and the abandoned ones, so that a process has its whole bill before it ends.
    pub async fn cancel_background_calls(&self) {
        self.resources.tests.cancel().await;
        self.resources.abandoned.cancel().await;
    }

    /// Dollars for what a run of `pair` has used.
    pub fn cost(&self, pair: &Pair, meter: &Meter) -> f64 {
        meter.tokens_usd + meter.helper_usd() + self.spec.call_price(pair) * f64::from(meter.tool_uses)
    }

    fn model(&self, model: &str) -> Result<&Group, Failure> {
        self.models.get(model).ok_or_else(|| FailureKind::NotReady.because("the pool has no such model"))
    }

    fn tool(&self, name: &str) -> Result<&dyn Tool, Failure> {
        let unbacked =
            || FailureKind::NotReady.because(format!("the pool gives the tool {name} no builtin, command or url"));
        self.spec.tools.get(name).and_then(ToolSpec::implementation).ok_or_else(unbacked)
    }

    fn context<'a>(&'a self, caller: &'a dyn Caller) -> Context<'a> {
        Context { caller, resources: &self.resources, sandbox: &self.sandbox }
    }
}
