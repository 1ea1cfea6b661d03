//! The running servers behind one tool of the pool.

use super::{Catalog, Entry, ServerListing, server::Server, spec::McpSpec, supervisor::NOTHING_OFFERED};
use crate::{Meter, resources::Resources, tool::Output};
use atlas_router_core::{Failure, FailureKind};
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde_json::Value;
use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};
use tokio::time::{Instant, timeout_at};

/// Until this long after the start, a request waits for every server. Most are up by then.
const WAIT_FOR_ALL: Duration = Duration::from_secs(5);
/// Until this long after the start, it waits for the first one. A server that hangs on the probe loses 10 s.
const WAIT_FOR_ANY: Duration = Duration::from_secs(20);

pub(super) struct Servers {
    pub spec: McpSpec,
    running: OnceLock<Running>,
    cached: Mutex<Option<CachedCatalog>>,
}

struct Running {
    servers: Vec<Server>,
    since: Instant,
}

struct CachedCatalog {
    /// What it was built from.
    listings: Vec<Arc<ServerListing>>,
    catalog: Arc<Catalog>,
}

impl Servers {
    pub fn new(spec: McpSpec) -> Self {
        Self { spec, running: OnceLock::new(), cached: Mutex::default() }
    }

    fn running(&self) -> &Running {
        self.running.get_or_init(|| {
            let servers = self.spec.servers.iter().map(|(name, spec)| Server::start(name, spec, &self.spec.allow));
            Running { servers: servers.collect(), since: Instant::now() }
        })
    }

    /// Starts the servers and does not wait for them. Fails only if none can ever be used.
    pub fn start(&self) -> Result<(), Failure> {
        let servers = &self.running().servers;
        if servers.iter().any(Server::is_usable) {
            return Ok(());
        }
        Err(FailureKind::NotReady.because(self.outages().join("; ")))
    }

    /// For each server that is off or down, why.
    pub fn outages(&self) -> Vec<String> {
        self.running().servers.iter().filter_map(Server::outage).collect()
    }

    /// The tools on offer, once every server has started or failed to.
    pub async fn whole_catalog(&self, resources: &Resources) -> Result<Arc<Catalog>, Failure> {
        join_all(self.running().servers.iter().map(Server::started)).await;
        self.present_catalog(resources)
    }

    /// The tools on offer, without those of a server that is slow to start.
    pub async fn catalog_for_request(&self, resources: &Resources) -> Result<Arc<Catalog>, Failure> {
        let Running { servers, since } = self.running();
        let mut starts: FuturesUnordered<_> = servers.iter().map(Server::started).collect();
        let mut deadline = *since + WAIT_FOR_ANY;
        while let Ok(Some(has_tools)) = timeout_at(deadline, starts.next()).await {
            if has_tools {
                deadline = *since + WAIT_FOR_ALL;
            }
        }
        self.present_catalog(resources)
    }

    fn present_catalog(&self, resources: &Resources) -> Result<Arc<Catalog>, Failure> {
        let servers = &self.running().servers;
        let mut causes = self.outages();
        if causes.len() == servers.len() {
            return Err(FailureKind::ToolDown.because(causes.join("; ")));
        }
        let listings = servers.iter().filter_map(|server| server.status().listing).collect();
        let catalog = self.catalog_of(listings, resources);
        if catalog.entries.is_empty() {
            causes.push(NOTHING_OFFERED.into());
            return Err(FailureKind::ToolDown.because(causes.join("; ")));
        }
        Ok(catalog)
    }

    fn catalog_of(&self, listings: Vec<Arc<ServerListing>>, resources: &Resources) -> Arc<Catalog> {
        let mut cached = self.cached.lock();
        if let Some(cached) = cached.as_ref()
            && cached.listings.iter().map(Arc::as_ptr).eq(listings.iter().map(Arc::as_ptr))
        {
            return cached.catalog.clone();
        }
        let offered = listings.iter().map(|listing| ServerListing::clone(listing)).collect();
        let catalog = Arc::new(Catalog::new(offered, resources.embedder.clone()));
        *cached = Some(CachedCatalog { listings, catalog: catalog.clone() });
        catalog
    }

    pub async fn call(&self, entry: &Entry, arguments: Value, meter: &mut Meter) -> Output {
        entry.check(&arguments)?;
        let Value::Object(arguments) = arguments else { return Err("the arguments must be a JSON object".into()) };
        let server =
            self.running().servers.iter().find(|server| server.name == entry.server).ok_or("the server is gone")?;
        meter.wrote |= !entry.tool.read_only;
        let late = |_| format!("the call was cancelled after {:?} without a result", self.spec.timeout);
        tokio::time::timeout(self.spec.timeout, server.call(&entry.tool, arguments)).await.map_err(late)?
    }
}
