//! A caller's grade of a task or a session.

use super::{error, request};
use crate::{
    control::{Control, GRADE_NOT_KEPT, Grade, Graded},
    refusal::{Cause, Result},
    service::Rpc,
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
    #[serde(default)]
    id: String,
    #[serde(default)]
    session: String,
    #[serde(default)]
    only_ungraded: bool,
    score: f64,
}

pub(super) async fn post(State(control): State<Arc<Control>>, headers: HeaderMap, body: Body) -> Response {
    error::or_refusal(take(&control, &headers, body).await, error::dialect_of(&headers))
}

async fn take(control: &Control, headers: &HeaderMap, body: Body) -> Result<Response> {
    let service = &control.service;
    let (admission, body) = request::admit_and_receive(service, Rpc::Feedback, headers, body).await?;
    let invalid = |error| {
        Cause::Invalid.because(format!("give `id` or `session`, and `score` as a number from 0 to 1: {error:.200}"))
    };
    let Feedback { id, session, only_ungraded, score } =
        serde_json::from_slice(&body).map_err(|error| invalid(error.to_string()))?;
    let graded = Graded::of(&id, &session, only_ungraded)?;
    let tenant = match &graded {
        Graded::Answer(id) => service.tenant(&service.identify(headers)?, id.tenant)?,
        Graded::Session { .. } => admission.tenant.clone(),
    };
    let _admission =
        if tenant.name == admission.tenant.name { admission } else { service.admit(&tenant, Rpc::Feedback)? };
    let kept = control.grade(&tenant, graded, Grade { score, pair: None, usage: None }).await?;
    Ok(Json(json!({"kept": kept, "message": (!kept).then_some(GRADE_NOT_KEPT)})).into_response())
}
