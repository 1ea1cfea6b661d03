//! Metrics, and OpenAI's chat completions over the same service as gRPC.

mod request;
mod response;

use crate::{
    metrics,
    refusal::{Cause, Result},
    service::Service,
};
use axum::{
    Json, Router,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::Response,
    routing::{get, post},
};
use request::MODEL;
use serde_json::{Value, json};
use std::sync::Arc;

pub fn app(service: Arc<Service>) -> Router {
    let unknown = async |method: Method, uri: Uri| {
        Cause::NotFound.because(format!("there is no {method} {:.80}: the base URL ends in /v1", uri.path()))
    };
    Router::new()
        .route("/metrics", get(async || metrics::render()))
        .route("/healthz", get(health))
        .route("/v1/models", get(models))
        .route("/v1/models/{model}", get(model))
        .route("/v1/chat/completions", post(complete))
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .with_state(service)
}

async fn health(State(service): State<Arc<Service>>) -> StatusCode {
    if *service.readiness().borrow() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

async fn models(service: State<Arc<Service>>, headers: HeaderMap) -> Result<Json<Value>> {
    let Json(auto) = model(service, Path(MODEL.into()), headers).await?;
    Ok(Json(json!({"object": "list", "data": [auto]})))
}

async fn model(
    State(service): State<Arc<Service>>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Json<Value>> {
    request::tenant(&service, &headers)?;
    request::check_model(&name)?;
    Ok(Json(json!({"id": MODEL, "object": "model", "created": 0, "owned_by": "atlas-router"})))
}

async fn complete(State(service): State<Arc<Service>>, headers: HeaderMap, body: Body) -> Result<Response> {
    let (admission, chat) = request::read(&service, headers, body).await?;
    if chat.stream {
        return response::streamed(service.stream(admission, chat.request), chat.include_usage).await;
    }
    Ok(response::whole(&service.route(admission, chat.request).await?))
}
