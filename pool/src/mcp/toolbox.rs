//! The running servers behind one tool of the pool.

use super::{Catalog, Embedder, Entry, McpSpec, ServerListing, server::Server};
use crate::{Meter, tool::Output};
use atlas_router_core::{Failure, FailureKind};
use serde_json::Value;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub struct Toolbox {
    pub(crate) spec: McpSpec,
    embedder: Option<Arc<dyn Embedder>>,
    servers: OnceLock<Vec<Server>>,
    catalog: Mutex<Option<(Sources, Arc<Catalog>)>>,
}

/// The listings that a catalog was built from.
type Sources = Vec<Arc<ServerListing>>;

impl Toolbox {
    pub(crate) fn new(spec: &McpSpec, embedder: Option<Arc<dyn Embedder>>) -> Self {
        Self { spec: spec.clone(), embedder, servers: OnceLock::new(), catalog: Mutex::default() }
    }

    fn servers(&self) -> &[Server] {
        self.servers
            .get_or_init(|| self.spec.servers.iter().map(|(name, transport)| Server::start(name, transport)).collect())
    }

    /// The tools on offer: those marked read-only, and those allowed by name.
    pub async fn catalog(&self) -> Result<Arc<Catalog>, Failure> {
        let (mut listings, mut causes) = (Vec::new(), Vec::new());
        for server in self.servers() {
            let status = server.status().await;
            listings.extend(status.listing);
            causes.extend(
                status.link.and_then(Result::err).map(|cause| format!("the server {} is down: {cause}", server.name)),
            );
        }
        if causes.len() == self.servers().len() {
            return Err(FailureKind::ToolDown.because(causes.join("; ")));
        }
        let mut cached = self.catalog.lock().unwrap_or_else(PoisonError::into_inner);
        cached.take_if(|(sources, _)| !sources.iter().map(Arc::as_ptr).eq(listings.iter().map(Arc::as_ptr)));
        let (_, catalog) = cached.get_or_insert_with(|| {
            let offered = listings.iter().map(|listing| self.offered(listing)).collect();
            (listings, Arc::new(Catalog::new(offered, self.embedder.clone())))
        });
        if catalog.entries.is_empty() {
            return Err(FailureKind::ToolDown.because("no tool is marked read-only: name those to offer in `allow`"));
        }
        Ok(catalog.clone())
    }

    fn offered(&self, listing: &ServerListing) -> ServerListing {
        let allowed = |tool: &str| {
            self.spec.allow.contains(tool) || self.spec.allow.contains(&format!("{}/{tool}", listing.name))
        };
        let mut offered = listing.clone();
        offered.tools.retain(|tool| tool.read_only || allowed(&tool.name));
        offered
    }

    pub(super) async fn call(&self, entry: &Entry, arguments: Value, meter: &mut Meter) -> Output {
        entry.check(&arguments)?;
        let Value::Object(arguments) = arguments else { return Err("the arguments must be a JSON object".into()) };
        let server = self.servers().iter().find(|server| server.name == entry.server).ok_or("the server is gone")?;
        meter.wrote |= !entry.tool.read_only;
        let late = |_| format!("the call was cancelled after {:?} without a result", self.spec.timeout);
        tokio::time::timeout(self.spec.timeout, server.call(&entry.tool, arguments)).await.map_err(late)?
    }
}
