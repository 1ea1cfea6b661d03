//! What a caller is sent: a completion, the chunks of a stream, or an error.

use super::{
    reasoning::{ReasoningFields, USUAL_NAME},
    tool_calls::write_tool_call,
};
use crate::{
    CallerError, Ending, Envelope, ResponseWriter,
    fields::{object, patched, string},
    history::{marked_id, seal},
};
use atlas_router_core::{Citation, Delta, Dialect, Json, JsonWriter, Reply, Usage};
use serde_json::json;

pub(super) struct Completion {
    envelope: Envelope,
    /// An upstream of this dialect gets its reasoning back under the name that it gave it.
    reasoning_name: String,
}

impl ResponseWriter for Completion {
    fn whole(&mut self, Ending { reply, usage, .. }: &Ending) -> Vec<u8> {
        for (_, aside) in &reply.asides {
            self.note_name(aside);
        }
        self.write("chat.completion", |writer| {
            write_choice(writer, Some(reply), |writer| {
                writer.field("message").object(|writer| self.write_message(writer, reply));
            });
            write_usage(writer, *usage);
        })
    }

    fn opening(&mut self) -> Vec<u8> {
        self.chunk_with(|writer| writer.value(&json!({"role": "assistant", "content": ""})))
    }

    fn delta(&mut self, delta: Delta) -> Vec<u8> {
        self.note_name(&delta);
        let name = match delta {
            Delta::Text(_) => "content",
            Delta::Refusal(_) => "refusal",
            Delta::Reasoning(_) => &self.reasoning_name,
            // Clients join lists badly, so these are sent whole at the end.
            Delta::Start(_) | Delta::Reasoned(_) | Delta::Citation(_) => return Vec::new(),
        };
        self.chunk_with(|writer| writer.object(|writer| writer.field(name).value(delta.text())))
    }

    fn closing(&mut self, Ending { reply, usage, cost_usd }: &Ending) -> Vec<u8> {
        let mut events = Vec::new();
        let mut deltas: Vec<_> = late_fields(reply).into_iter().map(|field| Json::object([field])).collect();
        for (index, call) in self.calls(reply).enumerate() {
            deltas.push(object! {"tool_calls": Json::list([patched(&call, &[("index", Some(Json::of(&index)))])])});
        }
        for delta in deltas {
            // An event is one line.
            events.extend(self.chunk_with(|writer| writer.json(&delta.compact())));
        }
        events.extend(self.chunk(|writer| {
            write_choice(writer, Some(reply), |writer| writer.field("delta").object(|_| {}));
            writer.field("cost_usd").value(cost_usd);
        }));
        if self.envelope.include_usage {
            events.extend(self.chunk(|writer| {
                writer.field("choices").value(&json!([]));
                write_usage(writer, *usage);
            }));
        }
        events.extend(event(b"[DONE]"));
        events
    }

    fn failure(&mut self, error: &CallerError) -> Vec<u8> {
        event(write_error(error).as_str().as_bytes())
    }
}

impl Completion {
    pub fn new(envelope: Envelope) -> Self {
        Self { envelope, reasoning_name: USUAL_NAME.into() }
    }

    fn note_name(&mut self, delta: &Delta) {
        if let Delta::Start(opening) = delta
            && let Some(name) = opening.of(Dialect::Chat)
        {
            self.reasoning_name = string(Some(name.clone()));
        }
    }

    fn write_message(&self, writer: &mut JsonWriter, reply: &Reply) {
        writer.field("role").value("assistant");
        writer.field("content").value(&Some(&reply.text).filter(|text| !text.is_empty()));
        for (name, text) in [("refusal", reply.refusal()), (&self.reasoning_name, reply.reasoning())] {
            if !text.is_empty() {
                writer.field(name).value(&text);
            }
        }
        for (name, value) in late_fields(reply) {
            writer.field(name).json(&value);
        }
        if !reply.tool_calls.is_empty() {
            writer.field("tool_calls").list(self.calls(reply), |writer, call| writer.json(&call));
        }
    }

