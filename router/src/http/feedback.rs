//! A caller's grade of an answer.

use super::{error, request};
use crate::{
    control::{Control, GRADE_NOT_KEPT, Grade},
    refusal::{Cause, Result},
    service::{RequestId, Rpc},
};
use axum::{
    Json,
    body::Body,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Feedback {
    id: String,
    score: f64,
}

pub(super) async fn post(State(control): State<Arc<Control>>, headers: HeaderMap, body: Body) -> Response {
    error::or_refusal(take(&control, &headers, body).await, error::dialect_of(&headers))
}

async fn take(control: &Control, headers: &HeaderMap, body: Body) -> Result<Response> {
    let service = &control.service;
    let (admission, body) = request::admit_and_receive(service, Rpc::Feedback, headers, body).await?;
    let invalid =
        |error| Cause::Invalid.because(format!("give `id`, and `score` as a number from 0 to 1: {error:.200}"));
    let Feedback { id, score } = serde_json::from_slice(&body).map_err(|error| invalid(error.to_string()))?;
    let id = RequestId::parse(&id)?;
    // A trusted caller need not name the tenant, since the id does.
    let tenant = service.tenant(&service.identify(headers)?, id.tenant)?;
    let _admission =
        if tenant.name == admission.tenant.name { admission } else { service.admit(&tenant, Rpc::Feedback)? };
    let kept = control.grade(&tenant, &id, Grade { score, pair: None, usage: None }).await?;
    Ok(Json(json!({"kept": kept, "message": (!kept).then_some(GRADE_NOT_KEPT)})).into_response())
}
