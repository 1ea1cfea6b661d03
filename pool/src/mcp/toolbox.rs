//! One or more MCP servers as one tool of the pool.

use super::{catalog::Catalog, program::ProgramSession, servers::Servers, spec::McpSpec, turns::TurnSession};
use crate::{
    resources::Resources,
    tool::{Context, Run, Tool, converse},
};
use atlas_router_core::{Failure, FailureKind, Reply};
use std::sync::Arc;

pub(crate) struct Toolbox(Servers);

impl Toolbox {
    /// No server is started until it is needed.
    pub fn new(spec: McpSpec) -> Self {
        Self(Servers::new(spec))
    }

    pub fn has_settings_of(&self, other: &Self) -> bool {
        self.0.spec == other.0.spec
    }

    /// Waits until every server has started or failed to.
    pub async fn catalog(&self, resources: &Resources) -> Result<Arc<Catalog>, Failure> {
        self.0.whole_catalog(resources).await
    }
}

#[async_trait::async_trait]
impl Tool for Toolbox {
    async fn run(&self, run: Run<'_>) -> Result<Reply, Failure> {
        let context = run.context;
        let mut turns = TurnSession::open(&self.0, &run.prompt.last_user_text(), context).await?;
        if !self.0.spec.programs.contains(&run.model.group.name) {
            return converse(run, &mut turns).await;
        }
        context.sandbox.prepare().await?;
        converse(run, &mut ProgramSession::new(turns, context)).await
    }

    async fn prepare(&self, _context: Context<'_>) -> Result<(), Failure> {
        self.0.start()
    }

    async fn try_out(&self, context: Context<'_>) -> Result<String, Failure> {
        let tools = self.catalog(context.resources).await?.entries.len();
        match self.0.outages().as_slice() {
            [] => Ok(format!("it lists {tools} tools")),
            causes => Err(FailureKind::ToolDown.because(format!("it lists {tools} tools, but {}", causes.join("; ")))),
        }
    }

    fn is_private(&self) -> bool {
        true
    }

    fn may_write(&self) -> bool {
        !self.0.spec.allow.is_empty()
    }
}
