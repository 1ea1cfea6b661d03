//! Sockets, with or without TLS, for both gRPC and HTTP.

use anyhow::Context;
use axum_server::{
    Handle,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use std::{
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    sync::Arc,
};

/// Above any sensible `--max-in-flight`, so that excess is refused and does not queue in the client.
const MAX_STREAMS: u32 = 65_536;

#[derive(clap::Args)]
pub struct Tls {
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Accept only clients with a certificate from this PEM authority
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
}

impl Tls {
    pub fn config(&self) -> anyhow::Result<Option<RustlsConfig>> {
        let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else { return Ok(None) };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match &self.tls_client_ca {
            None => builder.with_no_client_auth(),
            Some(file) => {
                let mut roots = RootCertStore::empty();
                certificates(file)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
                )
            }
        };
        let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("{}: no private key", key.display()))?;
        let mut config = builder.with_single_cert(certificates(chain)?, key).context("--tls-cert and --tls-key")?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Some(RustlsConfig::from_config(Arc::new(config))))
    }
}

fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = read.with_context(|| file.display().to_string())?;
    anyhow::ensure!(!certificates.is_empty(), "{}: no PEM certificate", file.display());
    Ok(certificates)
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// Connections wait until `serve` is called.
    pub async fn bind(address: &str) -> anyhow::Result<Self> {
        let socket =
            tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { address: socket.local_addr()?, socket: socket.into_std()? })
    }

    pub async fn serve(
        self,
        app: axum::Router,
        tls: Option<RustlsConfig>,
        handle: Handle<SocketAddr>,
    ) -> std::io::Result<()> {
        // A gRPC channel may connect long before its first call.
        let mut server = axum_server::from_tcp(self.socket)?.handle(handle).first_request_timeout(None);
        let mut http2 = server.http_builder().http2();
        http2.max_concurrent_streams(MAX_STREAMS).max_pending_accept_reset_streams(1024);
        let app = app.into_make_service();
        match tls {
            Some(tls) => server.acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor)).serve(app).await,
            None => server.acceptor(NoDelayAcceptor).serve(app).await,
        }
    }
}
