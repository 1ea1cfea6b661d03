//! `serve`, from binding its sockets to writing its last spend.

use super::{
    Output,
    client::{DEFAULT_ADDRESS, key_in},
    inputs::count,
};
use crate::{
    control::{Control, Files},
    grpc, http,
    listen::{Listener, Tls},
    service::{Service, metrics},
    starter,
    store::Store,
    tenant::{Access, hash_key},
};
use anyhow::Context;
use futures::future::{OptionFuture, try_join_all};
use serde_json::json;
use std::{net::SocketAddr, sync::Arc, time::Duration};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// For the last responses to leave, once every request has ended.
const LINGER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    files: Files,
    /// Where to serve gRPC
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Where to serve metrics and OpenAI's chat completions
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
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
    /// The longest that a request may take
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = count)]
    timeout: usize,
    /// How long requests may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value = "25")]
    grace: u32,
}

impl Serve {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let hangups = signal(SignalKind::hangup())?;
        let tls = self.tls.config()?;
        let grpc = Listener::bind(&self.listen).await?;
        let http = OptionFuture::from(self.http.as_deref().map(Listener::bind)).await.transpose()?;
        let addresses = (grpc.address, http.as_ref().map(|http| http.address));
        http.iter().try_for_each(|_| metrics::install())?;
        let exposed = [Some(addresses.0), addresses.1].iter().flatten().any(|address| !address.ip().is_loopback());
        let control = self.start(exposed).await?;
        let service = &control.service;

        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let handle = axum_server::Handle::new();
        let apps =
            [Some((grpc, grpc::app(control.clone()).await?)), http.map(|http| (http, http::app(service.clone())))];
        let servers =
            apps.into_iter().flatten().map(|(listener, app)| listener.serve(app, tls.clone(), handle.clone()));
        let servers = try_join_all(servers);
        announce(service, addresses, tls.is_some(), out).ok();
        let until_stopped = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("shutting down");
            service.drain(Duration::from_secs(self.grace.into())).await;
            handle.graceful_shutdown(Some(LINGER));
            Ok(())
        };
        tokio::select! {
            served = async { tokio::try_join!(servers, until_stopped) } => drop(served?),
            () = control.keep_in_step() => {}
            () = control.follow_live_version() => {}
            () = reload_on(hangups, &control) => {}
        }
        control.close().await.context("the last spend could not be written")
    }

    async fn start(&self, exposed: bool) -> anyhow::Result<Arc<Control>> {
        let admin_key_hash = key_in("ATLAS_ADMIN_KEY").as_deref().map(hash_key);
        let access = Access { admin_key_hash, exposed, trust_network: self.trust_network };
        let service = Arc::new(Service::new(access, self.max_in_flight, Duration::from_secs(self.timeout as u64)));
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

fn announce(
    service: &Service,
    (grpc, http): (SocketAddr, Option<SocketAddr>),
    secure: bool,
    out: Output,
) -> anyhow::Result<()> {
    let deployment = service.current().ok();
    let version = deployment.as_ref().map(|deployment| deployment.version.as_str());
    let (scheme, server) = if secure { ("https", format!("https://{grpc}")) } else { ("http", grpc.to_string()) };
    out.show(&json!({"grpc": grpc, "http": http, "profile_version": version}), || {
        let http = http.map(|http| format!(", and for OpenAI clients on {scheme}://{http}/v1")).unwrap_or_default();
        let route = |query| format!("Try: atlas-router route --server {server} \"{query}\"");
        let next = match &deployment {
            None => format!("There is no profile yet. Try: atlas-router publish --server {server} --profile FILE"),
            Some(_) if version == Some(starter::VERSION) => {
                format!(
                    "This is the starter: a demonstration with two tiny models and nominal prices.\n{}",
                    route("What is 347 times 29?")
                )
            }
            Some(deployment) if deployment.pool.spec().models.values().all(|model| model.backend.is_none()) => {
                "No model has a back end, so Decide works and Route does not. --pool gives them one.".into()
            }
            Some(deployment) => format!("The profile is {}.\n{}", deployment.version, route("Hello")),
        };
        format!("Listening for gRPC on {grpc}{http}\n{next}")
    })
}
