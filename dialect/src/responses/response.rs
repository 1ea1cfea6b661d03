//! What a caller is sent: a response, or the events of a stream.

use super::{conversation::write_call, output::Output};
use crate::{
    CallerError, Ending, Envelope, ResponseWriter,
    blocks::Blocks,
    fields::{merged, object},
    history::marked_id,
};
use atlas_router_core::{Delta, Dialect, FinishReason, Json, Usage};
use serde_json::json;

pub(super) struct Response {
    envelope: Envelope,
    blocks: Blocks<Output>,
}

impl ResponseWriter for Response {
    fn whole(&mut self, ending: &Ending) -> Vec<u8> {
        ending.reply.deltas().into_iter().for_each(|delta| self.blocks.add(delta));
        let (_, response) = self.finish(ending);
        response.to_bytes().into()
    }

    fn opening(&mut self) -> Vec<u8> {
        let response = self.response("in_progress");
        let output = &mut self.blocks.watcher;
        output.begin_stream();
        output.send("response.created", [("response", response.clone())]);
        output.send("response.in_progress", [("response", response)]);
        output.take_events()
    }

    fn set_model(&mut self, model: &str) {
        self.envelope.model = model.into();
    }

    fn delta(&mut self, delta: Delta) -> Vec<u8> {
        self.blocks.add(delta);
        self.blocks.watcher.take_events()
    }

    fn keep_alive(&mut self) -> Vec<u8> {
        let response = merged(&self.response("in_progress"), &object! {"output": Json::list([])});
        self.blocks.watcher.send("response.in_progress", [("response", response)]);
        self.blocks.watcher.take_events()
    }

    fn closing(&mut self, ending: &Ending) -> Vec<u8> {
        let (status, response) = self.finish(ending);
        let output = &mut self.blocks.watcher;
        output.send(&format!("response.{status}"), [("response", response)]);
        output.take_events()
    }

    fn failure(&mut self, CallerError { kind, code, message, cost_usd, .. }: &CallerError) -> Vec<u8> {
        let error = Json::of(&json!({"type": kind, "code": code, "message": message, "param": null}));
        let response =
            merged(&self.response("failed"), &object! {"error": error.clone(), "cost_usd": Json::of(cost_usd)});
        let output = &mut self.blocks.watcher;
        // The specification has these at the top. OpenAI's server puts them under `error`, where its SDKs look.
        output.send(
            "error",
            [("code", Json::of(code)), ("message", Json::of(message)), ("param", Json::of(&())), ("error", error)],
        );
        output.send("response.failed", [("response", response)]);
        output.take_events()
    }
}

impl Response {
    pub fn new(envelope: Envelope) -> Self {
        Self { blocks: Blocks::new(Dialect::Responses, Output::new(&envelope.id)), envelope }
    }

    /// Returns the status too.
    fn finish(&mut self, Ending { reply, usage, cost_usd }: &Ending) -> (&'static str, Json) {
        self.blocks.finish(!reply.tool_calls.is_empty());
        let (status, details) = match &reply.finish_reason {
            FinishReason::Length | FinishReason::FullWindow => ("incomplete", json!({"reason": "max_output_tokens"})),
            FinishReason::ContentFilter => ("incomplete", json!({"reason": "content_filter"})),
            FinishReason::Other(reason) => ("incomplete", json!({"reason": reason})),
            _ => ("completed", json!(null)),
        };
        for (at, call) in reply.tool_calls.iter().enumerate() {
            let is_cut_off = status == "incomplete" && at + 1 == reply.tool_calls.len();
            self.blocks.watcher.add_call(&write_call(call, marked_id(&self.envelope.model, call)), is_cut_off);
        }
        let end = object! {"incomplete_details": Json::of(&details), "usage": write_usage(*usage), "cost_usd": Json::of(cost_usd)};
        (status, merged(&self.response(status), &end))
    }

    fn response(&self, status: &str) -> Json {
        let Envelope { id, model, created, .. } = &self.envelope;
        object! {
            "id": Json::of(id),
            "object": Json::of("response"),
            "created_at": Json::of(created),
            "status": Json::of(status),
            "model": Json::of(model),
            "output": Json::list(self.blocks.watcher.items.iter().cloned()),
            "error": Json::of(&()),
            "store": Json::of(&false),
            // Clients require these three. The request's own are not sent back.
            "tools": Json::list([]),
            "tool_choice": Json::of("auto"),
            "parallel_tool_calls": Json::of(&true),
        }
    }
}

fn write_usage(usage: Usage) -> Json {
    Json::of(&json!({
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens.saturating_add(usage.output_tokens),
        "estimated": usage.estimated,
    }))
}
