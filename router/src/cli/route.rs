//! `route`: one query, streamed to the terminal.

use super::{
    Output,
    client::Server,
    inputs::{amount, mode},
    output::{printable, write},
};
use crate::{
    control::Files,
    grpc::{RouterService, mode_to_wire, pair_from_wire, usage_from_wire},
    service::{Deployment, Limits, Service},
    tenant::Access,
};
use anyhow::Context;
use atlas_router_core::Alpha;
use atlas_router_offline::figures::{dollars, percent};
use atlas_router_policy::Mode;
use atlas_router_proto::v1::{self, route_event::Event, router_server::Router};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

/// For one query in process. A person is watching, and can give up sooner.
const LIMITS: Limits = Limits { routes_in_flight: 1, bytes_in_flight: usize::MAX, timeout: Duration::from_hours(1) };

#[derive(clap::Args)]
#[command(mut_arg("server", |server| server.conflicts_with_all(["profile", "pool"])))]
pub struct Route {
    /// The query
    text: String,
    #[command(flatten)]
    files: Files,
    /// From 0 (the best answer at any price) to 1 (the cheapest) [default: the tenant's, or 0.1]
    #[arg(long, allow_negative_numbers = true)]
    alpha: Option<Alpha>,
    /// The server's tenant to act as
    #[arg(long, requires = "server")]
    tenant: Option<String>,
    /// Override the gate
    #[arg(long, value_parser = mode())]
    mode: Option<Mode>,
    /// The most tokens that each call may write
    #[arg(long, value_name = "N")]
    max_output_tokens: Option<u32>,
    /// Start no call that is expected to take the cost past this
    #[arg(long, value_name = "DOLLARS", value_parser = amount)]
    max_cost: Option<f64>,
    #[command(flatten)]
    server: Server,
}

impl Route {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let request = v1::RouteRequest {
            query: self.text,
            alpha: self.alpha.map(Alpha::get),
            tenant: self.tenant.unwrap_or_default(),
            mode: mode_to_wire(self.mode),
            max_output_tokens: self.max_output_tokens,
            max_cost_usd: self.max_cost,
            ..Default::default()
        };
        let mut events = match self.server.address {
            Some(_) => self.server.router().await?.route_stream(request).await?.into_inner().boxed(),
            None => in_process(&self.files).await?.route_stream(tonic::Request::new(request)).await?.into_inner(),
        };
        loop {
            match events.try_next().await?.context("the answer broke off")?.event {
                Some(Event::Text(text)) if !out.json => write(&printable(&text))?,
                Some(Event::Done(response)) => return out.show(&as_json(&response), || account(&response)),
                _ => {}
            }
        }
    }
}

async fn in_process(files: &Files) -> anyhow::Result<RouterService> {
    let (profile, version) = files.own_profile()?.context("--pool needs a --profile: `profile` makes one")?;
    let pool = files.pool_for(&profile)?;
    let service = Arc::new(Service::new(Access::default(), LIMITS));
    service.deploy(Deployment::new(profile, pool, version, None).await?);
    Ok(RouterService::in_process(service))
}

fn name(pair: &Option<v1::Pair>) -> String {
    pair.as_ref().map(|pair| pair_from_wire(pair).to_string()).unwrap_or_default()
}

/// What follows the answer's text.
fn account(response: &v1::RouteResponse) -> String {
    let steps = response.steps.iter().map(|step| {
        let v1::Usage { input_tokens, output_tokens, estimated, .. } = step.usage.unwrap_or_default();
        let about = if estimated { "about " } else { "" };
        let failure = if step.error.is_empty() { "" } else { ", failed: " };
        match step.kind() {
            v1::StepKind::Think => format!("think: {}", step.note),
            _ => format!(
                "route: {}, {about}{input_tokens} tokens in and {output_tokens} out, {}, {:.0} ms{failure}{}",
                name(&step.pair),
                dollars(step.cost_usd),
                step.latency_ms,
                step.error
            ),
        }
    });
    let cut =
        if response.finish_reason == "stop" { String::new() } else { format!("\ncut    {}", response.finish_reason) };
    format!(
        "\n\npair   {}, with a confidence of {}{cut}\npath   {}, at alpha {}\ncost   {}\nsteps  {}",
        name(&response.pair),
        percent(response.confidence),
        path(response),
        Alpha::nearest(response.alpha),
        dollars(response.cost_usd),
        steps.collect::<Vec<_>>().join("\n       ")
    )
}

fn path(response: &v1::RouteResponse) -> String {
    response.path().as_str_name().trim_start_matches("PATH_").to_lowercase()
}

fn as_json(response: &v1::RouteResponse) -> Value {
    let steps = response.steps.iter().map(|step| {
        json!({
            "kind": if step.kind() == v1::StepKind::Think { "think" } else { "route" },
            "pair": step.pair.as_ref().map(pair_from_wire),
            "usage": usage_from_wire(step.usage.unwrap_or_default()),
            "cost_usd": step.cost_usd,
            "latency_ms": step.latency_ms,
            "error": step.error,
            "belief": step.belief,
            "note": step.note,
            "tool_calls": step.tool_calls,
        })
    });
    json!({
        "id": response.id,
        "answer": response.answer,
        "pair": response.pair.as_ref().map(pair_from_wire),
        "path": path(response),
        "alpha": response.alpha,
        "cluster": response.cluster,
        "novelty": response.novelty,
        "profile_version": response.profile_version,
        "cost_usd": response.cost_usd,
        "confidence": response.confidence,
        "finish_reason": response.finish_reason,
        "steps": steps.collect::<Vec<_>>(),
    })
}
