//! A running `serve`.

use super::{Process, Site, Status, Upstream, Value, v1};
use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};
use tonic::transport::Channel;
use v1::{admin_client::AdminClient, router_client::RouterClient};

pub struct Server {
    pub process: Process,
    pub address: String,
    /// Empty without `--http`.
    pub http: String,
    pub channel: Channel,
    /// What it printed when it started.
    pub announcement: Value,
    log: tempfile::NamedTempFile,
}

fn connect(address: &str) -> Channel {
    Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy()
}

impl Site {
    pub async fn serve(&self) -> Server {
        self.serve_with("--profile main.profile --pool pool.toml --http 127.0.0.1:0").await
    }

    pub async fn serve_with(&self, words: &str) -> Server {
        Server::spawn(self.serve_command(words), None).await
    }

    pub fn serve_command(&self, words: &str) -> Command {
        self.command(&format!("serve --json --listen 127.0.0.1:0 {words}")).into_std()
    }
}

impl Server {
    /// Without `stderr`, that goes to the log.
    pub async fn spawn(mut command: Command, stderr: Option<Stdio>) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        command.stdout(Stdio::piped()).stderr(stderr.unwrap_or_else(|| File::create(&log).unwrap().into()));
        let mut process = Process::spawn(&mut command);
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines().map_while(Result::ok);
        let read = move || lines.take_while(|line| line != "}").collect::<String>() + "}";
        let announcement: Value = serde_json::from_str(&tokio::task::spawn_blocking(read).await.unwrap())
            .unwrap_or_else(|_| panic!("serve did not start: {}", fs::read_to_string(&log).unwrap()));
        let address = announcement["grpc"].as_str().unwrap().to_owned();
        let http = announcement["http"].as_str().map(|http| format!("http://{http}")).unwrap_or_default();
        Self { process, channel: connect(&address), address, http, announcement, log }
    }

    /// A connection of its own.
    pub fn connect(&self) -> Channel {
        connect(&self.address)
    }

    /// A server whose two models get these lines in their tables.
    pub async fn start(upstream: &Upstream, small: &str, large: &str) -> (Site, Self) {
        let site = Site::new(upstream, small, large).await;
        let server = site.serve().await;
        (site, server)
    }

    pub fn router(&self) -> RouterClient<Channel> {
        RouterClient::new(self.channel.clone())
    }

    pub fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel.clone())
    }

    pub async fn route(&self, request: impl tonic::IntoRequest<v1::RouteRequest>) -> Result<v1::RouteResponse, Status> {
        Ok(self.router().route(request).await?.into_inner())
    }

    pub async fn decide(&self, request: v1::RouteRequest) -> Result<v1::DecideResponse, Status> {
        let v1::RouteRequest {
            query,
            messages,
            alpha,
            tenant,
            mode,
            max_output_tokens,
            session,
            max_latency_ms,
            model,
            tools,
            ..
        } = request;
        let request = v1::DecideRequest {
            query,
            messages,
            alpha,
            tenant,
            mode,
            max_output_tokens,
            session,
            max_latency_ms,
            model,
            tools,
        };
        Ok(self.router().decide(request).await?.into_inner())
    }

    /// The pieces of text, and how the stream ended.
    pub async fn stream(&self, request: v1::RouteRequest) -> (Vec<String>, Result<v1::RouteResponse, Status>) {
        let (mut events, mut pieces) = (self.router().route_stream(request).await.unwrap().into_inner(), Vec::new());
        loop {
            match events.message().await.map(|event| event.unwrap().event.unwrap()) {
                Ok(v1::route_event::Event::Text(text)) => pieces.push(text),
                Ok(v1::route_event::Event::Step(_)) => {}
                Ok(v1::route_event::Event::Done(response)) => return (pieces, Ok(response)),
                Err(status) => return (pieces, Err(status)),
            }
        }
    }

    pub async fn tenant(&self, name: &str) -> v1::Tenant {
        self.admin().get_tenant(v1::GetTenantRequest { name: name.into() }).await.unwrap().into_inner()
    }

    pub async fn is_serving(&self) -> bool {
        use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
        let response = HealthClient::new(self.channel.clone()).check(HealthCheckRequest::default()).await;
        response.unwrap().get_ref().status() == ServingStatus::Serving
    }

    pub async fn metrics(&self) -> String {
        self.metrics_with("").await
    }

    pub async fn metrics_with(&self, admin_key: &str) -> String {
        let request = crate::harness::http().get(format!("{}/metrics", self.http)).bearer_auth(admin_key);
        request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
    }

    /// A command line, aimed at this server.
    pub fn at(&self, words: &str) -> String {
        format!("{words} --server {}", self.address)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Runs `disturbance` while requests flow. None may fail. Returns their cost.
    pub async fn under_load(&self, request: v1::RouteRequest, disturbance: impl Future<Output = ()>) -> f64 {
        let done = std::cell::Cell::new(false);
        let caller = async |_| {
            let mut cost = self.route(request.clone()).await.unwrap().cost_usd;
            while !done.get() {
                cost += self.route(request.clone()).await.unwrap().cost_usd;
            }
            cost
        };
        let disturbed = async {
            disturbance.await;
            done.set(true);
        };
        tokio::join!(futures::future::join_all((0..3).map(caller)), disturbed).0.iter().sum()
    }
}
