//! The gRPC services. Wire types stop here.

mod admin;
mod auth;
mod compare;
mod episodes;
mod outline;
mod requests;
mod responses;
mod router;
mod spend;
mod status;
mod tools;

pub use admin::settings_from_wire;
pub use requests::{mode_to_wire, pair_from_wire, usage_from_wire};
pub use router::RouterService;

use crate::{control::Control, service::MAX_REQUEST_BYTES, upload};
use atlas_router_profiler::Profile;
use atlas_router_proto::{
    FILE_DESCRIPTOR_SET,
    v1::{
        admin_server::{self, AdminServer},
        episodes_server::EpisodesServer,
        router_server::{self, RouterServer},
    },
};
use auth::AuthLayer;
use axum::{
    extract::Request,
    middleware::{self, Next},
    response::IntoResponse,
};
use std::sync::Arc;
use tonic::{
    Status,
    service::{Routes, interceptor::InterceptedService},
};
use tonic_health::{ServingStatus, server::HealthReporter};

/// Room for a profile and the fields around it.
pub const MAX_ADMIN_BYTES: usize = Profile::MAX_BYTES + 1024;
/// Health and reflection need no key. Their requests hold a name, and no more.
const MAX_KEYLESS_BYTES: usize = 4096;

pub async fn app(control: Arc<Control>) -> anyhow::Result<axum::Router> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let mut ready = control.service.readiness();
    let is_ready = *ready.borrow_and_update();
    report(&reporter, is_ready).await;
    tokio::spawn(async move {
        while ready.changed().await.is_ok() {
            let is_ready = *ready.borrow_and_update();
            report(&reporter, is_ready).await;
        }
    });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let service = control.service.clone();
    let router = RouterServer::new(RouterService::behind_auth(control.clone()));
    let router = AuthLayer { service: service.clone(), inner: router.max_decoding_message_size(MAX_REQUEST_BYTES) };
    // The key is checked before a message, which may be large, is read.
    let admin = AdminServer::new(admin::AdminService(control)).max_decoding_message_size(MAX_ADMIN_BYTES);
    let episodes = EpisodesServer::new(episodes::EpisodesService(service.clone()));
    let check_key = move |request: tonic::Request<()>| {
        service.access.check_admin(request.metadata().as_ref(), &service.tenants.load())?;
        Ok(request)
    };
    let admin = InterceptedService::new(admin, check_key.clone());
    let episodes = InterceptedService::new(episodes.max_decoding_message_size(MAX_REQUEST_BYTES), check_key);
    let keyless = Routes::new(health.max_decoding_message_size(MAX_KEYLESS_BYTES))
        .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_KEYLESS_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_KEYLESS_BYTES));
    let keyless = keyless.into_axum_router().route_layer(middleware::from_fn(without_stalling));
    Ok(Routes::from(keyless).add_service(router).add_service(admin).add_service(episodes).prepare().into_axum_router())
}

/// A keyless call that never sends its message must not stay open.
async fn without_stalling(request: Request, next: Next) -> axum::response::Response {
    let late = |_| Status::deadline_exceeded("the request's body came too slowly").into_http::<axum::body::Body>();
    tokio::time::timeout(upload::PATIENCE, next.run(request)).await.map_err(late).into_response()
}

async fn report(reporter: &HealthReporter, is_ready: bool) {
    let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    reporter.set_service_status("", status).await;
    reporter.set_service_status(router_server::SERVICE_NAME, status).await;
    // A server that waits for its first profile is alive, and must be reachable to be given one.
    reporter.set_service_status(admin_server::SERVICE_NAME, ServingStatus::Serving).await;
}
