//! What a caller is sent: a message, the events of a stream, or an error.

use super::conversation::{input_of, write_tool_use};
use crate::{
    CallerError, Ending, Envelope, ResponseWriter,
    blocks::{Block, Blocks, Kind, Watcher},
    fields::{given, merged, named_event, object, patched, string, type_of},
    history::{marked_id, seal},
};
use atlas_router_core::{Citation, Delta, Dialect, FinishReason, Json, Raw, Reply, Usage};
use serde_json::json;

pub(super) struct MessageWriter {
    envelope: Envelope,
    blocks: Blocks<Events>,
}

impl ResponseWriter for MessageWriter {
    fn whole(&mut self, Ending { reply, usage, .. }: &Ending) -> Vec<u8> {
        let mut blocks = Blocks::new(Dialect::Anthropic, Content::default());
        reply.deltas().into_iter().for_each(|delta| blocks.add(delta));
        blocks.finish(!reply.tool_calls.is_empty());
        let content = blocks.watcher.0.into_iter().chain(self.calls(reply));
        self.message(Json::list(content), &write_stop(reply), *usage).to_bytes().into()
    }

    fn opening(&mut self) -> Vec<u8> {
        let unfinished = Json::of(&json!({"stop_reason": null, "stop_sequence": null}));
        let message = self.message(Json::list([]), &unfinished, self.envelope.usage);
        event("message_start", [("message", message)])
    }

    fn delta(&mut self, delta: Delta) -> Vec<u8> {
        self.blocks.add(delta);
        std::mem::take(&mut self.blocks.watcher.0)
    }

    fn keep_alive(&mut self) -> Vec<u8> {
        event("ping", [])
    }

    fn closing(&mut self, Ending { reply, usage, cost_usd }: &Ending) -> Vec<u8> {
        let first_index = self.blocks.finish(!reply.tool_calls.is_empty());
        let mut events = std::mem::take(&mut self.blocks.watcher);
        for (index, (block, call)) in (first_index..).zip(self.calls(reply).zip(&reply.tool_calls)) {
            events.start(index, patched(&block, &[("input", Some(Json::object([])))]));
            events.add(index, "input_json_delta", "partial_json", Json::of(input_of(call).as_str()));
            events.stop(index);
        }
        let end = [("delta", write_stop(reply)), ("usage", write_usage(*usage)), ("cost_usd", Json::of(cost_usd))];
        [events.0, event("message_delta", end), event("message_stop", [])].concat()
    }

    fn failure(&mut self, error: &CallerError) -> Vec<u8> {
        named_event("error", &write_error(error))
    }
}

impl MessageWriter {
    pub fn new(envelope: Envelope) -> Self {
        Self { envelope, blocks: Blocks::new(Dialect::Anthropic, Events::default()) }
    }

    fn message(&self, content: Json, stop: &Json, usage: Usage) -> Json {
        let message = object! {
            "id": Json::of(&self.envelope.id),
            "type": Json::of("message"),
            "role": Json::of("assistant"),
            "model": Json::of(&self.envelope.model),
            "content": content,
            "usage": write_usage(usage),
        };
        merged(&message, stop)
    }

    fn calls(&self, reply: &Reply) -> impl Iterator<Item = Json> {
        reply.tool_calls.iter().map(|call| write_tool_use(call, marked_id(&self.envelope.model, call)))
    }
}

/// The blocks of a whole message.
#[derive(Default)]
struct Content(Vec<Json>);

impl Watcher for Content {
    fn opened(&mut self, _: &Block) {}

    fn grew(&mut self, _: &Block, _: &str) {}

    fn closed(&mut self, block: Block) {
        let text = Json::of(&block.text);
        self.0.push(match (block.kind, opaque(&block)) {
            (_, Some(opaque)) => opaque,
            (Kind::Reasoning, None) => {
                object! {"type": Json::of("thinking"), "thinking": text, "signature": signature(&block)}
            }
            (Kind::Text | Kind::Refusal, None) => {
                let citations = Json::list(block.citations.iter().map(write_citation));
                let citations = Some(citations).filter(|_| !block.citations.is_empty());
                given([("type", Some(Json::of("text"))), ("text", Some(text)), ("citations", citations)])
            }
        });
    }
}

/// Those of a stream that have not been taken yet.
#[derive(Default)]
struct Events(Vec<u8>);

impl Events {
    fn start(&mut self, index: usize, block: Json) {
        self.0.extend(event("content_block_start", [("index", Json::of(&index)), ("content_block", block)]));
    }

