//! A model at a server, in any dialect.

use super::{
    call::{Call, Chunks, Model},
    credentials::Credentials,
    download,
    spec::{Place, Remote},
    upload::Upload,
};
use crate::limits::Permit;
use atlas_router_core::{Failure, FailureKind, with_causes};
use atlas_router_dialect::{Codec, Target, codec, read_error};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use std::{
    error::Error,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

/// A server that asks for more is tried again after this.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// This machine is out of descriptors, memory, buffers or ports.
const EXHAUSTION_ERRORS: [i32; 5] = [libc::EMFILE, libc::ENFILE, libc::ENOMEM, libc::ENOBUFS, libc::EADDRNOTAVAIL];

pub(super) struct RemoteModel {
    client: reqwest::Client,
    url: reqwest::Url,
    place: Place,
    codec: &'static dyn Codec,
    credentials: Arc<Credentials>,
}

impl RemoteModel {
    pub fn new(remote: &Remote) -> Result<Self, Failure> {
        let credentials = Arc::new(Credentials::read(remote)?);
        let client = crate::http_client()
            .connect_timeout(remote.connect_timeout)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .build()
            .map_err(|error| FailureKind::NotReady.because(with_causes(&error)))?;
        let codec = codec(remote.rules.dialect);
        let base_url = &remote.place.base_url;
        let mut url = base_url.clone();
        url.set_path(&format!("{}/{}", base_url.path().trim_end_matches('/'), codec.path()));
        Ok(Self { client, url, place: remote.place.clone(), codec, credentials })
    }

    fn request(&self, call: &Call<'_>) -> Result<reqwest::RequestBuilder, Failure> {
        let Credentials { headers, rules, .. } = self.credentials.as_ref();
        let target = Target { model: &self.place.upstream_name, rules };
        let write = || target.write_request(&call.limited_prompt(), call.stream);
        let body = match call.shared_body {
            Some(shared) => shared.get_or_write(&self.place, call.lowered_limit, write)?,
            None => write()?,
        };
        let body = reqwest::Body::wrap(Upload::new(body, call.billable.clone()));
        let mut request = self.client.post(self.url.clone()).headers(headers.clone()).body(body);
        if let Some(betas) = rules.betas(call.prompt) {
            request = request.header("anthropic-beta", betas);
        }
        if let Some(traceparent) = &call.prompt.parameters.traceparent {
            request = request.header("traceparent", traceparent);
        }
        Ok(request)
    }
}

fn transport_failure(error: reqwest::Error) -> Failure {
    let kind = if error.is_connect() && is_exhaustion(&error) {
        FailureKind::Exhausted
    } else if error.is_timeout() {
        FailureKind::Timeout
    } else {
        FailureKind::Broken
    };
    kind.because(with_causes(&error.without_url()))
}

fn is_exhaustion(error: &(dyn Error + 'static)) -> bool {
    let is_listed = |error: &io::Error| error.raw_os_error().is_some_and(|code| EXHAUSTION_ERRORS.contains(&code));
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    let is_named = causes.filter_map(|cause| cause.downcast_ref()).any(is_listed);
    // A name lookup that found no descriptor does not say so.
    is_named || std::fs::File::open("/dev/null").is_err_and(|error| is_listed(&error))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let number =
        |name, per_second: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? / per_second).ok();
    let date = || httpdate::parse_http_date(header("retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
    let wait = number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(date)?;
    Some(wait.min(LONGEST_WAIT))
}

#[async_trait::async_trait]
impl Model for RemoteModel {
    /// The request is sent from within the stream, so that whoever holds the stream can see the call to its end.
    async fn start(&self, call: &Call<'_>) -> Result<Chunks, Failure> {
        let exchange = Exchange {
            request: self.request(call)?,
            codec: self.codec,
            credentials: self.credentials.clone(),
            memory: call.large_replies.empty_permit(call.caller),
            billable: call.billable.clone(),
        };
        Ok(stream::once(exchange.send()).try_flatten().boxed())
    }
}

/// A request, with all that it takes to read its response.
struct Exchange {
    request: reqwest::RequestBuilder,
    codec: &'static dyn Codec,
    credentials: Arc<Credentials>,
    memory: Permit,
    billable: Arc<AtomicBool>,
}

impl Exchange {
    async fn send(self) -> Result<Chunks, Failure> {
        let Self { request, codec, credentials, memory, billable } = self;
        let response = request.send().await.map_err(transport_failure)?;
        let status = response.status();
        billable.store(status.is_success(), Relaxed);
        let wait = retry_after(response.headers());
        let content_type = response.headers().get(CONTENT_TYPE);
        let is_stream = content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"));
        let body = response.bytes_stream().map_err(transport_failure);
        if !status.is_success() {
            let body = download::whole(body, memory).await.unwrap_or_default();
            // A server may refuse before it has read all of the request, whose end then leaves after this.
            billable.store(false, Relaxed);
            return Err(credentials.without_secrets(read_error(status.as_u16(), wait, body)));
        }
        let mut reader = codec.reply_reader();
        let chunks = if is_stream {
            download::events(body, memory, reader)
        } else {
            stream::iter([reader.read_whole(download::whole(body, memory).await?)]).boxed()
        };
        let chunks = chunks.map_ok(move |mut chunk| {
            chunk.error = chunk.error.map(|failure| credentials.without_secrets(failure));
            chunk
        });
        Ok(chunks.boxed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_comes_from_milliseconds_seconds_or_a_date() {
        let wait = |headers: &[(&'static str, &str)]| {
            retry_after(&headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect())
        };
        assert_eq!(wait(&[("retry-after", "30"), ("retry-after-ms", "250")]), Some(Duration::from_millis(250)));
        assert_eq!(wait(&[("retry-after", "30")]), Some(Duration::from_secs(30)));
        assert_eq!(wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")]), Some(LONGEST_WAIT));
        assert_eq!([wait(&[("retry-after", "-1")]), wait(&[("retry-after", "NaN")])], [None, None]);
    }
}
