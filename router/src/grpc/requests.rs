//! From wire messages to requests.

use super::tools;
use crate::{
    control::Grade,
    refusal::{Cause, Result, require},
    service::{Attempt, Deployment, Request, RequestOptions},
    tenant::Tenant,
};
use atlas_router_core::{Content, FinishReason, Message, Pair, Parameters, Part, Prompt, Reply, Role, Usage};
use atlas_router_policy::Mode;
use atlas_router_proto::v1::{self, content_part};
use std::time::Duration;
use tonic::metadata::MetadataMap;

/// A caller's deadline is met this share of it early, and this long at most, so that the answer or the bill arrives.
const DEADLINE_MARGIN_DIVISOR: u32 = 10;
const MAX_DEADLINE_MARGIN: Duration = Duration::from_millis(100);

fn header<'a>(metadata: &'a MetadataMap, name: &str) -> Option<&'a str> {
    metadata.get(name)?.to_str().ok()
}

pub(super) fn route(
    wire: v1::RouteRequest,
    metadata: &MetadataMap,
    tenant: &Tenant,
    deployment: &Deployment,
) -> Result<Request> {
    let parameters = Parameters {
        max_output_tokens: wire.max_output_tokens,
        temperature: wire.temperature,
        stop: wire.stop,
        traceparent: header(metadata, "traceparent").map(str::to_owned),
        session: Some(wire.session).filter(|session| !session.is_empty()),
        ..tools::parameters(wire.tools, &wire.tool_choice)?
    };
    let prompt = Prompt { messages: conversation(wire.query, wire.messages)?, parameters };
    let options = RequestOptions {
        model: wire.model,
        alpha: wire.alpha,
        mode: mode(wire.mode)?,
        max_cost_usd: wire.max_cost_usd,
        max_latency_ms: wire.max_latency_ms,
        stream_reasoning: wire.stream_reasoning,
        timeout: timeout(metadata),
        bars_writes: false,
    };
    Request::new(prompt, options, tenant, deployment)
}

/// Decide takes some of the fields of Route.
pub(super) fn as_route(wire: v1::DecideRequest) -> v1::RouteRequest {
    let v1::DecideRequest {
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
    } = wire;
    v1::RouteRequest {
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
        ..Default::default()
    }
}

pub(super) fn attempt(wire: v1::Attempt) -> Result<Attempt> {
    let pair = wire.pair.as_ref().ok_or_else(|| Cause::Invalid.because("each of `attempts` needs its `pair`"))?;
    let finish_reason = if wire.cut_short { FinishReason::Length } else { FinishReason::Stop };
    Ok(Attempt {
        pair: pair_from_wire(pair),
        reply: wire.reply.map(|text| Reply { finish_reason, ..Reply::from_text(text) }),
        usage: wire.usage.map(usage_from_wire),
    })
}

pub(super) fn grade(wire: &v1::FeedbackRequest) -> Result<Grade> {
    Ok(Grade {
        score: wire.score.ok_or_else(|| Cause::Invalid.because("`score` is required"))?,
        pair: wire.pair.as_ref().map(pair_from_wire),
        usage: wire.usage.map(usage_from_wire),
    })
}

pub fn pair_from_wire(pair: &v1::Pair) -> Pair {
    Pair::new(&pair.model, Some(&*pair.tool).filter(|tool| !tool.is_empty()))
}

pub fn usage_from_wire(v1::Usage { input_tokens, output_tokens, cached_tokens, estimated }: v1::Usage) -> Usage {
    Usage { input_tokens, output_tokens, cached_tokens, estimated, ..Usage::default() }
}

pub(super) fn mode(wire: i32) -> Result<Option<Mode>> {
    Ok(match v1::Mode::try_from(wire).map_err(|_| Cause::Invalid.because(format!("`mode` {wire} is not known")))? {
        v1::Mode::Unspecified => None,
        v1::Mode::Auto => Some(Mode::Auto),
        v1::Mode::Fast => Some(Mode::Fast),
        v1::Mode::Policy => Some(Mode::Policy),
        v1::Mode::Planner => Some(Mode::Planner),
    })
}

pub fn mode_to_wire(mode: Option<Mode>) -> i32 {
    let wire = match mode {
        None => v1::Mode::Unspecified,
        Some(Mode::Auto) => v1::Mode::Auto,
        Some(Mode::Fast) => v1::Mode::Fast,
        Some(Mode::Policy) => v1::Mode::Policy,
        Some(Mode::Planner) => v1::Mode::Planner,
    };
    wire.into()
}

fn conversation(query: String, messages: Vec<v1::Message>) -> Result<Vec<Message>> {
    require(query.is_empty() || messages.is_empty(), "give `query` or `messages`, not both")?;
    if messages.is_empty() {
        Ok(vec![Message::new(Role::User, query)])
    } else {
        messages.into_iter().map(message).collect()
    }
}

fn message(v1::Message { role, content, tool_calls, tool_call_id, sealed_reasoning }: v1::Message) -> Result<Message> {
    let role = Role::named(&role);
    require(!content.is_empty() || !tool_calls.is_empty() || role == Role::Tool, "each of `messages` needs `content`")?;
    require((role == Role::Tool) != tool_call_id.is_empty(), "the `role` tool and a `tool_call_id` go together")?;
    let has_called = !tool_calls.is_empty() || !sealed_reasoning.is_empty();
    require(role == Role::Assistant || !has_called, "only the `role` assistant has `tool_calls` and reasoning")?;
    let parts = content.into_iter().map(|piece| match piece.part {
        Some(content_part::Part::Text(text)) => Ok(Part::Text(text.into())),
        Some(content_part::Part::ImageUrl(url)) => Ok(Part::Image(url.into())),
        None => Err(Cause::Invalid.because("each part of `content` needs `text` or `image_url`")),
    });
    let content = Content {
        tool_calls: tool_calls.into_iter().map(tools::call).collect::<Result<_>>()?,
        tool_call_id: (role == Role::Tool).then(|| tool_call_id.into()),
        reasoning: sealed_reasoning.iter().map(|sealed| tools::reasoning(sealed)).collect::<Result<_>>()?,
        ..Content::new(role, parts.collect::<Result<_>>()?)
    };
    Ok(content.into())
}

fn timeout(metadata: &MetadataMap) -> Option<Duration> {
    let text = header(metadata, "grpc-timeout")?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count = u64::from(count.parse::<u32>().ok()?);
    let whole = match unit {
        "H" => Duration::from_hours(count),
        "M" => Duration::from_mins(count),
        "S" => Duration::from_secs(count),
        "m" => Duration::from_millis(count),
        "u" => Duration::from_micros(count),
        "n" => Duration::from_nanos(count),
        _ => return None,
    };
    Some(whole - (whole / DEADLINE_MARGIN_DIVISOR).min(MAX_DEADLINE_MARGIN))
}
