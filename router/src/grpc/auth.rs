//! What a call passes before tonic decodes it: the key, the tenant's limits, and the size and shape of its message.

use super::outline::decoded_bytes;
use crate::{
    metrics,
    refusal::{Cause, Refusal, Result},
    service::{Admission, MAX_REQUEST_BYTES, Memory, Rpc, Service},
    tenant::Principal,
    upload::{self, Upload},
};
use atlas_router_proto::v1::router_server::SERVICE_NAME;
use axum::{
    body::Body,
    http::{Request, Response},
};
use futures::future::BoxFuture;
use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};
use tonic::{Status, server::NamedService};

/// A flag for compression, and the message's length.
const FRAME_HEADER_BYTES: usize = 5;

/// Goes with a call to its handler.
pub(super) enum Ticket {
    /// The key is a tenant's.
    Admitted(Admission),
    /// The caller may act as any tenant, and names one in its message.
    Trusted(Memory),
}

#[derive(Clone)]
pub(super) struct AuthLayer<S> {
    pub service: Arc<Service>,
    pub inner: S,
}

impl<S> NamedService for AuthLayer<S> {
    const NAME: &str = SERVICE_NAME;
}

impl<S> tower_service::Service<Request<tonic::body::Body>> for AuthLayer<S>
where
    S: tower_service::Service<Request<Body>, Response = Response<tonic::body::Body>, Error = Infallible>,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, std::result::Result<S::Response, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<std::result::Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<tonic::body::Body>) -> Self::Future {
        let Self { service, mut inner } = self.clone();
        Box::pin(async move {
            match pass(&service, request.map(Body::new)).await {
                Ok(request) => inner.call(request).await,
                Err(refusal) => Ok(Status::from(refusal).into_http()),
            }
        })
    }
}

async fn pass(service: &Service, request: Request<Body>) -> Result<Request<Body>> {
    let rpc = match request.uri().path().rsplit('/').next() {
        Some("Route" | "RouteStream") => Rpc::Route,
        Some("Decide") => Rpc::Decide,
        Some("Think") => Rpc::Think,
        // Both wait for the database, and so they share their limits.
        Some("Feedback" | "Explain") => Rpc::Feedback,
        // tonic turns it down without reading it.
        _ => return Ok(request),
    };
    let (mut parts, body) = request.into_parts();
    let principal = service.identify(&parts.headers)?;
    let admission = match principal {
        Principal::Tenant(_) => Some(service.admit(&service.tenant(&principal, "")?, rpc)?),
        Principal::Trusted => None,
    };
    let tenant = admission.as_ref().map(|admission| admission.tenant.clone());
    let count = |refusal: &Refusal| metrics::refused(tenant.as_ref().map(|tenant| &tenant.name), refusal.cause);
    let (ticket, body) = read(service, rpc, admission, Upload::new(body)).await.inspect_err(count)?;
    parts.extensions.insert(Arc::new(ticket));
    Ok(Request::from_parts(parts, body))
}

async fn read(service: &Service, rpc: Rpc, admission: Option<Admission>, mut upload: Upload) -> Result<(Ticket, Body)> {
    let header = upload.peek::<FRAME_HEADER_BYTES>().await?;
    let [_is_compressed, length @ ..] = header.ok_or_else(|| Cause::Invalid.because("the call has no message"))?;
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_REQUEST_BYTES {
        return Err(upload::too_large());
    }
    let mut ticket = match admission {
        Some(admission) => Ticket::Admitted(admission),
        None => Ticket::Trusted(service.memory_for_unnamed(length)?),
    };
    let (Ticket::Admitted(Admission { memory, .. }) | Ticket::Trusted(memory)) = &mut ticket;
    let framed_length = FRAME_HEADER_BYTES + length;
    let frame = upload.read(framed_length, framed_length, memory).await?;
    memory.hold(decoded_bytes(&frame[FRAME_HEADER_BYTES..], rpc)?)?;
    Ok((ticket, frame.into()))
}