    fn calls(&self, reply: &Reply) -> impl Iterator<Item = Json> {
        reply.tool_calls.iter().map(|call| write_tool_call(call, marked_id(&self.envelope.model, call)))
    }

    fn chunk_with(&self, write_delta: impl Fn(&mut JsonWriter)) -> Vec<u8> {
        self.chunk(|writer| write_choice(writer, None, |writer| write_delta(writer.field("delta"))))
    }

    fn chunk(&self, write_rest: impl FnOnce(&mut JsonWriter)) -> Vec<u8> {
        event(&self.write("chat.completion.chunk", write_rest))
    }

    fn write(&self, object: &str, write_rest: impl FnOnce(&mut JsonWriter)) -> Vec<u8> {
        let mut writer = JsonWriter::default();
        writer.object(|writer| {
            writer.field("id").value(&self.envelope.id);
            writer.field("object").value(object);
            writer.field("created").value(&self.envelope.created);
            writer.field("model").value(&self.envelope.model);
            write_rest(writer);
        });
        writer.finish().concat()
    }
}

/// The fields of a turn that no delta of text has carried: what its model wants back, and citations.
fn late_fields(reply: &Reply) -> Vec<(&'static str, Json)> {
    let is_tool_turn = !reply.tool_calls.is_empty();
    let mut own = ReasoningFields::default();
    let mut sealed = Vec::new();
    for (index, reasoned) in reply.reasoned().enumerate() {
        if let Some(fields) = reasoned.of(Dialect::Chat) {
            own.add(fields);
        } else if is_tool_turn {
            sealed.push(
                object! {"type": Json::of("reasoning.encrypted"), "data": seal(reasoned), "index": Json::of(&index)},
            );
        }
    }
    let mut fields = own.fields();
    // DeepSeek wants even an empty text back.
    fields.retain(|(name, _)| *name != own.name() || (is_tool_turn && !own.has_text()));
    if !sealed.is_empty() {
        fields.push(("reasoning_details", Json::list(sealed)));
    }
    if reply.citations().next().is_some() {
        fields.push(("annotations", Json::list(reply.citations().map(write_citation))));
    }
    fields
}

fn write_citation(Citation { url, title, span, original }: &Citation) -> Json {
    original.of(Dialect::Chat).cloned().unwrap_or_else(|| {
        let source = json!({"url": url, "title": title, "start_index": span.start, "end_index": span.end});
        Json::of(&json!({"type": "url_citation", "url_citation": source}))
    })
}

fn event(data: &[u8]) -> Vec<u8> {
    [b"data: ", data, b"\n\n"].concat()
}

/// `finished` is the reply, once it is whole.
fn write_choice(writer: &mut JsonWriter, finished: Option<&Reply>, write_turn: impl Fn(&mut JsonWriter)) {
    writer.field("choices").list([0], |writer, index| {
        writer.object(|writer| {
            writer.field("index").value(&index);
            write_turn(writer);
            writer.field("finish_reason").value(&finished.map(|reply| reply.finish_reason.label()));
        });
    });
}

fn write_usage(writer: &mut JsonWriter, usage: Usage) {
    writer.field("usage").object(|writer| {
        writer.field("prompt_tokens").value(&usage.input_tokens);
        writer.field("completion_tokens").value(&usage.output_tokens);
        writer.field("total_tokens").value(&usage.input_tokens.saturating_add(usage.output_tokens));
        writer.field("prompt_tokens_details").object(|writer| {
            writer.field("cached_tokens").value(&usage.cached_tokens);
            writer.field("cache_write_tokens").value(&usage.cache_write_tokens);
        });
        if usage.reasoning_tokens > 0 {
            writer.field("completion_tokens_details").value(&json!({"reasoning_tokens": usage.reasoning_tokens}));
        }
        writer.field("estimated").value(&usage.estimated);
    });
}

pub(super) fn write_error(CallerError { kind, code, message, cost_usd, .. }: &CallerError) -> Json {
    let error = json!({"message": message, "type": kind, "param": null, "code": code});
    Json::of(&json!({"error": error, "cost_usd": cost_usd}))
}
