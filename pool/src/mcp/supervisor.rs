//! The task that keeps one server connected and its list of tools fresh, and restarts it with back-off.

use super::{
    ServerListing, ToolListing,
    connect::{BoxError, connect},
    transport::{ServerSpec, Transport, lacking},
};
use atlas_router_core::with_causes;
use rmcp::{Peer, RoleClient, service::ClientCacheConfig};
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

/// A server that `npx` or `uvx` starts may have to be downloaded first.
const START_TIME: Duration = Duration::from_secs(60);
/// Not every server gives notice when its tools change.
const RELIST_EVERY: Duration = Duration::from_secs(60);
/// Doubles with each start that fails.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// The doubling ends here. A server that has stayed up for this long starts again from the first.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// Ends a list whose cursor goes round in a circle.
const MAX_PAGES: usize = 200;

#[derive(Clone, Default)]
pub(super) struct Status {
    /// Kept while the server is down, so that its tools keep their names.
    pub listing: Option<Arc<ServerListing>>,
    /// `None` until the first start has succeeded or failed.
    pub link: Option<Result<Arc<Link>, String>>,
}

pub(super) struct Link {
    pub peer: Peer<RoleClient>,
    /// Tells the supervisor that a call found the connection broken.
    pub broken: Notify,
}

pub(super) async fn supervise(name: String, spec: ServerSpec, status: watch::Sender<Status>) {
    let transport = match spec.transport {
        Ok(transport) => transport,
        Err(cause) => {
            tracing::warn!(server = name, "the MCP server cannot be used: {cause}");
            status.send_modify(|status| status.link = Some(Err(cause)));
            return;
        }
    };
    let mut backoff = FIRST_BACKOFF;
    loop {
        let started = Instant::now();
        let Err(error) = keep_connected(&name, &transport, &status).await;
        if started.elapsed() > LONGEST_BACKOFF {
            backoff = FIRST_BACKOFF;
        }
        let mut cause = spec.secrets.hide_in(with_causes(error.as_ref()));
        if transport.seems_to_be_sse() {
            cause = format!("{cause}; its url ends in /sse, and {}", lacking("sse"));
        }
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
