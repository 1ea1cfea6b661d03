//! The gRPC services. Wire types stop here.

mod admin;
mod requests;
mod responses;
mod router;

pub use admin::settings_from_wire;
pub use requests::{mode_to_wire, pair_from_wire, usage_from_wire};
pub use router::RouterService;

use crate::{
    control::Control,
    refusal::{Cause, Refusal},
    service::MAX_REQUEST_BYTES,
};
use atlas_router_profiler::Profile;
use atlas_router_proto::{
    FILE_DESCRIPTOR_SET,
    v1::{
        admin_server::{self, AdminServer},
        router_server::{self, RouterServer},
    },
};
use std::sync::Arc;
use tonic::{
    Code, Status,
    metadata::MetadataMap,
    service::{Routes, interceptor::InterceptedService},
};
use tonic_health::{ServingStatus, server::HealthReporter};
use tonic_types::{ErrorDetails, StatusExt};

/// Room for a profile and the fields around it.
pub const MAX_ADMIN_BYTES: usize = Profile::MAX_BYTES + 1024;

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
    let router = RouterService { service: service.clone(), control: Some(control.clone()) };
    // The key is checked before a message, which may be large, is read.
    let admin = AdminServer::new(admin::AdminService(control)).max_decoding_message_size(MAX_ADMIN_BYTES);
    let admin = InterceptedService::new(admin, move |request: tonic::Request<()>| {
        service.access.check_admin(header(request.metadata(), "authorization"), &service.tenants.load())?;
        Ok(request)
    });
    let routes = Routes::new(RouterServer::new(router).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(admin)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok(routes.prepare().into_axum_router())
}

async fn report(reporter: &HealthReporter, is_ready: bool) {
    let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    reporter.set_service_status("", status).await;
    reporter.set_service_status(router_server::SERVICE_NAME, status).await;
    // A server that waits for its first profile is alive, and must be reachable to be given one.
    reporter.set_service_status(admin_server::SERVICE_NAME, ServingStatus::Serving).await;
}

fn header<'a>(metadata: &'a MetadataMap, name: &str) -> Option<&'a str> {
    metadata.get(name)?.to_str().ok()
}

impl From<Refusal> for Status {
    fn from(Refusal { cause, message, retry_after, cost_usd }: Refusal) -> Self {
        let code = match cause {
            Cause::Invalid => Code::InvalidArgument,
            Cause::NotFound => Code::NotFound,
            Cause::Unauthenticated => Code::Unauthenticated,
            Cause::Forbidden => Code::PermissionDenied,
            Cause::NotReady => Code::FailedPrecondition,
            Cause::Overloaded | Cause::BudgetSpent => Code::ResourceExhausted,
            Cause::Unavailable => Code::Unavailable,
            Cause::Aborted => Code::Aborted,
            Cause::Expired => Code::DeadlineExceeded,
            Cause::Cancelled => Code::Cancelled,
            Cause::Internal => Code::Internal,
        };
        // Clients drop trailers past 8 KiB, and the message is in them twice, once percent-encoded.
        let message = &message[..message.floor_char_boundary(1500)];
        let mut status = match retry_after {
            Some(wait) => Self::with_error_details(code, message, ErrorDetails::with_retry_info(Some(wait))),
            None => Self::new(code, message),
        };
        if let Ok(cost) = cost_usd.to_string().parse() {
            status.metadata_mut().insert("atlas-cost-usd", cost);
        }
        status
    }
}
