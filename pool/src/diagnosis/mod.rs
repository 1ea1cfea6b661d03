//! Tries each endpoint and tool of a pool, and says which key would fix what does not work.

mod advice;
mod trial;

use crate::{
    Caller,
    endpoint::{Endpoint, Group},
    tool::{Context, Tool},
};
use atlas_router_core::{Failure, FailureKind};
use futures::future::join_all;
use serde::Serialize;
use std::{sync::Arc, time::Duration};
use trial::Trial;

/// Enough for a model that reasons, or that its server must load first.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Serialize)]
pub struct Finding {
    /// A model or a tool.
    pub name: String,
    /// Where a model was called.
    pub endpoint: Option<String>,
    pub trial: &'static str,
    pub works: bool,
    /// What went wrong, or what a tool said.
    pub detail: String,
    pub advice: Option<String>,
}

impl Finding {
    pub(crate) fn new(name: &str, trial: &'static str, result: Result<String, Failure>) -> Self {
        let works = result.is_ok();
        let detail = result.unwrap_or_else(|failure| failure.reason).trim().into();
        Self { name: name.into(), endpoint: None, trial, works, detail, advice: None }
    }
}

pub(crate) async fn of_model(group: &Group, caller: &Arc<dyn Caller>) -> Vec<Finding> {
    if group.endpoints.is_empty() {
        return vec![Finding::new(&group.name, Trial::Answer.label(), group.load().await.map(|()| String::new()))];
    }
    let endpoints = group.endpoints.iter().map(|endpoint| of_endpoint(endpoint, caller));
    join_all(endpoints).await.into_iter().flatten().collect()
}

async fn of_endpoint(endpoint: &Arc<Endpoint>, caller: &Arc<dyn Caller>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for trial in Trial::for_model(&endpoint.spec) {
        let result = try_out(endpoint, trial, caller).await;
        let advice = result.as_ref().err().and_then(|failure| advice::for_failure(failure, trial, endpoint));
        let ends_trials = trial == Trial::Answer && result.is_err();
        let finding = Finding::new(&endpoint.name, trial.label(), result.map(|()| String::new()));
        findings.push(Finding { endpoint: Some(endpoint.backend.to_string()), advice, ..finding });
        if ends_trials {
            break;
        }
    }
    findings
}

async fn try_out(endpoint: &Arc<Endpoint>, trial: Trial, caller: &Arc<dyn Caller>) -> Result<(), Failure> {
    // A local model may have to be downloaded, which is no part of its time to answer.
    endpoint.load().await?;
    let prompt = trial.prompt();
    let reply = tokio::time::timeout(PATIENCE, endpoint.try_out(&prompt, trial == Trial::Stream, caller)).await;
    let reply = reply.map_err(|_| FailureKind::Timeout.because(format!("no reply within {PATIENCE:?}")))??;
    trial.judge(&reply).map_err(|cause| FailureKind::NoAnswer.because(cause))
}

pub(crate) async fn of_tool(name: &str, tool: Result<&dyn Tool, Failure>, context: Context<'_>) -> Finding {
    Finding::new(name, "tool", async { tool?.try_out(context).await }.await)
}