    fn add(&mut self, index: usize, kind: &str, name: &str, value: Json) {
        let delta = Json::object([("type", Json::of(kind)), (name, value)]);
        self.0.extend(event("content_block_delta", [("index", Json::of(&index)), ("delta", delta)]));
    }

    fn stop(&mut self, index: usize) {
        self.0.extend(event("content_block_stop", [("index", Json::of(&index))]));
    }
}

impl Watcher for Events {
    fn opened(&mut self, block: &Block) {
        let empty = match block.kind {
            Kind::Reasoning => json!({"type": "thinking", "thinking": "", "signature": ""}),
            Kind::Text | Kind::Refusal => json!({"type": "text", "text": ""}),
        };
        self.start(block.index, opaque(block).unwrap_or_else(|| Json::of(&empty)));
    }

    fn grew(&mut self, block: &Block, text: &str) {
        match block.kind {
            Kind::Reasoning => self.add(block.index, "thinking_delta", "thinking", Json::of(text)),
            Kind::Text | Kind::Refusal => self.add(block.index, "text_delta", "text", Json::of(text)),
        }
    }

    fn closed(&mut self, block: Block) {
        if block.kind == Kind::Reasoning && opaque(&block).is_none() {
            self.add(block.index, "signature_delta", "signature", signature(&block));
        }
        for citation in &block.citations {
            self.add(block.index, "citations_delta", "citation", write_citation(citation));
        }
        self.stop(block.index);
    }
}

/// Reasoning that has no words, as the block that carries it.
fn opaque(block: &Block) -> Option<Json> {
    let reasoned = block.reasoned.as_ref().filter(|_| block.text.is_empty())?;
    match reasoned.of(Dialect::Anthropic) {
        Some(own) => (type_of(own) != "thinking").then(|| own.clone()),
        None => Some(object! {"type": Json::of("redacted_thinking"), "data": seal(reasoned)}),
    }
}

fn signature(block: &Block) -> Json {
    let reasoned = block.reasoned.clone().unwrap_or_else(Raw::no_reasoning);
    match reasoned.of(Dialect::Anthropic) {
        Some(own) => Json::of(&string(own.field("signature"))),
        None => seal(&reasoned),
    }
}

fn write_citation(Citation { url, title, original, .. }: &Citation) -> Json {
    original.of(Dialect::Anthropic).cloned().unwrap_or_else(|| {
        let kind = "web_search_result_location";
        Json::of(&json!({"type": kind, "url": url, "title": title, "cited_text": "", "encrypted_index": ""}))
    })
}

fn write_stop(reply: &Reply) -> Json {
    let refusal = reply.refusal();
    let reason = match &reply.finish_reason {
        FinishReason::Length => "max_tokens",
        FinishReason::FullWindow => "model_context_window_exceeded",
        FinishReason::ContentFilter => "refusal",
        _ if !refusal.is_empty() => "refusal",
        FinishReason::Other(reason) if matches!(reason.as_str(), "pause_turn" | "compaction") => reason,
        // It is the one reason by which clients know that a reply is not whole.
        FinishReason::Other(_) => "max_tokens",
        _ if !reply.tool_calls.is_empty() => "tool_use",
        FinishReason::StopSequence(_) => "stop_sequence",
        _ => "end_turn",
    };
    let sequence = if let FinishReason::StopSequence(sequence) = &reply.finish_reason { Some(sequence) } else { None };
    let details = (!refusal.is_empty()).then(|| json!({"type": "refusal", "explanation": refusal}));
    Json::of(&json!({"stop_reason": reason, "stop_sequence": sequence, "stop_details": details}))
}

fn write_usage(usage: Usage) -> Json {
    Json::of(&json!({
        "input_tokens": usage.input_tokens.saturating_sub(usage.cached_tokens + usage.cache_write_tokens),
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        "estimated": usage.estimated,
    }))
}

fn event<const N: usize>(kind: &str, fields: [(&str, Json); N]) -> Vec<u8> {
    named_event(kind, &Json::object([("type", Json::of(kind))].into_iter().chain(fields)))
}

pub(super) fn write_error(CallerError { status, code, message, cost_usd, .. }: &CallerError) -> Json {
    let kind = match status {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        400..500 => "invalid_request_error",
        503 => "overloaded_error",
        504 => "timeout_error",
        _ => "api_error",
    };
    Json::of(&json!({"type": "error", "error": {"type": kind, "message": message, "code": code}, "cost_usd": cost_usd}))
}
