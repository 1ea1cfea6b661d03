//! `serve`, from binding its sockets to writing its last spend.

use super::{
    Output,
    client::{DEFAULT_ADDRESS, key_in},
    inputs::count,
};
use crate::{
    control::{Control, Files},
    grpc,
    http::{self, Keyless},
    listen::{Connections, Listener, Port, Tls},
    metrics,
    service::{Limits, Service},
    starter,
    store::Store,
    telemetry,
    tenant::{Access, hash_key},
};
use anyhow::Context;
use futures::future::OptionFuture;
use serde_json::json;
use std::{net::SocketAddr, sync::Arc, time::Duration};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Longer than clients and load balancers keep an idle connection, so that they are the ones to close it.
const HTTP_IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A connection may open this many times `--max-in-flight`, so that excess is refused and does not wait in the client.
const STREAMS_PER_ROUTE: usize = 4;
/// Room for calls other than Route, however low `--max-in-flight` is.
const FEWEST_STREAMS: u32 = 4096;
/// Room for one request of the largest size.
const FEWEST_MIB_IN_FLIGHT: i64 = 34;

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    files: Files,
    /// Where to serve gRPC
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Where to serve the HTTP APIs of OpenAI and Anthropic, and /metrics to whoever may call Admin
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Where to serve /metrics with no key
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// Let pages of this origin call the HTTP port from a browser. May be repeated
    #[arg(long, value_name = "ORIGIN", requires = "http")]
    cors_origin: Vec<http::Origin>,
    /// sqlite://PATH or postgres://... [default: SQLite in the user's data folder]
    #[arg(long, value_name = "URL", env = "ATLAS_STATE", hide_env_values = true)]
    state: Option<String>,
    /// Let callers in without a key, since a mesh checks them
    #[arg(long)]
    trust_network: bool,
    #[command(flatten)]
    tls: Tls,
    /// Refuse a Route while this many are under way
    #[arg(long, value_name = "N", default_value = "1024", value_parser = count)]
    max_in_flight: usize,
    /// Refuse a request that would take the bodies of those under way past this size
    #[arg(long, value_name = "MIB", default_value = "128", value_parser = clap::value_parser!(u32).range(FEWEST_MIB_IN_FLIGHT..))]
    max_in_flight_mib: u32,
    /// The longest that a request may take, or a stream be silent
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = count)]
    timeout: usize,
    /// How long requests may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value = "25")]
    grace: u32,
}

impl Serve {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let hangups = signal(SignalKind::hangup())?;
        let tls = self.tls.acceptor()?;
        let connections = Arc::new(Connections::new(self.limits().timeout));
        let grpc = Listener::bind(&self.listen).await?;
        let http = OptionFuture::from(self.http.as_deref().map(Listener::bind)).await.transpose()?;
        let scraped = OptionFuture::from(self.metrics.as_deref().map(Listener::bind)).await.transpose()?;
        let addresses = Addresses {
            grpc: grpc.address,
            http: http.as_ref().map(|http| http.address),
            metrics: scraped.as_ref().map(|scraped| scraped.address),
        };
        if http.is_some() || scraped.is_some() {
            metrics::install()?;
        }
        telemetry::install()?;
        let exposed = [addresses.grpc].iter().chain(&addresses.http).any(|address| !address.ip().is_loopback());
        let control = self.start(exposed).await?;
        let service = &control.service;

        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let stopping = CancellationToken::new();
        let port = |app, idle_timeout| Port {
            app,
            tls: tls.clone(),
            idle_timeout,
            max_streams: (STREAMS_PER_ROUTE * self.max_in_flight).try_into().unwrap_or(u32::MAX).max(FEWEST_STREAMS),
            connections: connections.clone(),
            stopping: stopping.clone(),
        };
        let grpc_app = grpc::app(control.clone()).await?;
        let grpc_port = port(http::without_pages(grpc_app, service.clone(), Keyless::IfOpen, &[]), None);
        let http_port = port(http::app(control.clone(), &self.cors_origin), Some(HTTP_IDLE_TIMEOUT));
        announce(service, addresses, tls.is_some(), out).ok();
        let serve_grpc = grpc.serve(grpc_port);
        let serve_http = OptionFuture::from(http.map(|http| http.serve(http_port)));
        let serve_metrics = OptionFuture::from(scraped.map(|scraped| {
            let app = http::metrics_app(service.clone(), scraped.address.ip().is_loopback());
            scraped.serve(port(app, Some(HTTP_IDLE_TIMEOUT)))
        }));
        let until_stopped = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("shutting down");
            service.drain(Duration::from_secs(self.grace.into())).await;
            stopping.cancel();
        };
        tokio::select! {
            _ = async { tokio::join!(serve_grpc, serve_http, serve_metrics, until_stopped) } => {}
            () = control.keep_in_step() => {}
            () = service.watch_models() => {}
            () = control.follow_live_version() => {}
            () = reload_on(hangups, &control) => {}
        }
        if let Ok(deployment) = service.current() {
            deployment.pool.cancel_background_calls().await;
        }
        let (closed, ()) = tokio::join!(control.close(), telemetry::finish());
        closed.context("the last spend could not be written")
    }

    fn limits(&self) -> Limits {
        Limits {
            routes_in_flight: self.max_in_flight,
            bytes_in_flight: (self.max_in_flight_mib as usize) << 20,
            timeout: Duration::from_secs(self.timeout as u64),
        }
    }

    async fn start(&self, exposed: bool) -> anyhow::Result<Arc<Control>> {
        let admin_key_hash = key_in("ATLAS_ADMIN_KEY").as_deref().map(hash_key);
        let access = Access { admin_key_hash, exposed, trust_network: self.trust_network };
        let service = Arc::new(Service::new(access, self.limits()));
        let control =
            Control::new(service.clone(), Store::open(self.state.as_deref()).await?, self.files.clone()).await?;
        let has_keys =
            service.access.admin_key_hash.is_some() || service.tenants.load().keys.values().any(|key| !key.revoked);
        anyhow::ensure!(
            !exposed || has_keys || self.trust_network,
            "an address other than loopback needs keys: set ATLAS_ADMIN_KEY, or give --trust-network if a mesh checks callers"
        );
        control.reload().await?;
        Ok(Arc::new(control))
    }
}

