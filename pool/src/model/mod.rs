//! The back ends that run a model: a server, or this process.

mod call;
mod checkpoint;
mod credentials;
mod download;
mod generate;
mod local;
mod remote;
mod spec;
mod table;
mod upload;

pub(crate) use call::{Call, Chunks, Model, SharedBody};
pub use credentials::ANTHROPIC_VERSION;
pub(crate) use generate::LOCAL_OUTPUT_TOKENS;
pub(crate) use spec::Place;
pub use spec::{Backend, ModelSpec};
pub(crate) use table::ModelTable;

use atlas_router_core::Failure;

pub(crate) async fn load(backend: &Backend) -> Result<Box<dyn Model>, Failure> {
    Ok(match backend {
        Backend::Remote(remote) => Box::new(remote::RemoteModel::new(remote)?),
        Backend::Local(source) => Box::new(local::LocalModel::load(source).await?),
    })
}
