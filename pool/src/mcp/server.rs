//! One MCP server, kept running: started, watched, and restarted with back-off.

use super::{
    ServerListing, ToolListing,
    http::HttpClient,
    spec::{Secrets, Transport},
    stdio,
};
use crate::tool::Output;
use atlas_router_core::with_causes;
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, Peer, RoleClient, ServiceError,
    model::{CallToolRequestParams, CallToolResult, ProtocolVersion},
    service::{ClientCacheConfig, RunningService},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use serde::Serialize;
use serde_json::{Map, Value};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A server that `npx` or `uvx` starts may have to be downloaded first.
const START_TIME: Duration = Duration::from_secs(60);
/// Not every server gives notice when its tools change.
const RELIST_EVERY: Duration = Duration::from_secs(60);
/// Doubles with each start that fails.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// The doubling ends here. A server that has stayed up for this long starts again from the first.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// How long a call whose connection broke waits for a new one.
const RECONNECT_TIME: Duration = Duration::from_secs(5);
/// Ends a list whose cursor goes round in a circle.
const MAX_PAGES: usize = 200;

pub(super) struct Server {
    pub name: String,
    status: watch::Receiver<Status>,
    supervisor: JoinHandle<()>,
}

#[derive(Clone, Default)]
pub(super) struct Status {
    /// Kept while the server is down, so that its tools keep their names.
    pub listing: Option<Arc<ServerListing>>,
    /// `None` until the first start has succeeded or failed.
    pub link: Option<Result<Arc<Link>, String>>,
}

pub(super) struct Link {
    peer: Peer<RoleClient>,
    /// Tells the supervisor that a call found the connection broken.
    broken: Notify,
}

impl Server {
    pub fn start(name: &str, transport: &Transport) -> Self {
        let (sender, status) = watch::channel(Status::default());
        let supervisor = tokio::spawn(supervise(name.to_owned(), transport.clone(), sender));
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

fn read_result(result: CallToolResult) -> Output {
    let text = match result.structured_content {
        Some(structured) if result.content.is_empty() => structured.to_string(),
        _ => {
            let parts: Vec<String> = result.content.iter().map(part_as_text).collect();
            parts.join("\n")
        }
    };
    if result.is_error == Some(true) { Err(text) } else { Ok(text) }
}

/// A part's own text, its embedded resource's, or its link.
fn part_as_text(part: &impl Serialize) -> String {
    let part = serde_json::to_value(part).unwrap_or_default();
    for field in [&part["text"], &part["resource"]["text"], &part["uri"]] {
        if let Some(text) = field.as_str() {
            return text.to_owned();
        }
    }
    let kind = part["type"].as_str().unwrap_or("other");
    format!("[{kind} content, which cannot be shown]")
}

async fn supervise(name: String, transport: Transport, status: watch::Sender<Status>) {
    let mut backoff = FIRST_BACKOFF;
    loop {
        let started = Instant::now();
        let Err(error) = keep_connected(&name, &transport, &status).await;
        if started.elapsed() > LONGEST_BACKOFF {
            backoff = FIRST_BACKOFF;
        }
        let cause = with_causes(error.as_ref());
        tracing::warn!(server = name, "the MCP server is down, and is tried again in {backoff:?}: {cause}");
        status.send_modify(|status| status.link = Some(Err(cause)));
        sleep(backoff).await;
        backoff = (backoff * 2).min(LONGEST_BACKOFF);
    }
}

/// Connects, and keeps the list of tools fresh until something fails.
async fn keep_connected(
    name: &str,
    transport: &Transport,
    status: &watch::Sender<Status>,
) -> Result<std::convert::Infallible, BoxError> {
    let late = |_| format!("no reply within {START_TIME:?}");
    let service = timeout(START_TIME, connect(name, transport)).await.map_err(late)??;
    // The cache would pass off an old list as new when a refresh fails.
    service.set_response_cache_config(ClientCacheConfig::disabled()).await;
    let link = Arc::new(Link { peer: service.peer().clone(), broken: Notify::new() });
    let mut closed = std::pin::pin!(service.waiting());
    loop {
        let listing = timeout(START_TIME, list(name, &link.peer)).await.map_err(late)??;
        status.send_modify(|status| {
            status.link = Some(Ok(link.clone()));
            if status.listing.as_deref() != Some(&listing) {
                status.listing = Some(Arc::new(listing));
            }
        });
        tokio::select! {
            () = sleep(RELIST_EVERY) => {}
            () = link.broken.notified() => return Err("the connection broke".into()),
            _ = &mut closed => return Err("it closed the connection".into()),
        }
    }
}

async fn connect(name: &str, transport: &Transport) -> Result<RunningService<RoleClient, ()>, BoxError> {
    let lifecycle =
        ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::V_2026_07_28], legacy_version: None };
    match transport {
        Transport::Stdio { command, args, env: Secrets(env) } => {
            let transport = stdio::start(name, command, args, env)?;
            Ok(().serve_with_lifecycle(transport, lifecycle).await?)
        }
        Transport::Http { url, api_key_env, headers: Secrets(headers) } => {
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            // Whether a call may be repeated is decided in `Server::call`.
            config.reinit_on_expired_session = false;
            for (name, value) in headers {
                config.custom_headers.insert(name.parse()?, value.parse()?);
            }
            if let Some(variable) = api_key_env {
                let key = std::env::var(variable).map_err(|_| format!("the API key is missing: set {variable}"))?;
                config.auth_header = Some(key);
            }
            let transport = StreamableHttpClientTransport::with_client(HttpClient::new()?, config);
            let service = ().serve_with_lifecycle(transport, lifecycle).await;
            // Some servers take their key in the address.
            Ok(service.map_err(|error| error.to_string().replace(url, "[url]"))?)
        }
    }
}

async fn list(name: &str, peer: &Peer<RoleClient>) -> Result<ServerListing, BoxError> {
    let listed = peer.list_all_tools_with_max_pages(MAX_PAGES).await?;
    let mut tools = Vec::new();
    for tool in listed.items {
        tools.push(ToolListing {
            name: tool.name.into(),
            description: tool.description.map(Into::into),
            input_schema: Value::Object(tool.input_schema.as_ref().clone()),
            read_only: tool.annotations.and_then(|hints| hints.read_only_hint).unwrap_or(false),
        });
    }
    Ok(ServerListing { name: name.to_owned(), description: description(peer), tools })
}

/// What the server says of itself, or else its instructions.
fn description(peer: &Peer<RoleClient>) -> Option<String> {
    let info = peer.peer_info()?;
    let server = info.server_info.as_ref()?;
    server.description.clone().or_else(|| info.instructions.clone())
}
