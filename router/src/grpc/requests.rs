//! From wire messages to requests.

use super::header;
use crate::{
    control::Grade,
    refusal::{Cause, Result, require},
    service::Request,
};
use atlas_router_core::{Content, Message, Pair, Parameters, Prompt, Usage};
use atlas_router_policy::Mode;
use atlas_router_proto::v1::{self, content_part::Part};
use serde_json::json;
use std::time::Duration;
use tonic::metadata::MetadataMap;

pub(super) fn route(wire: v1::RouteRequest, metadata: &MetadataMap) -> Result<Request> {
    let v1::RouteRequest { max_output_tokens, temperature, stop, max_cost_usd, .. } = wire;
    let traceparent = header(metadata, "traceparent").map(str::to_owned);
    let parameters = Parameters { max_output_tokens, temperature, stop, traceparent, ..Parameters::default() };
    let prompt = Prompt { messages: conversation(wire.query, wire.messages)?, parameters };
    Ok(Request { max_cost_usd, timeout: timeout(metadata), ..Request::new(prompt, wire.alpha, mode(wire.mode)?)? })
}

pub(super) fn decide(wire: v1::DecideRequest, metadata: &MetadataMap) -> Result<Request> {
    let parameters = Parameters { max_output_tokens: wire.max_output_tokens, ..Parameters::default() };
    let prompt = Prompt { messages: conversation(wire.query, wire.messages)?, parameters };
    Ok(Request { timeout: timeout(metadata), ..Request::new(prompt, wire.alpha, mode(wire.mode)?)? })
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
    Usage { input_tokens, output_tokens, cached_tokens, estimated }
}

pub(super) fn mode(wire: i32) -> Result<Option<Mode>> {
    Ok(match v1::Mode::try_from(wire).map_err(|_| Cause::Invalid.because(format!("`mode` {wire} is not known")))? {
        v1::Mode::Unspecified => None,
        v1::Mode::Auto => Some(Mode::Auto),
        v1::Mode::Fast => Some(Mode::Fast),
        v1::Mode::Policy => Some(Mode::Policy),
    })
}

pub fn mode_to_wire(mode: Option<Mode>) -> i32 {
    let wire = match mode {
        None => v1::Mode::Unspecified,
        Some(Mode::Auto) => v1::Mode::Auto,
        Some(Mode::Fast) => v1::Mode::Fast,
        Some(Mode::Policy) => v1::Mode::Policy,
    };
    wire.into()
}

fn conversation(query: String, messages: Vec<v1::Message>) -> Result<Vec<Message>> {
    require(query.is_empty() || messages.is_empty(), "give `query` or `messages`, not both")?;
    if messages.is_empty() {
        Ok(vec![Message::new("user", query)])
    } else {
        messages.into_iter().map(message).collect()
    }
}

fn message(v1::Message { role, mut content }: v1::Message) -> Result<Message> {
    require(role != "tool", "`role` must be system, developer, user or assistant")?;
    if let [v1::ContentPart { part: Some(Part::Text(text)) }] = content.as_mut_slice() {
        return Ok(Message::new(&role, std::mem::take(text)));
    }
    require(!content.is_empty(), "each of `messages` needs `content`")?;
    let parts = content.into_iter().map(|piece| match piece.part {
        Some(Part::Text(text)) => Ok(json!({"type": "text", "text": text})),
        Some(Part::ImageUrl(url)) => Ok(json!({"type": "image_url", "image_url": {"url": url}})),
        None => Err(Cause::Invalid.because("each part of `content` needs `text` or `image_url`")),
    });
    Ok(Message { role, content: Some(Content::Parts(parts.collect::<Result<_>>()?)), extra: Default::default() })
}

/// A little less than the caller's, so that the best answer so far, or the bill, arrives while it still listens.
fn timeout(metadata: &MetadataMap) -> Option<Duration> {
    let text = header(metadata, "grpc-timeout")?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count = u64::from(count.parse::<u32>().ok()?);
    let whole = match unit {
        "H" => Duration::from_secs(count * 3600),
        "M" => Duration::from_secs(count * 60),
        "S" => Duration::from_secs(count),
        "m" => Duration::from_millis(count),
        "u" => Duration::from_micros(count),
        "n" => Duration::from_nanos(count),
        _ => return None,
    };
    Some(whole - (whole / 10).min(Duration::from_millis(100)))
}
