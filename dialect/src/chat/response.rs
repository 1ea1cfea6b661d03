//! What a caller is sent: a completion, the chunks of a stream, or an error.

use super::own;
use crate::writer::Writer;
use atlas_router_core::{ModelMark, Reply, ToolCall, Usage};
use serde_json::json;

/// What a completion and each of its chunks begin with.
pub struct Envelope {
    pub id: String,
    pub model: String,
    /// Seconds since 1970.
    pub created: i64,
}

impl Envelope {
    pub fn completion(&self, reply: &Reply, usage: Usage) -> Vec<u8> {
        self.write("chat.completion", |writer| {
            write_choice(writer, Some(reply), |writer| {
                writer.field("message").object(|writer| {
                    writer.field("role").value("assistant");
                    writer.field("content").value(&Some(&reply.text).filter(|text| !text.is_empty()));
                    if !reply.tool_calls.is_empty() {
                        writer.field("tool_calls").list(reply.tool_calls.iter().enumerate(), |writer, call| {
                            self.write_call(writer, call, false)
                        });
                    }
                });
            });
            write_usage(writer, usage);
        })
    }

    /// The first event of a stream. This and the others come with their framing.
    pub fn opening(&self) -> Vec<u8> {
        self.delta(|writer| writer.value(&json!({"role": "assistant", "content": ""})))
    }

    pub fn text(&self, text: &str) -> Vec<u8> {
        self.delta(|writer| writer.object(|writer| writer.field("content").value(text)))
    }

    /// What follows the text. `usage` is given if the caller asked for it.
    pub fn closing(&self, reply: &Reply, cost_usd: f64, usage: Option<Usage>) -> Vec<u8> {
        let mut events = Vec::new();
        for (index, call) in reply.tool_calls.iter().enumerate() {
            events.extend(self.delta(|writer| {
                let write_call = |writer: &mut Writer, call| self.write_call(writer, (index, call), true);
                writer.object(|writer| writer.field("tool_calls").list([call], write_call));
            }));
        }
        events.extend(self.chunk(|writer| {
            write_choice(writer, Some(reply), |writer| writer.field("delta").object(|_| {}));
            writer.field("cost_usd").value(&cost_usd);
        }));
        if let Some(usage) = usage {
            events.extend(self.chunk(|writer| {
                writer.field("choices").value(&json!([]));
                write_usage(writer, usage);
            }));
        }
        events.extend(event(b"[DONE]"));
        events
    }

    /// Ends a stream that has failed.
    pub fn failure(&self, error: &[u8]) -> Vec<u8> {
        event(error)
    }

    /// `index` is its place among the reply's calls, which only a stream shows.
    fn write_call(&self, writer: &mut Writer, (index, call): (usize, &ToolCall), is_streamed: bool) {
        // Without an id the call could carry no mark, and could not be answered.
        let id = if call.id.to_str().is_empty() { format!("call_{index}") } else { call.id.to_string() };
        writer.object(|writer| {
            writer.field("id").value(&ModelMark::of(&self.model).added_to(&id));
            // An event is one line.
            for (name, value) in own(&call.original).compact().fields().filter(|(name, _)| name.to_str() != "id") {
                writer.field(&name.to_str()).json(&value);
            }
            if is_streamed {
                writer.field("index").value(&index);
            }
        });
    }

    fn delta(&self, write_delta: impl Fn(&mut Writer)) -> Vec<u8> {
        self.chunk(|writer| write_choice(writer, None, |writer| write_delta(writer.field("delta"))))
    }

    fn chunk(&self, write_rest: impl FnOnce(&mut Writer)) -> Vec<u8> {
        event(&self.write("chat.completion.chunk", write_rest))
    }

    fn write(&self, object: &str, write_rest: impl FnOnce(&mut Writer)) -> Vec<u8> {
        let mut writer = Writer::default();
        writer.object(|writer| {
            writer.field("id").value(&self.id);
            writer.field("object").value(object);
            writer.field("created").value(&self.created);
            writer.field("model").value(&self.model);
            write_rest(writer);
        });
        writer.finish().concat()
    }
}

fn event(data: &[u8]) -> Vec<u8> {
    [b"data: ", data, b"\n\n"].concat()
}

/// `finished` is the reply, once it is whole.
fn write_choice(writer: &mut Writer, finished: Option<&Reply>, write_turn: impl Fn(&mut Writer)) {
    writer.field("choices").list([0], |writer, index| {
        writer.object(|writer| {
            writer.field("index").value(&index);
            write_turn(writer);
            writer.field("finish_reason").value(&finished.map(|reply| reply.finish_reason.label()));
        });
    });
}

fn write_usage(writer: &mut Writer, usage: Usage) {
    writer.field("usage").object(|writer| {
        writer.field("prompt_tokens").value(&usage.input_tokens);
        writer.field("completion_tokens").value(&usage.output_tokens);
        writer.field("total_tokens").value(&usage.input_tokens.saturating_add(usage.output_tokens));
        writer
            .field("prompt_tokens_details")
            .object(|writer| writer.field("cached_tokens").value(&usage.cached_tokens));
        writer.field("estimated").value(&usage.estimated);
    });
}

pub fn write_error(message: &str, kind: &str, code: &str, cost_usd: f64) -> Vec<u8> {
    let error = json!({"message": message, "type": kind, "param": null, "code": code});
    json!({"error": error, "cost_usd": cost_usd}).to_string().into()
}
