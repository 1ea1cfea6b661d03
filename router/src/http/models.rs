//! The models that a tenant may ask for. Each entry has the fields that OpenAI's clients read, and Anthropic's.

use super::{error, request};
use crate::{refusal::Result, service::Service};
use atlas_router_pool::AUTO;
use axum::{
    Json,
    extract::{Path, State},
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use std::sync::Arc;

pub(super) async fn list(State(service): State<Arc<Service>>, headers: HeaderMap) -> Response {
    let listed = names(&service, &headers).map(|names| {
        let data: Vec<_> = names.iter().map(|name| entry(name)).collect();
        json!({"object": "list", "data": data, "has_more": false, "first_id": names.first(), "last_id": names.last()})
    });
    respond(listed, &headers)
}

pub(super) async fn get(State(service): State<Arc<Service>>, Path(name): Path<String>, headers: HeaderMap) -> Response {
    let found = request::tenant(&service, &headers).and_then(|tenant| {
        let deployment = service.current()?;
        let meaning = deployment.meaning_of(&name, &tenant);
        if meaning.is_fixed {
            deployment.find_named(&meaning.model, &tenant)?;
        }
        Ok(entry(&name))
    });
    respond(found, &headers)
}

fn names(service: &Service, headers: &HeaderMap) -> Result<Vec<String>> {
    let tenant = request::tenant(service, headers)?;
    let deployment = service.current()?;
    let named = deployment.models_for(&tenant).map(|offer| offer.pair.model.clone()).filter(|name| name != AUTO);
    Ok([AUTO.into()].into_iter().chain(named).collect())
}

fn entry(name: &str) -> Value {
    json!({
        "id": name,
        "object": "model",
        "created": 0,
        "owned_by": "atlas-router",
        "type": "model",
        "display_name": name,
        "created_at": "1970-01-01T00:00:00Z",
    })
}

fn respond(result: Result<Value>, headers: &HeaderMap) -> Response {
    error::or_refusal(result.map(|value| Json(value).into_response()), error::dialect_of(headers))
}
