//! A server on streamable HTTP. rmcp's own client parses a reply before anything can look at it, so this one posts.

use super::dense::{MAX_MESSAGE_BYTES, made_safe};
use atlas_router_core::text::shorten;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{
    Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue},
    redirect::Policy,
};
use rmcp::{
    ErrorData,
    model::{ClientJsonRpcMessage, ClientRequest, JsonRpcRequest, ServerJsonRpcMessage},
    transport::streamable_http_client::{
        SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Posted,
    },
};
use sse_stream::{Sse, SseStream};
use std::{collections::HashMap, io, sync::Arc};

const SESSION_HEADER: &str = "mcp-session-id";
/// A path with or without its last slash is one redirect away.
const MAX_REDIRECTS: usize = 10;
/// Enough of an error page to name the cause.
const MAX_ERROR_BYTES: usize = 500;

type Result<T> = std::result::Result<T, StreamableHttpError<reqwest::Error>>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, std::result::Result<Sse, SseError>>;

#[derive(Clone)]
pub(super) struct HttpClient(reqwest::Client);

impl HttpClient {
    pub fn new() -> reqwest::Result<Self> {
        // The headers may hold a key, which must not follow a redirect to another server.
        let redirects = Policy::custom(|attempt| {
            let keeps_body =
                matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            let stays = attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
            if keeps_body && stays && attempt.previous().len() <= MAX_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        // A call on a kept connection that turns out to be closed could not be told from one that ran.
        crate::http_client().pool_max_idle_per_host(0).redirect(redirects).build().map(Self)
    }
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        key: Option<String>,
        headers: Headers,
    ) -> Result<Posted> {
        let mut request = self.0.post(&*uri).headers(headers.into_iter().collect());
        request = request.header(ACCEPT, "text/event-stream, application/json").json(&message);
        if let Some(key) = key {
            request = request.bearer_auth(key);
        }
        if let Some(session) = &session {
            request = request.header(SESSION_HEADER, &**session);
        }
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        match &message {
            _ if status == StatusCode::NOT_FOUND && session.is_some() => Err(StreamableHttpError::SessionExpired),
            ClientJsonRpcMessage::Request(request) if !status.is_success() => {
                read_refusal(response, request, session.is_some()).await
            }
            ClientJsonRpcMessage::Request(request) => read_reply(response, request).await,
            _ if status.is_success() => Ok(Posted::Accepted),
            _ => Err(unexpected(format!("HTTP {status}"))),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        key: Option<String>,
        headers: Headers,
    ) -> Result<()> {
        self.0.delete_session(uri, session, key, headers).await.map_err(without_url)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        key: Option<String>,
        headers: Headers,
    ) -> Result<Events> {
        let events =
            self.0.get_stream_with_max_sse_event_size(uri, session, last_event, key, headers, MAX_MESSAGE_BYTES);
        Ok(events.await.map_err(without_url)?.map_ok(safe_event).boxed())
    }
}

async fn read_reply(response: Response, request: &JsonRpcRequest<ClientRequest>) -> Result<Posted> {
    if matches!(response.status(), StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
        return Ok(Posted::Accepted);
    }
    let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let session = header(SESSION_HEADER);
    if header(CONTENT_TYPE.as_str()).is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream")) {
        return Ok(Posted::Sse(SseStream::from_bytes_stream(limited(response)).map_ok(safe_event).boxed(), session));
    }
    let message = parse(whole(response).await?).ok_or_else(|| unexpected("the reply is not JSON-RPC".into()))?;
    match message {
        // A server that refuses before it reads the request does not know the id.
        ServerJsonRpcMessage::Error(reply) => Ok(error_for(request, reply.error)),
        message => Ok(Posted::Json(message, session)),
    }
}

async fn read_refusal(
    response: Response,
    request: &JsonRpcRequest<ClientRequest>,
    has_session: bool,
) -> Result<Posted> {
    let status = response.status();
    let body = whole(response).await.unwrap_or_default();
    let described = format!("HTTP {status}: {}", shorten(&String::from_utf8_lossy(&body), MAX_ERROR_BYTES));
    let is_probe = matches!(request.request, ClientRequest::DiscoverRequest(_));
    let error = match parse(body) {
        _ if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => return Err(unexpected(described)),
        Some(ServerJsonRpcMessage::Error(reply))
            if has_session && reply.error.message.to_lowercase().contains("session") =>
        {
            return Err(StreamableHttpError::SessionExpired);
        }
        Some(ServerJsonRpcMessage::Error(reply)) => reply.error,
        // An older server turns the probe for the current protocol down in any way that it likes.
        _ if is_probe && status.is_client_error() => ErrorData::invalid_request(described, None),
        _ => return Err(unexpected(described)),
    };
    Ok(error_for(request, error))
}

fn error_for(request: &JsonRpcRequest<ClientRequest>, error: ErrorData) -> Posted {
    Posted::Json(ServerJsonRpcMessage::error(error, Some(request.id.clone())), None)
}

/// rmcp logs these errors, and some servers take their key in the address.
fn without_url(error: StreamableHttpError<reqwest::Error>) -> StreamableHttpError<reqwest::Error> {
    match error {
        StreamableHttpError::Client(error) => StreamableHttpError::Client(error.without_url()),
        other => other,
    }
}

fn parse(body: Bytes) -> Option<ServerJsonRpcMessage> {
    serde_json::from_str(made_safe(body)?.as_str()).ok()
}

fn safe_event(event: Sse) -> Sse {
    let data = event.data.and_then(|data| made_safe(data.into())).map(|message| message.to_string());
    Sse { data, ..event }
}

fn limited(response: Response) -> impl Stream<Item = io::Result<Bytes>> {
    let mut total = 0;
    response.bytes_stream().map(move |piece| {
        let piece = piece.map_err(|error| io::Error::other(error.without_url()))?;
        total += piece.len();
        if total > MAX_MESSAGE_BYTES {
            return Err(io::Error::other(format!("the reply is over the limit of {MAX_MESSAGE_BYTES} bytes")));
        }
        Ok(piece)
    })
}

async fn whole(response: Response) -> io::Result<Bytes> {
    Ok(limited(response).map_ok(Vec::from).try_concat().await?.into())
}

fn unexpected(cause: String) -> StreamableHttpError<reqwest::Error> {
    StreamableHttpError::UnexpectedServerResponse(cause.into())
}
