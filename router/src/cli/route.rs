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
use atlas_router_core::{Alpha, image};
use atlas_router_offline::figures::{dollars, percent};
use atlas_router_policy::Mode;
use atlas_router_proto::v1::{self, content_part::Part, route_event::Event, router_server::Router};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

/// For one query in process. A person is watching, and can give up sooner.
const LIMITS: Limits = Limits { routes_in_flight: 1, bytes_in_flight: usize::MAX, timeout: Duration::from_hours(1) };

#[derive(clap::Args)]
#[command(mut_arg("server", |server| server.conflicts_with_all(["profile", "pool"])))]
pub struct RouteArgs {
    /// The query
    text: String,
    /// An image to send with it
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    #[command(flatten)]
    files: Files,
    /// Call this model of the pool, with no routing
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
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
    /// Put slower pairs last, and let the policy start no call that would end later
    #[arg(long, value_name = "MS", value_parser = amount)]
    max_latency_ms: Option<f64>,
    #[command(flatten)]
    server: Server,
}

impl RouteArgs {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let asked = match &self.image {
            Some(file) => with_image(self.text, file).with_context(|| file.display().to_string())?,
            None => v1::RouteRequest { query: self.text, ..Default::default() },
        };
        let request = v1::RouteRequest {
            model: self.model.clone().unwrap_or_default(),
            alpha: self.alpha.map(Alpha::get),
            tenant: self.tenant.unwrap_or_default(),
            mode: mode_to_wire(self.mode),
            max_output_tokens: self.max_output_tokens,
            max_cost_usd: self.max_cost,
            max_latency_ms: self.max_latency_ms,
            ..asked
        };
        let mut events = if self.server.address.is_some() {
            let mut client = self.server.router().await?;
            client.route_stream(request).await?.into_inner().boxed()
        } else {
            let service = in_process(&self.files, self.model.is_some()).await?;
            service.route_stream(tonic::Request::new(request)).await?.into_inner()
        };
        loop {
            let next = events.try_next().await?.context("the answer broke off")?;
            match next.event {
                Some(Event::Text(text)) if !out.json => write(&printable(&text))?,
                Some(Event::Done(response)) => return out.show(&as_json(&response), || footer(&response)),
                _ => {}
            }
        }
    }
}

fn with_image(text: String, file: &Path) -> anyhow::Result<v1::RouteRequest> {
    let parts = [Part::ImageUrl(image::to_url(&std::fs::read(file)?).map_err(anyhow::Error::msg)?), Part::Text(text)];
    let content = parts.map(|part| v1::ContentPart { part: Some(part) }).into();
    Ok(v1::RouteRequest {
        messages: vec![v1::Message { role: "user".into(), content, ..Default::default() }],
        ..Default::default()
    })
}

async fn in_process(files: &Files, names_model: bool) -> anyhow::Result<RouterService> {
    let deployment = match files.own_profile()? {
        Some((profile, version)) => files.deployment(profile, version, None).await?,
        None if names_model => files.pool_alone(None)?,
        None => anyhow::bail!("--pool needs a --profile, which `profile` makes, or a --model"),
    };
    Ok(RouterService::in_process(in_process_service(deployment)))
}

pub(super) fn in_process_service(deployment: Deployment) -> Arc<Service> {
    let service = Arc::new(Service::new(Access::default(), LIMITS));
    service.deploy(deployment);
    service
}

/// What follows the answer's text.
fn footer(response: &v1::RouteResponse) -> String {
    let mut lines = Vec::new();
    let confidence = match response.confidence {
        0.0 => String::new(),
        given => format!(", with a confidence of {}", percent(given)),
    };
    lines.push(format!("pair   {}{confidence}", pair_name(&response.pair)));
    for v1::Citation { title, url, .. } in &response.citations {
        lines.push(if title == url { format!("source {url}") } else { format!("source {title} {url}") });
    }
    if response.finish_reason != "stop" {
        lines.push(format!("cut    {}", response.finish_reason));
    }
    lines.push(format!("path   {}, at alpha {}", path_name(response), Alpha::nearest(response.alpha)));
    lines.push(format!("cost   {}", dollars(response.cost_usd)));
    lines.push(format!("id     {}", response.id));
    let steps: Vec<String> = response.steps.iter().map(step_line).collect();
    lines.push(format!("steps  {}", steps.join("\n       ")));
    format!("\n\n{}", lines.join("\n"))
}

fn step_line(step: &v1::Step) -> String {
    if step.kind() == v1::StepKind::Think {
        let broken = if step.error.is_empty() { String::new() } else { format!(" ({})", step.error) };
        return format!("think: {}{broken}", printable(&step.note));
    }
    let pair = pair_name(&step.pair);
    let usage = step.usage.unwrap_or_default();
    let about = if usage.estimated { "about " } else { "" };
    let tokens = format!("{about}{} tokens in and {} out", usage.input_tokens, usage.output_tokens);
    let cost = dollars(step.cost_usd);
    let line = format!("route: {pair}, {tokens}, {cost}, {:.0} ms", step.latency_ms);
    if step.error.is_empty() { line } else { format!("{line}, failed: {}", step.error) }
}

fn pair_name(pair: &Option<v1::Pair>) -> String {
    match pair {
        Some(pair) => pair_from_wire(pair).to_string(),
        None => String::new(),
    }
}

fn path_name(response: &v1::RouteResponse) -> String {
    response.path().as_str_name().trim_start_matches("PATH_").to_lowercase()
}

fn step_as_json(step: &v1::Step) -> Value {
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
        "failed_checks": step.failed_checks,
    })
}

fn as_json(response: &v1::RouteResponse) -> Value {
    let steps: Vec<Value> = response.steps.iter().map(step_as_json).collect();
    let citation = |source: &v1::Citation| json!({"url": source.url, "title": source.title, "start": source.start, "end": source.end});
    let citations: Vec<Value> = response.citations.iter().map(citation).collect();
    json!({
        "id": response.id,
        "answer": response.answer,
        "pair": response.pair.as_ref().map(pair_from_wire),
        "path": path_name(response),
        "alpha": response.alpha,
        "cluster": response.cluster,
        "novelty": response.novelty,
        "profile_version": response.profile_version,
        "cost_usd": response.cost_usd,
        "confidence": response.confidence,
        "finish_reason": response.finish_reason,
        "reasoning": response.reasoning,
        "refusal": response.refusal,
        "citations": citations,
        "failed_checks": response.failed_checks,
        "steps": steps,
    })
}
