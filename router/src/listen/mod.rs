//! Sockets, with or without TLS, for both gRPC and HTTP.

mod connections;
mod tls;

pub use connections::Connections;
pub use tls::Tls;

use crate::tenant::Unsent;
use anyhow::Context;
use bytes::Bytes;
use connections::Connection;
use futures::TryFutureExt;
use http_body_util::BodyExt;
use hyper::{
    Request,
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_service::Service;

/// For the last responses to leave a connection that is being closed.
const LINGER: Duration = Duration::from_secs(2);
/// For descriptors to come free, when a connection could not be accepted.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// A flood of connections must not become a flood of log lines.
const WARN_EVERY: Duration = Duration::from_secs(10);
/// A client that cancels many calls at once is no attack, although h2's default takes it for one.
const MAX_PENDING_RESETS: usize = 1024;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

/// What one port serves, and how.
pub struct Port {
    pub app: axum::Router,
    pub tls: Option<TlsAcceptor>,
    /// For a connection that has made a request before.
    pub idle_timeout: Option<Duration>,
    /// On one HTTP/2 connection. More wait in the client.
    pub max_streams: u32,
    pub connections: Arc<Connections>,
    pub stopping: CancellationToken,
}

/// Bytes of an answer, which count as unsent for as long as the connection holds them.
struct Counted {
    bytes: Bytes,
    _unsent: Arc<Unsent>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Listener {
    /// Connections wait until `serve` is called.
    pub async fn bind(address: &str) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// Ends once the port is stopping and its connections have closed.
    pub async fn serve(self, port: Port) {
        let port = Arc::new(port);
        let tasks = TaskTracker::new();
        let mut last_warning: Option<Instant> = None;
        let mut warn = |trouble: String| {
            if last_warning.is_none_or(|last| last.elapsed() > WARN_EVERY) {
                last_warning = Some(Instant::now());
                tracing::warn!("idle connections are closed to make room, since {trouble}");
            }
        };
        while let Some(accepted) = port.stopping.run_until_cancelled(self.socket.accept()).await {
            let socket = match accepted {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    warn(format!("one cannot be accepted: {error}"));
                    port.connections.evict_one();
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            if port.connections.is_full() {
                warn(format!("the limit of {} is reached", port.connections.capacity));
                if !port.connections.evict_one() {
                    continue;
                }
                tokio::task::yield_now().await;
            }
            tasks.spawn(port.clone().run(socket, port.connections.add()));
        }
        tasks.close();
        tasks.wait().await;
    }
}

impl Port {
    async fn run(self: Arc<Self>, socket: TcpStream, connection: Arc<Connection>) {
        socket.set_nodelay(true).ok();
        match &self.tls {
            None => self.serve_requests(socket, &connection).await,
            Some(tls) => tokio::select! {
                secured = tls.accept(socket) => if let Ok(socket) = secured {
                    self.serve_requests(socket, &connection).await;
                },
                () = self.closing(&connection) => {}
            },
        }
        self.connections.remove(&connection);
    }

    async fn serve_requests(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + 'static,
        connection: &Arc<Connection>,
    ) {
        let app = self.app.clone();
        let watched = connection.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            // Health and reflection need no key, so their endless streams must not shield a connection.
            let is_keyless = request.uri().path().starts_with("/grpc.");
            let busy = Some(watched.begin_request()).filter(|_| !is_keyless);
            app.clone().call(request).map_ok(|mut response| {
                let unsent = response.extensions_mut().remove::<Arc<Unsent>>();
                let hold_until_sent = move |frame: Frame<Bytes>| {
                    busy.as_ref().inspect(|busy| busy.note_progress());
                    let Some(unsent) = &unsent else { return frame };
                    frame.map_data(|bytes| Bytes::from_owner(Counted { bytes, _unsent: unsent.clone() }))
                };
                response.map(|body| body.map_frame(hold_until_sent))
            })
        });
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http2().max_concurrent_streams(self.max_streams).max_pending_accept_reset_streams(MAX_PENDING_RESETS);
        let mut serving = pin!(builder.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            biased;
            _ = serving.as_mut() => return,
            () = self.closing(connection) => {}
        }
        serving.as_mut().graceful_shutdown();
        timeout(LINGER, serving).await.ok();
    }

    async fn closing(&self, connection: &Connection) {
        self.stopping.run_until_cancelled(connection.unwanted(self.idle_timeout)).await;
    }
}
