//! One MCP server as its callers see it: its status, and calls that outlast a lost session.

use super::{
    ToolListing,
    result::read_result,
    supervisor::{Link, State, Status, Supervisor},
    transport::ServerSpec,
};
use crate::tool::Output;
use rmcp::{ServiceError, model::CallToolRequestParams};
use serde_json::{Map, Value};
use std::{collections::BTreeSet, sync::Arc, time::Duration};
use tokio::{sync::watch, task::JoinHandle, time::timeout};

/// How long a call waits for a new session or connection.
const RECONNECT_TIME: Duration = Duration::from_secs(5);
/// A server refuses a lost session at once, so one that takes longer is only busy.
const SESSION_CHECK_TIME: Duration = Duration::from_secs(2);

pub(super) struct Server {
    pub name: String,
    status: watch::Receiver<Status>,
    /// A server whose settings are unusable has none.
    supervisor: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(name: &str, spec: &ServerSpec, allow: &BTreeSet<String>) -> Self {
        let name = name.to_owned();
        let (sender, status) = watch::channel(Status { listing: None, state: State::Starting });
        let transport = match spec.transport.clone() {
            Ok(transport) => transport,
            Err(cause) => {
                tracing::warn!(server = name, "the MCP server cannot be used: {cause}");
                sender.send_modify(|status| status.state = State::Down(cause));
                return Self { name, status, supervisor: None };
            }
        };
        let secrets = spec.secrets.clone();
        let supervisor = Supervisor { name: name.clone(), transport, secrets, allow: allow.clone(), status: sender };
        Self { name, status, supervisor: Some(tokio::spawn(supervisor.run())) }
    }

    pub fn is_usable(&self) -> bool {
        self.supervisor.is_some()
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Why it takes no calls at present, if so.
    pub fn outage(&self) -> Option<String> {
        let name = &self.name;
        match self.status().state {
            State::Up(_) => None,
            State::Renewing(since) if since.elapsed() < RECONNECT_TIME => None,
            State::Starting | State::Renewing(_) => Some(format!("the server {name} has not answered yet")),
            State::Down(cause) if self.is_usable() => Some(format!("the server {name} is down: {cause}")),
            State::Down(cause) => Some(format!("the server {name} cannot be used: {cause}")),
        }
    }

    /// Waits until the first start has succeeded or failed, and tells whether there are tools to call.
    pub async fn started(&self) -> bool {
        self.status.clone().wait_for(|status| !matches!(status.state, State::Starting)).await.ok();
        self.outage().is_none() && self.status().listing.is_some_and(|listing| !listing.tools.is_empty())
    }

    /// Calls a tool; dropping the future cancels it. Only a read-only call is repeated once it has been sent.
    pub async fn call(&self, tool: &ToolListing, arguments: Map<String, Value>) -> Output {
        let request = CallToolRequestParams::new(tool.name.clone()).with_arguments(arguments);
        let down = || format!("the server {} is down", self.name);
        let broke = || format!("the connection to {} broke, and the call may or may not have run", self.name);
        if self.outage().is_some() {
            return Err(down());
        }
        let link = self.working_link().await.ok_or_else(down)?;
        if let Some(output) = call_once(link, request.clone()).await {
            return output;
        }
        // Waited for in any case, so that the model's next call finds the server back.
        let link = self.working_link().await.ok_or_else(broke)?;
        if !tool.read_only {
            return Err(broke());
        }
        call_once(link, request).await.ok_or_else(broke)?
    }

    async fn working_link(&self) -> Option<Arc<Link>> {
        let works = |status: &Status| matches!(&status.state, State::Up(link) if !link.lost.is_cancelled());
        let mut receiver = self.status.clone();
        let status = timeout(RECONNECT_TIME, receiver.wait_for(works)).await.ok()?.ok()?;
        match &status.state {
            State::Up(link) => Some(link.clone()),
            _ => None,
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(supervisor) = &self.supervisor {
            supervisor.abort();
        }
    }
}

/// There is no output if the session is lost or the connection broken. The supervisor is then told.
async fn call_once(link: Arc<Link>, request: CallToolRequestParams) -> Option<Output> {
    match link.peer.call_tool(request).await {
        Ok(result) => return Some(read_result(result)),
        Err(ServiceError::McpError(error)) => {
            if !has_lost_session(&link).await {
                return Some(Err(error.message.into()));
            }
        }
        Err(ServiceError::TransportClosed | ServiceError::TransportSend(_)) => {}
        Err(error) => return Some(Err(error.to_string())),
    }
    link.lost.cancel();
    None
}

/// Servers agree on no code or words for a lost session. But then they also refuse a request that cannot be wrong.
async fn has_lost_session(link: &Link) -> bool {
    matches!(timeout(SESSION_CHECK_TIME, link.peer.list_tools(None)).await, Ok(Err(_)))
}
