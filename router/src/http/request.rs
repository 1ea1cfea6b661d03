//! From an OpenAI client's request to ours.

use super::MODEL;
use crate::{
    refusal::{Cause, Result, require},
    service::{MAX_REQUEST_BYTES, Request, Service},
    tenant::Tenant,
};
use atlas_router_core::{Message, Parameters, Prompt};
use atlas_router_policy::Mode;
use axum::{
    body::{Body, HttpBody},
    http::HeaderMap,
};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::sync::Arc;

pub(super) struct Chat {
    pub request: Request,
    pub stream: bool,
    pub include_usage: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Wire {
    model: String,
    messages: Vec<Message>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
    temperature: Option<f64>,
    stop: Option<Stop>,
    stream: Option<bool>,
    #[serde(default)]
    stream_options: Value,
    n: Option<u32>,
    #[serde(flatten)]
    extra: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`stop` must be a string or a list of strings")]
enum Stop {
    One(String),
    Several(Vec<String>),
}

pub(super) fn tenant(service: &Service, headers: &HeaderMap) -> Result<Arc<Tenant>> {
    service.tenant(text(headers, "authorization")?, text(headers, "x-atlas-tenant")?.unwrap_or_default())
}

pub(super) fn check_model(name: &str) -> Result<()> {
    let unknown =
        || Cause::NotFound.because(format!("the router chooses the model: ask for `{MODEL}`, not `{name:.80}`"));
    (name == MODEL).then_some(()).ok_or_else(unknown)
}

pub(super) async fn read(headers: &HeaderMap, body: Body) -> Result<Chat> {
    // A web page may post other types to a loopback address without asking.
    let is_json =
        text(headers, "content-type")?.is_some_and(|kind| kind.to_lowercase().starts_with("application/json"));
    require(is_json, "`content-type` must be application/json")?;
    let too_large = "the request is over the limit of 32 MiB";
    require(body.size_hint().lower() <= MAX_REQUEST_BYTES as u64, too_large)?;
    let bytes = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await;
    let bytes = bytes.map_err(|_| Cause::Invalid.because(format!("{too_large}, or broke off")))?;
    let wire = axum::Json::<Wire>::from_bytes(&bytes).map_err(|error| Cause::Invalid.because(error.body_text()))?.0;
    check_model(&wire.model)?;
    require(wire.n.unwrap_or(1) == 1, "`n` must be 1")?;
    // Their results would be lost on the way back.
    for name in ["logprobs", "functions", "audio"] {
        let is_set = wire.extra.get(name).is_some_and(|value| !matches!(value, Value::Null | Value::Bool(false)));
        require(!is_set, &format!("`{name}` is not supported"))?;
    }
    let parameters = Parameters {
        max_output_tokens: wire.max_completion_tokens.or(wire.max_tokens),
        temperature: wire.temperature,
        stop: match wire.stop {
            Some(Stop::One(stop)) => vec![stop],
            Some(Stop::Several(stops)) => stops,
            None => Vec::new(),
        },
        extra: wire.extra,
        traceparent: text(headers, "traceparent")?.map(str::to_owned),
    };
    let number = |text: &str| text.parse().ok();
    let mode = parsed(headers, "x-atlas-mode", "auto, fast or policy", Mode::named)?;
    let alpha = parsed(headers, "x-atlas-alpha", "a number", number)?;
    let max_cost_usd = parsed(headers, "x-atlas-max-cost-usd", "a number", number)?;
    Ok(Chat {
        request: Request { max_cost_usd, ..Request::new(Prompt { messages: wire.messages, parameters }, alpha, mode)? },
        stream: wire.stream.unwrap_or(false),
        include_usage: wire.stream_options["include_usage"] == true,
    })
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    let text = headers.get(name).map(|value| value.to_str()).transpose();
    text.map_err(|_| Cause::Invalid.because(format!("`{name}` must be ASCII")))
}

fn parsed<T>(headers: &HeaderMap, name: &str, kind: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let wrong = || Cause::Invalid.because(format!("`{name}` must be {kind}"));
    text(headers, name)?.map(|text| parse(text).ok_or_else(wrong)).transpose()
}
