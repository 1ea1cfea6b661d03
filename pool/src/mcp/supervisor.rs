//! The task that keeps one server connected and its list of tools fresh, and restarts it with back-off.

use super::{
    ServerListing, ToolListing,
    connect::{CLOSED, Handshake, Outage, START_TIME, connect, no_reply},
    transport::{Transport, lacking},
};
use crate::variables::Secrets;
use atlas_router_core::with_causes;
use rmcp::{Peer, RoleClient, ServiceError, service::ClientCacheConfig};
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc, time::Duration};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// Not every server gives notice when its tools change.
const RELIST_EVERY: Duration = Duration::from_secs(60);
/// Doubles with each start that fails.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// The doubling ends here. A server that has stayed up for this long starts again from the first.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// Ends a list whose cursor goes round in a circle.
const MAX_PAGES: usize = 200;

pub(super) const NOTHING_OFFERED: &str = "no tool is marked read-only: name those to offer in `allow`";

#[derive(Clone)]
pub(super) struct Status {
    /// The tools on offer. Kept while the server is down, so that they keep their names.
    pub listing: Option<Arc<ServerListing>>,
    pub state: State,
}

#[derive(Clone)]
pub(super) enum State {
    /// The first start has neither succeeded nor failed.
    Starting,
    Up(Arc<Link>),
    /// Its session was lost at this time, and a new one is being opened.
    Renewing(Instant),
    Down(String),
}

pub(super) struct Link {
    pub peer: Peer<RoleClient>,
    /// Cancelled by a call that finds the session lost or the connection broken.
    pub lost: CancellationToken,
    _in_use: oneshot::Sender<()>,
}

pub(super) struct Supervisor {
    pub name: String,
    pub transport: Transport,
    pub secrets: Secrets,
    /// As in `McpSpec`.
    pub allow: BTreeSet<String>,
    pub status: watch::Sender<Status>,
}

impl Supervisor {
    pub async fn run(self) {
        let mut handshake = Handshake::Probe;
        let mut backoff = FIRST_BACKOFF;
        loop {
            let started = Instant::now();
            let ended = self.keep_session(&mut handshake).await;
            if started.elapsed() > LONGEST_BACKOFF {
                backoff = FIRST_BACKOFF;
            }
            // Losing a session is no sign that a server is unwell, so the next one is opened at once.
            let Err(Outage { cause, quoted }) = ended else {
                tracing::info!(server = self.name, "the MCP session is lost, and is renewed");
                backoff = FIRST_BACKOFF;
                self.status.send_modify(|status| status.state = State::Renewing(Instant::now()));
                continue;
            };
            let cause = self.explain(cause);
            tracing::warn!(server = self.name, "the MCP server is down, and is tried again in {backoff:?}: {cause}");
            let said = quoted.map(|said| format!(": {}", self.secrets.hide_in(said))).unwrap_or_default();
            self.status.send_modify(|status| status.state = State::Down(cause + &said));
            sleep(backoff).await;
            backoff = (backoff * 2).min(LONGEST_BACKOFF);
        }
    }

    /// The cause of an outage as it may be shown.
    fn explain(&self, cause: String) -> String {
        let cause = self.secrets.hide_in(cause);
        if self.transport.seems_to_be_sse() {
            return format!("{cause}; its url ends in /sse, and {}", lacking("sse"));
        }
        cause
    }

    /// Ends well when a session that has worked is lost, and with the cause when the server is down.
    async fn keep_session(&self, handshake: &mut Handshake) -> Result<(), Outage> {
        let service = connect(&self.name, &self.transport, handshake).await?;
        // The cache would pass off an old list as new when a refresh fails.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let (in_use, unused) = oneshot::channel();
        let link = Arc::new(Link { peer: service.peer().clone(), lost: CancellationToken::new(), _in_use: in_use });
        let mut closed = Box::pin(service.waiting());
        let listed = timeout(START_TIME, self.list(&link)).await.map_err(|_| no_reply())?;
        listed.map_err(|error| Outage::quoting("it did not list its tools", with_causes(&error)))?;
        tokio::select! {
            biased;
            _ = &mut closed => return Err(CLOSED.into()),
            () = link.lost.cancelled() => {}
            ended = self.keep_listing(&link) => ended?,
        }
        // A process is not started afresh on every call that breaks it.
        if matches!(self.transport, Transport::Stdio(_)) {
            return Err("the connection broke".into());
        }
        // The other calls on the old session may yet be answered.
        tokio::spawn(futures::future::select(closed, unused));
        Ok(())
    }

    /// Ends well when the server refuses, as it does once it has forgotten the session.
    async fn keep_listing(&self, link: &Arc<Link>) -> Result<(), Outage> {
        loop {
            sleep(RELIST_EVERY).await;
            let listed = timeout(START_TIME, self.list(link)).await.map_err(|_| no_reply())?;
            if listed.is_err() {
                return Ok(());
            }
        }
    }

    /// Publishes the link with the tools on offer: those marked read-only, and those allowed by name.
    async fn list(&self, link: &Arc<Link>) -> Result<(), ServiceError> {
        let mut tools = Vec::new();
        for tool in link.peer.list_all_tools_with_max_pages(MAX_PAGES).await?.items {
            tools.push(ToolListing {
                name: tool.name.into(),
                description: tool.description.map(Into::into),
                input_schema: Value::Object(tool.input_schema.as_ref().clone()),
                read_only: tool.annotations.and_then(|hints| hints.read_only_hint).unwrap_or(false),
            });
        }
        tools.retain(|tool| tool.read_only || self.allows(&tool.name));
        let listing = ServerListing { name: self.name.clone(), description: description(&link.peer), tools };
        let is_new = self.status.borrow().listing.as_deref() != Some(&listing);
        if is_new && listing.tools.is_empty() {
            tracing::warn!(server = self.name, "{NOTHING_OFFERED}");
        }
        self.status.send_modify(|status| {
            status.state = State::Up(link.clone());
            if is_new {
                status.listing = Some(Arc::new(listing));
            }
        });
        Ok(())
    }

    fn allows(&self, tool: &str) -> bool {
        self.allow.contains(tool) || self.allow.contains(&format!("{}/{tool}", self.name))
    }
}

/// What the server says of itself, or else its instructions.
fn description(peer: &Peer<RoleClient>) -> Option<String> {
    let info = peer.peer_info()?;
    let server = info.server_info.as_ref()?;
    server.description.clone().or_else(|| info.instructions.clone())
}
