//! Any server that speaks OpenAI's chat completions.

use super::{Call, Chunks, Model, refusal, wire};
use crate::spec::Remote;
use atlas_router_core::{Failure, FailureKind, Message, with_causes};
use futures::{StreamExt, stream};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use serde::Serialize;
use serde_json::{Map, Value, json};

pub(super) struct RemoteModel {
    client: reqwest::Client,
    url: reqwest::Url,
    upstream_name: String,
    legacy_max_tokens: bool,
    /// Marked sensitive, so it never prints.
    authorization: Option<HeaderValue>,
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: &'a [Message],
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    stop: &'a [String],
    #[serde(flatten)]
    streaming: Option<Value>,
    #[serde(flatten)]
    extra: &'a Map<String, Value>,
}

impl RemoteModel {
    pub fn new(remote: &Remote) -> Result<Self, Failure> {
        let authorization = remote.api_key_env.as_deref().map(bearer).transpose()?;
        let client = reqwest::Client::builder()
            .connect_timeout(remote.connect_timeout)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .build()
            .map_err(|error| FailureKind::NotReady.because(with_causes(&error)))?;
        let mut url = remote.base_url.clone();
        url.set_path(&format!("{}/chat/completions", remote.base_url.path().trim_end_matches('/')));
        let (upstream_name, legacy_max_tokens) = (remote.upstream_name.clone(), remote.legacy_max_tokens);
        Ok(Self { client, url, upstream_name, legacy_max_tokens, authorization })
    }

    /// Some upstreams quote the key in their errors.
    fn without_key(&self, mut failure: Failure) -> Failure {
        if let Some(key) = self.authorization.as_ref().and_then(|value| value.to_str().ok()?.strip_prefix("Bearer ")) {
            failure.reason = failure.reason.replace(key, "[key]");
        }
        failure
    }
}

fn bearer(variable: &str) -> Result<HeaderValue, Failure> {
    let key = std::env::var(variable).unwrap_or_default();
    if key.trim().is_empty() {
        return Err(FailureKind::NotReady.because(format!("the API key is missing: set {variable}")));
    }
    let mut value = HeaderValue::try_from(format!("Bearer {}", key.trim()))
        .map_err(|_| FailureKind::NotReady.because(format!("{variable} holds characters that no API key has")))?;
    value.set_sensitive(true);
    Ok(value)
}

fn broken(error: reqwest::Error) -> Failure {
    let kind = if error.is_timeout() { FailureKind::Timeout } else { FailureKind::Broken };
    kind.because(with_causes(&error.without_url()))
}

#[async_trait::async_trait]
impl Model for RemoteModel {
    async fn start(&self, call: &Call<'_>) -> Result<Chunks, Failure> {
        let parameters = &call.prompt.parameters;
        let mut request = self.client.post(self.url.clone()).json(&Body {
            model: &self.upstream_name,
            messages: &call.prompt.messages,
            max_completion_tokens: parameters.max_output_tokens.filter(|_| !self.legacy_max_tokens),
            max_tokens: parameters.max_output_tokens.filter(|_| self.legacy_max_tokens),
            temperature: parameters.temperature,
            stop: &parameters.stop,
            streaming: call.stream.then(|| json!({"stream": true, "stream_options": {"include_usage": true}})),
            extra: &parameters.extra,
        });
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization.clone());
        }
        if let Some(traceparent) = &parameters.traceparent {
            request = request.header("traceparent", traceparent);
        }
        let response = request.send().await.map_err(broken)?;
        let (status, wait) = (response.status(), refusal::retry_after(response.headers()));
        let content_type = response.headers().get(CONTENT_TYPE);
        let streamed = content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"));
        let bytes = wire::limited(response.bytes_stream().map(|bytes| bytes.map_err(broken)));
        if !status.is_success() {
            let body = wire::gather(bytes).await.unwrap_or_default();
            return Err(self.without_key(refusal::classify(status.as_u16(), wait, &body)));
        }
        if streamed {
            return Ok(wire::events(bytes));
        }
        let chunk = wire::whole(&wire::gather(bytes).await?).map_err(|failure| self.without_key(failure))?;
        Ok(stream::iter([Ok(chunk)]).boxed())
    }
}
