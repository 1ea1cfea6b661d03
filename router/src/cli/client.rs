//! Reaching a server.

use crate::grpc::MAX_ADMIN_BYTES;
use anyhow::Context;
use atlas_router_proto::v1::{admin_client::AdminClient, router_client::RouterClient};
use std::{path::PathBuf, time::Duration};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Identity},
};

/// The customary gRPC port, on this machine alone.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";
/// An address that drops packets must not hang a command.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Server {
    /// The server, as HOST:PORT or https://HOST:PORT. The key in ATLAS_API_KEY is sent to it
    #[arg(long = "server", id = "server", value_name = "ADDR", global = true)]
    pub address: Option<String>,
    /// Use TLS, and trust this PEM authority
    #[arg(long, value_name = "FILE", global = true)]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and present this PEM certificate
    #[arg(long, value_name = "FILE", requires = "tls_key", global = true)]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert", global = true)]
    tls_key: Option<PathBuf>,
}

pub type Connection = InterceptedService<Channel, Authorization>;

/// Sends the user's key, if there is one, with every request.
#[derive(Clone)]
pub struct Authorization {
    header: Option<AsciiMetadataValue>,
}

impl Authorization {
    fn from_environment() -> anyhow::Result<Self> {
        let Some(key) = key_in("ATLAS_API_KEY") else { return Ok(Self { header: None }) };
        let header = format!("Bearer {key}").parse().context("ATLAS_API_KEY cannot be sent as a header")?;
        Ok(Self { header: Some(header) })
    }
}

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.header {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

impl Server {
    pub async fn admin(&self) -> anyhow::Result<AdminClient<Connection>> {
        Ok(AdminClient::new(self.connect().await?).max_decoding_message_size(MAX_ADMIN_BYTES))
    }

    pub async fn router(&self) -> anyhow::Result<RouterClient<Connection>> {
        Ok(RouterClient::new(self.connect().await?).max_decoding_message_size(MAX_ADMIN_BYTES))
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let address = self.address.as_deref().unwrap_or(DEFAULT_ADDRESS);
        let (scheme, host) = address.split_once("://").unwrap_or(("http", address));
        let secure = scheme == "https" || self.tls_ca.is_some() || self.tls_cert.is_some();
        let url = format!("{}://{host}", if secure { "https" } else { scheme });
        let mut endpoint = Channel::from_shared(url).with_context(|| format!("--server {address}"))?;
        if secure {
            endpoint = endpoint.tls_config(self.tls()?)?;
        }
        let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await;
        let channel = channel.with_context(|| format!("cannot reach a server at {address}"))?;
        Ok(InterceptedService::new(channel, Authorization::from_environment()?))
    }

    fn tls(&self) -> anyhow::Result<ClientTlsConfig> {
        let read = |file: &PathBuf| std::fs::read(file).with_context(|| file.display().to_string());
        let mut config = match &self.tls_ca {
            Some(file) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(file)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some(certificate) = &self.tls_cert
            && let Some(key) = &self.tls_key
        {
            config = config.identity(Identity::from_pem(read(certificate)?, read(key)?));
        }
        Ok(config)
    }
}

/// A secret that was read from a file often ends in a line break.
pub fn key_in(variable: &str) -> Option<String> {
    let value = std::env::var(variable).ok()?;
    let key = value.trim();
    if key.is_empty() { None } else { Some(key.to_owned()) }
}
