//! A user's folder, the binary run in it, and the servers around it.
#![allow(dead_code, reason = "the benchmarks share this module, and use only part of it")]

mod agent;
mod planning;
mod postgres;
mod process;
mod puppet;
mod replay;
mod server;
mod site;

pub use agent::{Agent, results_in, run_make};
pub use atlas_router_fakes::*;
pub use atlas_router_proto::v1;
pub use planning::{Planning, planned};
pub use postgres::Postgres;
pub use process::Process;
pub use puppet::puppet;
pub use replay::*;
pub use serde_json::{Value, json};
pub use server::Server;
pub use site::{CAPITAL, PRODUCT, Site, lines, outcome, two_kinds};
pub use tonic::{Code, Status};

pub fn http() -> reqwest::Client {
    atlas_router_pool::http_client().build().unwrap()
}

pub fn query(text: &str) -> v1::RouteRequest {
    v1::RouteRequest { query: text.into(), ..Default::default() }
}

pub fn query_of(tenant: &str, text: &str) -> v1::RouteRequest {
    v1::RouteRequest { tenant: tenant.into(), ..query(text) }
}

pub fn grade(id: &str, score: f64) -> v1::FeedbackRequest {
    v1::FeedbackRequest { id: id.into(), score: Some(score), ..Default::default() }
}

pub fn model(pair: &Option<v1::Pair>) -> &str {
    &pair.as_ref().unwrap().model
}

pub fn with_header<T>(message: T, name: &'static str, value: &str) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert(name, value.parse().unwrap());
    request
}

pub fn bearing<T>(message: T, key: &str) -> tonic::Request<T> {
    with_header(message, "authorization", &format!("Bearer {key}"))
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

#[track_caller]
pub fn assert_each_has(texts: &[String], parts: &[&str]) {
    assert_eq!(texts.len(), parts.len(), "{texts:?}");
    for (text, part) in texts.iter().zip(parts) {
        assert_has(text, part);
    }
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64) {
    assert!((value - expected).abs() <= 1e-6 * expected.abs(), "{value} is not {expected}");
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Status>, code: Code, cause: &str) -> Status {
    let status = result.unwrap_err();
    assert_eq!(status.code(), code, "{status}");
    assert_has(status.message(), cause);
    status
}

pub fn spent_by(status: &Status) -> f64 {
    status.metadata().get("atlas-cost-usd").unwrap().to_str().unwrap().parse().unwrap()
}

/// A path from the root of the repository.
pub fn repository(path: &str) -> String {
    format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// The stdout of a program that must succeed.
pub async fn stdout_of(command: &mut tokio::process::Command) -> String {
    let output = command.kill_on_drop(true).output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
