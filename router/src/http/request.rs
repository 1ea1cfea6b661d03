//! From a request in any dialect to ours.

use super::encoding::decompressed;
use crate::{
    refusal::{Cause, Result, require},
    service::{Admission, Deployment, MAX_REQUEST_BYTES, Request, RequestOptions, Rpc, Service},
    tenant::Tenant,
    upload::Upload,
};
use atlas_router_core::{Dialect, Prompt};
use atlas_router_dialect::{CallerRequest, codec};
use atlas_router_policy::Mode;
use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, header::EXPECT},
};
use bytes::Bytes;
use std::sync::Arc;

/// Ours, and then those that other clients send by themselves.
const SESSION_HEADERS: [&str; 3] = ["x-atlas-session", "x-session-id", "x-claude-code-session-id"];
/// A message counts as this much more than its bytes, for what it takes in memory.
const MESSAGE_OVERHEAD_BYTES: usize = 32;

pub(super) struct Asked {
    pub request: Request,
    pub stream: bool,
    pub include_usage: bool,
}

pub(super) fn tenant(service: &Service, headers: &HeaderMap) -> Result<Arc<Tenant>> {
    let principal = service.identify(headers)?;
    service.tenant(&principal, text(headers, "x-atlas-tenant")?.unwrap_or_default())
}

pub(super) async fn read(
    service: &Service,
    rpc: Rpc,
    dialect: Dialect,
    headers: HeaderMap,
    body: Body,
) -> Result<(Admission, Asked)> {
    let (mut admission, body) = admit_and_receive(service, rpc, &headers, body).await?;
    let tenant = admission.tenant.clone();
    let deployment = service.current().map_err(|refusal| admission.counted(refusal))?;
    let parsed = service.in_proportion(&admission, move || parse(dialect, &headers, body, &tenant, &deployment)).await;
    let asked = parsed.map_err(|refusal| admission.counted(refusal))?;
    let bytes = admission.memory.bytes() + MESSAGE_OVERHEAD_BYTES * asked.request.prompt.messages.len();
    admission.memory.hold(bytes).map_err(|refusal| admission.counted(refusal))?;
    Ok((admission, asked))
}

pub(super) async fn admit_and_receive(
    service: &Service,
    rpc: Rpc,
    headers: &HeaderMap,
    body: Body,
) -> Result<(Admission, Bytes)> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut upload = Upload::new(body);
    let received = receive(service, rpc, headers, &mut upload, declared).await;
    // A client that has asked first has sent nothing yet.
    if received.is_err() && !headers.contains_key(EXPECT) {
        upload.discard();
    }
    received
}

async fn receive(
    service: &Service,
    rpc: Rpc,
    headers: &HeaderMap,
    upload: &mut Upload,
    declared: usize,
) -> Result<(Admission, Bytes)> {
    let mut admission = service.admit(&tenant(service, headers)?, rpc)?;
    check_content_type(headers).map_err(|refusal| admission.counted(refusal))?;
    let body = upload.read(declared, MAX_REQUEST_BYTES, &mut admission.memory).await;
    let body = body.map_err(|refusal| admission.counted(refusal))?;
    let body =
        decompressed(body, headers, &mut admission.memory).await.map_err(|refusal| admission.counted(refusal))?;
    Ok((admission, body))
}

/// A web page may post other types to a loopback address without asking.
fn check_content_type(headers: &HeaderMap) -> Result<()> {
    let is_json =
        text(headers, "content-type")?.is_some_and(|kind| kind.to_lowercase().starts_with("application/json"));
    require(is_json, "`content-type` must be application/json")
}

fn parse(
    dialect: Dialect,
    headers: &HeaderMap,
    body: Bytes,
    tenant: &Tenant,
    deployment: &Deployment,
) -> Result<Asked> {
    let read = codec(dialect).read_request(body.clone()).map_err(|cause| Cause::Invalid.because(cause))?;
    let CallerRequest { model, mut prompt, stream, include_usage } = read;
    require(!model.is_empty(), "`model` must be `auto` or the name of a model")?;
    prompt.parameters.session = session(headers, &prompt);
    prompt.parameters.betas = text(headers, "anthropic-beta")?.map(str::to_owned);
    prompt.parameters.traceparent = text(headers, "traceparent")?.map(str::to_owned);
    let number = |text: &str| text.parse().ok();
    let options = RequestOptions {
        mode: parsed(headers, "x-atlas-mode", "auto, fast, policy or planner", Mode::named)?,
        alpha: parsed(headers, "x-atlas-alpha", "a number", number)?,
        max_cost_usd: parsed(headers, "x-atlas-max-cost-usd", "a number", number)?,
        max_latency_ms: parsed(headers, "x-atlas-max-latency-ms", "a number", number)?,
        model,
        stream_reasoning: true,
        timeout: None,
        bars_writes: false,
    };
    let mut request = Request::new(prompt, options, tenant, deployment)?;
    request.body = Some((dialect, body));
    Ok(Asked { request, stream, include_usage })
}

fn session(headers: &HeaderMap, prompt: &Prompt) -> Option<String> {
    let mut named = SESSION_HEADERS.iter().filter_map(|name| headers.get(*name)).filter(|name| !name.is_empty());
    if let Some(name) = named.next() {
        return Some(String::from_utf8_lossy(name.as_bytes()).into_owned());
    }
    let (_, key) = prompt.parameters.unknown.iter().find(|(name, _)| name == "prompt_cache_key")?;
    Some(key.json.text()?.to_string())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    let text = headers.get(name).map(|value| value.to_str()).transpose();
    text.map_err(|_| Cause::Invalid.because(format!("`{name}` must be ASCII")))
}

fn parsed<T>(headers: &HeaderMap, name: &str, kind: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let wrong = || Cause::Invalid.because(format!("`{name}` must be {kind}"));
    text(headers, name)?.map(|text| parse(text).ok_or_else(wrong)).transpose()
}
