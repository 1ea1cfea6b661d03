//! Opening a connection to a server, by whichever handshake it survives.

use super::{
    http::HttpClient,
    stdio,
    transport::{Address, Transport},
};
use atlas_router_core::with_causes;
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, RoleClient,
    model::ProtocolVersion,
    service::{ClientInitializeError, RunningService},
    transport::{
        StreamableHttpClientTransport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use std::time::Duration;
use tokio::time::timeout;

/// A server that `npx` or `uvx` starts may have to be downloaded first.
pub(super) const START_TIME: Duration = Duration::from_secs(60);

pub(super) const CLOSED: &str = "it closed the connection";

type Service = RunningService<RoleClient, ()>;

#[derive(Clone, Copy)]
pub(super) enum Handshake {
    /// `server/discover`, and then `initialize` if the server turns that down.
    Probe,
    /// `initialize` alone, for a server that dies or hangs on a method that it does not know.
    Initialize,
}

impl Handshake {
    fn other(self) -> Self {
        match self {
            Self::Probe => Self::Initialize,
            Self::Initialize => Self::Probe,
        }
    }

    fn lifecycle(self) -> ClientLifecycleMode {
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        match self {
            Self::Probe => ClientLifecycleMode::Auto { preferred_versions, legacy_version: None },
            Self::Initialize => ClientLifecycleMode::Initialize,
        }
    }
}

/// Why a server is down.
#[derive(PartialEq)]
pub(super) struct Outage {
    /// In the router's own words, which a log may hold.
    pub cause: String,
    /// What the server said of it. That may quote a query, so it never goes into a log.
    pub quoted: Option<String>,
}

impl Outage {
    pub fn quoting(cause: &str, said: impl ToString) -> Self {
        Self { cause: cause.into(), quoted: Some(said.to_string()) }
    }
}

impl<T: Into<String>> From<T> for Outage {
    fn from(cause: T) -> Self {
        Self { cause: cause.into(), quoted: None }
    }
}

pub(super) fn no_reply() -> Outage {
    format!("no reply within {START_TIME:?}").into()
}

/// Tries `handshake` and then the other one, and leaves in it the one to begin with next time.
pub(super) async fn connect(name: &str, transport: &Transport, handshake: &mut Handshake) -> Result<Service, Outage> {
    let other = handshake.other();
    let first_cause = match timeout(START_TIME, attempt(name, transport, *handshake)).await {
        Ok(Ok(service)) => return Ok(service),
        Ok(Err(cause)) => cause,
        Err(_) => {
            *handshake = other;
            return Err(no_reply());
        }
    };
    let second_cause = match timeout(START_TIME, attempt(name, transport, other)).await {
        Ok(Ok(service)) => {
            *handshake = other;
            return Ok(service);
        }
        Ok(Err(cause)) => cause,
        Err(_) => no_reply(),
    };
    if first_cause == second_cause {
        return Err(first_cause);
    }
    let cause = format!("{}; with the other handshake: {}", first_cause.cause, second_cause.cause);
    Err(Outage { cause, quoted: second_cause.quoted.or(first_cause.quoted) })
}

async fn attempt(name: &str, transport: &Transport, handshake: Handshake) -> Result<Service, Outage> {
    let served = match transport {
        Transport::Stdio(program) => {
            let transport = stdio::start(name, program)?;
            ().serve_with_lifecycle(transport, handshake.lifecycle()).await
        }
        Transport::Http(address) => {
            let client = HttpClient::new().map_err(|error| with_causes(&error))?;
            let transport = StreamableHttpClientTransport::with_client(client, http_config(address)?);
            ().serve_with_lifecycle(transport, handshake.lifecycle()).await
        }
    };
    served.map_err(|error| cause_of(&error))
}

/// rmcp's own text is mostly the names of its types, and leaves out why a request could not be sent.
fn cause_of(error: &ClientInitializeError) -> Outage {
    const REFUSED: &str = "the handshake failed";
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => cause_of(fallback),
        ClientInitializeError::ConnectionClosed(_) => CLOSED.into(),
        ClientInitializeError::TransportError { error, .. } => match error.error.downcast_ref() {
            Some(StreamableHttpError::<reqwest::Error>::Client(error)) => with_causes(error).into(),
            // These are worded in `http.rs`, where what the server said comes after a colon.
            Some(StreamableHttpError::UnexpectedServerResponse(words)) => match words.split_once(": ") {
                Some((cause, said)) => Outage::quoting(cause, said),
                None => words.as_ref().into(),
            },
            _ => Outage::quoting(REFUSED, &error.error),
        },
        other => Outage::quoting(REFUSED, with_causes(other)),
    }
}

fn http_config(address: &Address) -> Result<StreamableHttpClientTransportConfig, String> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(address.url.as_str());
    // Whether a call may be repeated is decided in `Server::call`.
    config.reinit_on_expired_session = false;
    for (name, value) in &address.headers {
        // A whole header that is pasted in place of the name would hold the key.
        let parsed_name = name.parse().map_err(|_| "a header's name has a character that HTTP does not allow")?;
        let value = value.parse().map_err(|_| format!("the header {name} has a character that HTTP does not allow"))?;
        config.custom_headers.insert(parsed_name, value);
    }
    if let Some(variable) = &address.api_key_env {
        let key = std::env::var(variable).map_err(|_| format!("the API key is missing: set {variable}"))?;
        config.auth_header = Some(key);
    }
    Ok(config)
}