async fn reload_on(mut hangups: Signal, control: &Control) {
    while hangups.recv().await.is_some() {
        if let Err(error) = control.reload().await {
            tracing::error!("nothing was reloaded, and the profile and pool in service stay: {error:#}");
        }
    }
}

#[derive(Clone, Copy)]
struct Addresses {
    grpc: SocketAddr,
    http: Option<SocketAddr>,
    metrics: Option<SocketAddr>,
}

fn announce(service: &Service, addresses: Addresses, secure: bool, out: Output) -> anyhow::Result<()> {
    let Addresses { grpc, http, metrics } = addresses;
    let current = service.current().ok();
    let default_model = current.as_ref().and_then(|deployment| deployment.default_model());
    let deployment = current.as_ref().filter(|deployment| deployment.engine().is_ok());
    let version = deployment.as_ref().map(|deployment| deployment.version.as_str());
    let (scheme, server) = if secure { ("https", format!("https://{grpc}")) } else { ("http", grpc.to_string()) };
    let notice = current.as_ref().and_then(|deployment| deployment.notice.as_deref());
    out.show(
        &json!({"grpc": grpc, "http": http, "metrics": metrics, "profile_version": version, "notice": notice}),
        || {
            let http = http.map(|http| format!(", and for HTTP clients on {scheme}://{http}/v1")).unwrap_or_default();
            let route = |query| format!("Try: atlas-router route --server {server} \"{query}\"");
            let next = match &deployment {
                None => without_profile(default_model, &server),
                Some(_) if version == Some(starter::VERSION) => {
                    format!(
                        "This is the starter: a demonstration with two tiny models and nominal prices.\n{}",
                        route("What is 347 times 29?")
                    )
                }
                Some(deployment) if deployment.pool.spec().models.values().all(|model| model.backends.is_empty()) => {
                    "No model has a back end, so Decide works and Route does not. --pool gives them one.".into()
                }
                Some(deployment) => format!("The profile is {}.\n{}", deployment.version, route("Hello")),
            };
            let metrics =
                metrics.map(|metrics| format!("\nMetrics are on {scheme}://{metrics}/metrics")).unwrap_or_default();
            let notice = notice.map(|notice| format!("\nNote that {notice}.")).unwrap_or_default();
            format!("Listening for gRPC on {grpc}{http}{metrics}{notice}\n{next}")
        },
    )
}

fn without_profile(default_model: Option<&str>, server: &str) -> String {
    let meanwhile = match default_model {
        Some(model) => format!("{model} answers `auto`"),
        None => "a request must name its model".into(),
    };
    format!(
        "No profile is in service, so {meanwhile}. `learn` makes one from queries that are kept.\n\
         To keep them for a week: atlas-router tenant set default --keep-queries 7 --server {server}"
    )
}
