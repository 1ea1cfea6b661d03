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

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";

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

pub type Connection = InterceptedService<Channel, Key>;

#[derive(Clone)]
pub struct Key(Option<AsciiMetadataValue>);

impl Interceptor for Key {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        self.0.clone().map(|key| request.metadata_mut().insert("authorization", key));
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
        let channel = endpoint.connect_timeout(Duration::from_secs(10)).connect().await;
        let channel = channel.with_context(|| format!("cannot reach a server at {address}"))?;
        let key = key_in("ATLAS_API_KEY").map(|key| format!("Bearer {key}").parse()).transpose();
        Ok(InterceptedService::new(channel, Key(key.context("ATLAS_API_KEY cannot be sent as a header")?)))
    }

    fn tls(&self) -> anyhow::Result<ClientTlsConfig> {
        let read = |file: &PathBuf| std::fs::read(file).with_context(|| file.display().to_string());
        let config = match &self.tls_ca {
            Some(file) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(file)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((certificate, key)) => config.identity(Identity::from_pem(read(certificate)?, read(key)?)),
            None => config,
        })
    }
}

/// A secret that was read from a file often ends in a line break.
pub fn key_in(variable: &str) -> Option<String> {
    std::env::var(variable).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
}
