//! A pool that is ready to run pairs.

mod converse;
mod taught;

use crate::{
    Endpoint, Meter, PoolSpec, Reply, TextSink, ToolSpec,
    mcp::{Embedder, ProgramSession, Toolbox, TurnSession},
    tool::{Calculator, Evaluator, Python},
};
use atlas_router_core::{Failure, FailureKind, Pair, Prompt};
use converse::converse;
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::OnceCell;

/// Nothing is loaded, started or asked for a key until it is first needed.
pub struct Pool {
    spec: PoolSpec,
    endpoints: BTreeMap<String, Arc<Endpoint>>,
    toolboxes: BTreeMap<String, Arc<Toolbox>>,
    python: OnceCell<Result<Python, Failure>>,
    embedder: Option<Arc<dyn Embedder>>,
}

impl Pool {
    /// Without an `embedder`, MCP tools are searched by their words alone.
    pub fn new(spec: PoolSpec, embedder: Option<Arc<dyn Embedder>>) -> Self {
        let (endpoints, toolboxes) = Default::default();
        Self { spec: PoolSpec::default(), endpoints, toolboxes, python: OnceCell::new(), embedder }.reloaded(spec)
    }

    /// A pool for `spec` that shares what has not changed with this one: loaded models, their health, and servers.
    pub fn reloaded(&self, spec: PoolSpec) -> Self {
        let endpoints = spec.models.iter().map(|(name, model)| {
            let kept = self.endpoints.get(name).filter(|endpoint| endpoint.spec == *model).cloned();
            (name.clone(), kept.unwrap_or_else(|| Arc::new(Endpoint::new(name, model))))
        });
        let toolboxes = spec.tools.iter().filter_map(|(name, tool)| {
            let ToolSpec::Mcp(mcp) = tool else { return None };
            let kept = self.toolboxes.get(name).filter(|toolbox| toolbox.spec == *mcp).cloned();
            Some((name.clone(), kept.unwrap_or_else(|| Arc::new(Toolbox::new(mcp, self.embedder.clone())))))
        });
        let (endpoints, toolboxes) = (endpoints.collect(), toolboxes.collect());
        Self { spec, endpoints, toolboxes, python: OnceCell::new(), embedder: self.embedder.clone() }
    }

    pub fn spec(&self) -> &PoolSpec {
        &self.spec
    }

    pub fn endpoint(&self, model: &str) -> Result<&Arc<Endpoint>, Failure> {
        self.endpoints.get(model).ok_or_else(|| FailureKind::NotReady.because("the pool has no such model"))
    }

    pub fn toolbox(&self, tool: &str) -> Option<&Toolbox> {
        self.toolboxes.get(tool).map(Arc::as_ref)
    }

    /// Loads a local model, or reads a remote one's key.
    pub async fn prepare_model(&self, model: &str) -> Result<(), Failure> {
        self.endpoint(model)?.load().await.map(drop)
    }

    /// Finds the sandbox, or starts the servers.
    pub async fn prepare_tool(&self, tool: &str) -> Result<(), Failure> {
        match self.toolbox(tool) {
            Some(toolbox) => toolbox.catalog().await.map(drop),
            None => self.evaluator(tool).await.map(drop),
        }
    }

    /// Runs one pair. Dropping the future cancels whatever is under way.
    pub async fn run(
        &self,
        pair: &Pair,
        prompt: &Prompt,
        meter: &mut Meter,
        sink: Option<&dyn TextSink>,
    ) -> Result<Reply, Failure> {
        let slot = self.endpoint(&pair.model)?.reserve()?;
        let Some(tool) = &pair.tool else { return slot.complete(prompt, 0, meter, sink).await };
        // Boxed, so that a model alone does not pay to move the tools' state around.
        let reply = Box::pin(async {
            let Some(toolbox) = self.toolbox(tool) else {
                let mut evaluator = self.evaluator(tool).await?;
                return match slot.endpoint.spec.abilities.native_tools {
                    true => converse(&slot, &mut evaluator, prompt, meter).await,
                    false => taught::run(&slot, evaluator, prompt, meter).await,
                };
            };
            let mut turns = TurnSession::open(toolbox, &prompt.last_user_text()).await?;
            match toolbox.spec.programs.contains(&pair.model) {
                true => converse(&slot, &mut ProgramSession::new(turns, self.python().await?), prompt, meter).await,
                false => converse(&slot, &mut turns, prompt, meter).await,
            }
        });
        let reply = reply.await?;
        // Only at its end is a turn known to be the answer, so text with a tool is sent whole.
        if let Some(sink) = sink {
            meter.streamed = true;
            sink.text(&reply.text).await;
        }
        Ok(reply)
    }

    async fn evaluator(&self, tool: &str) -> Result<&dyn Evaluator, Failure> {
        match self.spec.tools.get(tool) {
            Some(ToolSpec::Calculator) => Ok(&Calculator),
            Some(ToolSpec::Python) => Ok(self.python().await?),
            _ => {
                Err(FailureKind::NotReady.because(format!("the pool gives the tool {tool} no builtin, command or url")))
            }
        }
    }

    async fn python(&self) -> Result<&Python, Failure> {
        self.python.get_or_init(Python::find).await.as_ref().map_err(Clone::clone)
    }
}

/// The caller's conversation with `instructions` joined to its system message, since many models take only one.
fn instructed(prompt: &Prompt, instructions: &str) -> Prompt {
    let mut prompt = prompt.clone();
    let own = prompt.messages.iter().take_while(|message| message.is_instruction()).count();
    let mut texts: Vec<_> = prompt.messages.drain(..own).map(|message| message.text().into_owned()).collect();
    texts.push(instructions.to_owned());
    prompt.messages.insert(0, atlas_router_core::Message::new("system", texts.join("\n\n")));
    prompt
}

fn record(meter: &mut Meter, call: &str, output: &crate::tool::Output) {
    let (verb, text) = output.as_ref().map_or_else(|error| ("failed with", error), |text| ("gave", text));
    meter.trace.push(format!(
        "{} {verb} {}",
        atlas_router_core::text::shorten(call, 1000),
        atlas_router_core::text::shorten(text, 2000)
    ));
}
