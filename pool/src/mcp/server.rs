//! One MCP server as its callers see it: its status, and calls that outlast a lost session.

use super::{
    ToolListing,
    result::read_result,
    supervisor::{Link, Status, supervise},
    transport::ServerSpec,
};
use crate::tool::Output;
use rmcp::{ServiceError, model::CallToolRequestParams};
use serde_json::{Map, Value};
use std::{sync::Arc, time::Duration};
use tokio::{sync::watch, task::JoinHandle, time::timeout};

/// How long a call whose connection broke waits for a new one.
const RECONNECT_TIME: Duration = Duration::from_secs(5);

pub(super) struct Server {
    pub name: String,
    status: watch::Receiver<Status>,
    supervisor: JoinHandle<()>,
}

impl Server {
    pub fn start(name: &str, spec: &ServerSpec) -> Self {
        let (sender, status) = watch::channel(Status::default());
        let supervisor = tokio::spawn(supervise(name.to_owned(), spec.clone(), sender));
        Self { name: name.to_owned(), status, supervisor }
    }

    /// Waits until the first start has succeeded or failed.
    pub async fn status(&self) -> Status {
        let mut receiver = self.status.clone();
        match receiver.wait_for(|status| status.link.is_some()).await {
            Ok(status) => status.clone(),
            Err(_) => Status::default(),
        }
    }

    /// Calls a tool; dropping the future cancels it. Only a read-only call is repeated when the connection breaks.
    pub async fn call(&self, tool: &ToolListing, arguments: Map<String, Value>) -> Output {
        let request = CallToolRequestParams::new(tool.name.clone()).with_arguments(arguments);
        let mut may_repeat = tool.read_only;
        loop {
            let Some(Ok(link)) = self.status().await.link else {
                return Err(format!("the server {} is down", self.name));
            };
            match link.peer.call_tool(request.clone()).await {
                Ok(result) => return read_result(result),
                Err(ServiceError::McpError(error)) => return Err(error.message.into()),
                Err(ServiceError::TransportClosed | ServiceError::TransportSend(_)) => link.broken.notify_one(),
                Err(error) => return Err(error.to_string()),
            }
            let is_reconnected = self.wait_for_new_link(&link).await;
            if !is_reconnected || !may_repeat {
                return Err(format!("the connection to {} broke, and the call may or may not have run", self.name));
            }
            may_repeat = false;
        }
    }

    /// Whether the wait ended within `RECONNECT_TIME`.
    async fn wait_for_new_link(&self, broken: &Arc<Link>) -> bool {
        let has_new_link = |status: &Status| match &status.link {
            Some(Ok(link)) => !Arc::ptr_eq(link, broken),
            _ => false,
        };
        let mut receiver = self.status.clone();
        timeout(RECONNECT_TIME, receiver.wait_for(has_new_link)).await.is_ok()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.supervisor.abort();
    }
}
