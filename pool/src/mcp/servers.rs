//! The running servers behind one tool of the pool.

use super::{Catalog, Entry, ServerListing, server::Server, spec::McpSpec};
use crate::{Meter, resources::Resources, tool::Output};
use atlas_router_core::{Failure, FailureKind};
use parking_lot::Mutex;
use serde_json::Value;
use std::sync::{Arc, OnceLock};

pub(super) struct Servers {
    pub spec: McpSpec,
    running: OnceLock<Vec<Server>>,
    cached: Mutex<Option<CachedCatalog>>,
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

    fn running(&self) -> &[Server] {
        let start_all = || self.spec.servers.iter().map(|(name, spec)| Server::start(name, spec)).collect();
        self.running.get_or_init(start_all)
    }

    /// The tools on offer: those marked read-only, and those allowed by name.
    pub async fn catalog(&self, resources: &Resources) -> Result<Arc<Catalog>, Failure> {
        let mut listings = Vec::new();
        let mut outages = Vec::new();
        for server in self.running() {
            let status = server.status().await;
            listings.extend(status.listing);
            if let Some(Err(cause)) = status.link {
                outages.push(format!("the server {} is down: {cause}", server.name));
            }
        }
        if outages.len() == self.running().len() {
            return Err(FailureKind::ToolDown.because(outages.join("; ")));
        }
        let catalog = self.catalog_of(listings, resources);
        if catalog.entries.is_empty() {
            return Err(FailureKind::ToolDown.because("no tool is marked read-only: name those to offer in `allow`"));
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
        let offered = listings.iter().map(|listing| self.offered(listing)).collect();
        let catalog = Arc::new(Catalog::new(offered, resources.embedder.clone()));
        *cached = Some(CachedCatalog { listings, catalog: catalog.clone() });
        catalog
    }

    fn offered(&self, listing: &ServerListing) -> ServerListing {
        let allowed = |tool: &str| {
            self.spec.allow.contains(tool) || self.spec.allow.contains(&format!("{}/{tool}", listing.name))
        };
        let mut offered = listing.clone();
        offered.tools.retain(|tool| tool.read_only || allowed(&tool.name));
        offered
    }

    pub async fn call(&self, entry: &Entry, arguments: Value, meter: &mut Meter) -> Output {
        entry.check(&arguments)?;
        let Value::Object(arguments) = arguments else { return Err("the arguments must be a JSON object".into()) };
        let server = self.running().iter().find(|server| server.name == entry.server).ok_or("the server is gone")?;
        meter.wrote |= !entry.tool.read_only;
        let late = |_| format!("the call was cancelled after {:?} without a result", self.spec.timeout);
        tokio::time::timeout(self.spec.timeout, server.call(&entry.tool, arguments)).await.map_err(late)?
    }
}
