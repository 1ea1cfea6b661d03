//! From results to wire messages.

use super::tools::calling_turn;
use crate::service::{Decided, Event, NextAction, Routed, Step};
use atlas_router_core::{Citation, Delta, Message, Pair, Part, Usage};
use atlas_router_policy::Path;
use atlas_router_proto::v1::{self, content_part, route_event};

pub(super) fn routed(Routed { routing, reply, confidence, cost_usd, steps, .. }: Routed) -> v1::RouteResponse {
    let refusal = reply.refusal();
    v1::RouteResponse {
        message: calling_turn(&reply, &routing.pair().model),
        reasoning: reply.reasoning(),
        citations: reply.citations().map(citation).collect(),
        pair: Some(pair(routing.pair())),
        path: path(routing.path),
        alpha: routing.alpha.get(),
        cluster: routing.cluster as u32,
        novelty: routing.novelty.quantile,
        profile_version: routing.deployment.version.clone(),
        failed_checks: routing.checks.failed_labels(),
        id: routing.id,
        answer: reply.text + &refusal,
        refusal,
        cost_usd,
        steps: steps.into_iter().map(step).collect(),
        confidence: confidence.unwrap_or(0.0),
        finish_reason: reply.finish_reason.label().into(),
    }
}

pub(super) fn decided(Decided { routing, ranked }: Decided) -> v1::DecideResponse {
    let candidates = ranked.iter().map(|estimate| v1::Candidate {
        pair: Some(pair(routing.deployment.pair(estimate.pair))),
        expected_accuracy: estimate.accuracy,
        expected_cost_usd: estimate.cost,
        utility: estimate.utility,
        expected_latency_ms: estimate.latency_ms,
    });
    v1::DecideResponse {
        candidates: candidates.collect(),
        pair: Some(pair(routing.pair())),
        path: path(routing.path),
        alpha: routing.alpha.get(),
        cluster: routing.cluster as u32,
        novelty: routing.novelty.quantile,
        profile_version: routing.deployment.version.clone(),
        reason: routing.reason().into(),
        id: routing.id,
    }
}

pub(super) fn next_action(
    NextAction { ask, best, confidence, profile_version, alpha }: NextAction,
) -> v1::ThinkResponse {
    v1::ThinkResponse {
        ask: ask.iter().map(pair).collect(),
        best: best.map(|best| best as u32),
        confidence: confidence.unwrap_or(0.0),
        profile_version,
        alpha: alpha.get(),
    }
}

pub(super) fn event(event: Event) -> Option<v1::RouteEvent> {
    let event = match event {
        Event::Step(own) => route_event::Event::Step(step(own)),
        Event::Delta(Delta::Text(text) | Delta::Refusal(text)) => route_event::Event::Text(text),
        Event::Delta(Delta::Reasoning(reasoning)) => return Some(v1::RouteEvent { event: None, reasoning }),
        Event::Answering(_) | Event::Delta(_) => return None,
        Event::Done(own) => route_event::Event::Done(routed(*own)),
    };
    Some(v1::RouteEvent { event: Some(event), reasoning: String::new() })
}

pub(super) fn message(message: &Message) -> v1::Message {
    let image = |part: &Part| {
        if let Part::Image(url) = part { Some(content_part::Part::ImageUrl(url.to_string())) } else { None }
    };
    let parts = message.parts.iter().filter_map(image).chain([content_part::Part::Text(message.text().into())]);
    v1::Message {
        role: message.role.label().into(),
        content: parts.map(|part| v1::ContentPart { part: Some(part) }).collect(),
        ..Default::default()
    }
}

fn citation(Citation { url, title, span, .. }: &Citation) -> v1::Citation {
    v1::Citation { url: url.clone(), title: title.clone(), start: span.start as u64, end: span.end as u64 }
}

fn step(step: Step) -> v1::Step {
    let Usage { input_tokens, output_tokens, cached_tokens, estimated, .. } = step.usage;
    v1::Step {
        kind: if step.thought.is_some() { v1::StepKind::Think } else { v1::StepKind::Route }.into(),
        pair: step.pair.as_ref().map(pair),
        usage: Some(v1::Usage { input_tokens, output_tokens, cached_tokens, estimated }),
        cost_usd: step.cost_usd,
        latency_ms: step.latency.as_secs_f64() * 1e3,
        error: step.failure.map(|failure| failure.to_string()).unwrap_or_default(),
        belief: step.belief,
        note: step.thought.unwrap_or_default(),
        tool_calls: step.tool_calls,
        failed_checks: step.checks.failed_labels(),
    }
}

fn pair(pair: &Pair) -> v1::Pair {
    v1::Pair { model: pair.model.clone(), tool: pair.tool.clone().unwrap_or_default() }
}

fn path(path: Path) -> i32 {
    match path {
        Path::Fast => v1::Path::Fast,
        Path::Policy => v1::Path::Policy,
        Path::Planner => v1::Path::Planner,
        Path::Fallback => v1::Path::Fallback,
        Path::Named => v1::Path::Named,
        Path::Control => v1::Path::Control,
        Path::Task => v1::Path::Task,
    }
    .into()
}
