//! Metrics, and the three dialects, over the same service as gRPC.

mod cors;
mod encoding;
mod error;
mod feedback;
mod models;
mod pages;
mod request;
mod response;
mod stream;

pub use cors::Origin;
pub use pages::{Keyless, without_pages};

use crate::{
    control::Control,
    metrics,
    refusal::{Cause, Result},
    service::{Rpc, Service},
};
use atlas_router_core::{Dialect, PromptSize};
use atlas_router_dialect::codec;
use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header::UPGRADE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::json;
use std::sync::Arc;

const SUPPORTED_ROUTES: &str = "POST /v1/chat/completions, POST /v1/responses, POST /v1/messages, \
    POST /v1/messages/count_tokens, POST /v1/feedback, GET /v1/models, GET /v1/models/MODEL, GET /healthz and GET /metrics";

pub fn app(control: Arc<Control>, origins: &[Origin]) -> Router {
    let service = control.service.clone();
    let mut app = Router::new()
        .route("/metrics", get(metrics_for_admin))
        .route("/healthz", get(health))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*model}", get(models::get))
        .route("/v1/feedback", post(feedback::post).with_state(control))
        .route("/v1/messages/count_tokens", post(count_tokens));
    for dialect in Dialect::ALL {
        let handler = async move |State(service), headers, body| {
            error::or_refusal(answer(service, dialect, headers, body).await, dialect)
        };
        app = app.route(&format!("/v1/{}", codec(dialect).path()), post(handler));
    }
    let app = app.route("/v1/responses", get(no_websocket));
    let app = app.fallback(unsupported).method_not_allowed_fallback(unsupported).with_state(service.clone());
    let app = without_pages(app, service, Keyless::IfOpen, origins);
    if origins.is_empty() { app } else { app.layer(cors::layer(origins)) }
}

/// For a port that only a scraper can reach.
pub fn metrics_app(service: Arc<Service>, is_on_loopback: bool) -> Router {
    let app = Router::new().route("/metrics", get(async || metrics::render())).route("/healthz", get(health));
    without_pages(app.with_state(service.clone()), service, Keyless::All { is_on_loopback }, &[])
}

/// Metrics show every tenant's name and spend.
async fn metrics_for_admin(State(service): State<Arc<Service>>, headers: HeaderMap) -> Response {
    let allowed = service.access.check_admin(&headers, &service.tenants.load()).map_err(|refusal| {
        refusal.cause.because(format!("{refusal}. `serve --metrics ADDR` serves /metrics with no key"))
    });
    error::or_refusal(allowed.map(|()| metrics::render().into_response()), Dialect::Chat)
}

async fn health(State(service): State<Arc<Service>>) -> StatusCode {
    if *service.readiness().borrow() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

async fn unsupported(method: Method, uri: Uri, headers: HeaderMap) -> Response {
    let message = format!(
        "{method} {:.80} is not supported. The routes are {SUPPORTED_ROUTES}. \
         The base URL ends in /v1 for OpenAI's clients, and not for Anthropic's",
        uri.path()
    );
    error::or_refusal(Err(Cause::NotFound.because(message)), error::dialect_of(&headers))
}

/// Codex first asks for a WebSocket. It turns to POST at once on this status, and retries after any other.
async fn no_websocket(method: Method, uri: Uri, headers: HeaderMap) -> Response {
    let wants_upgrade = headers.contains_key(UPGRADE);
    let mut response = unsupported(method, uri, headers).await;
    if wants_upgrade {
        *response.status_mut() = StatusCode::UPGRADE_REQUIRED;
    }
    response
}

async fn answer(service: Arc<Service>, dialect: Dialect, headers: HeaderMap, body: Body) -> Result<Response> {
    let (admission, asked) = request::read(&service, Rpc::Route, dialect, headers, body).await?;
    if asked.stream {
        let id = asked.request.step_id(&admission.tenant);
        return stream::streamed(service.stream(admission, asked.request), id, dialect, asked.include_usage).await;
    }
    Ok(response::whole(&service.route(admission, asked.request).await?, dialect))
}

/// The router's own careful count, since it may not yet know which model will read the prompt.
async fn count_tokens(State(service): State<Arc<Service>>, headers: HeaderMap, body: Body) -> Response {
    let counted = async {
        let (admission, asked) = request::read(&service, Rpc::Decide, Dialect::Anthropic, headers, body).await?;
        if let Some(model) = asked.request.named_model() {
            service.current()?.find_named(model, &admission.tenant)?;
        }
        let count = move || Ok(PromptSize::of(&asked.request.prompt).tokens_for(u64::MAX));
        Ok(Json(json!({"input_tokens": service.in_proportion(&admission, count).await?})).into_response())
    };
    error::or_refusal(counted.await, Dialect::Anthropic)
}
