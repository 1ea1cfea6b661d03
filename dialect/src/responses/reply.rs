//! An upstream's reply, whole or as the data of server-sent events.

use super::{raw, request::read_call};
use crate::{
    ReplyReader,
    allowance::ReplyPieces,
    error::read_error_in_reply,
    fields::{given, items, read_finish_reason, reply_object, string, type_of},
    usage::{RESPONSES_NAMES, read_usage},
};
use atlas_router_core::{Chunk, Citation, Delta, Failure, FailureKind, FinishReason, Json};
use bytes::Bytes;

const EXPECTED: &str = "a response";
/// Between the parts of a summary of reasoning.
const PARAGRAPH_BREAK: &str = "\n\n";

#[derive(Default)]
pub(super) struct Reader {
    /// What has come in deltas is not read again from the whole item.
    streamed: Streamed,
    has_items: bool,
    has_calls: bool,
    /// Of the text of the items that are whole.
    chars: usize,
    pieces: ReplyPieces,
}

#[derive(Default)]
struct Streamed {
    message: bool,
    reasoning: bool,
    arguments: bool,
}

impl ReplyReader for Reader {
    fn read_whole(&mut self, body: Bytes) -> Result<Chunk, Failure> {
        let response = reply_object(body, EXPECTED)?;
        if response.pick(["output", "error"]) == [None, None] {
            return Err(FailureKind::Broken.because("the reply is not a response: it has no `output` (check dialect)"));
        }
        self.read_response(&response)
    }

    fn read_event(&mut self, data: String) -> Result<Chunk, Failure> {
        let mut chunk = Chunk::default();
        if matches!(data.trim(), "" | "[DONE]") {
            return Ok(chunk);
        }
        let event = reply_object(data, EXPECTED)?;
        let [kind, delta, item, response, error] = event.pick(["type", "delta", "item", "response", "error"]);
        let kind = string(kind);
        if kind == "error" || error.is_some() {
            return Ok(Chunk { error: Some(read_error_in_reply(&error.unwrap_or(event))), ..chunk });
        }
        match (kind.trim_start_matches("response."), item.or(response)) {
            ("output_item.added", Some(item)) => self.start(&item, &mut chunk)?,
            ("output_item.done", Some(item)) => self.read_item(item, &mut chunk)?,
            ("completed" | "incomplete" | "failed", Some(response)) => return self.read_response(&response),
            ("reasoning_summary_part.added", _)
                if event.field("summary_index").is_some_and(|at| at.as_str() != "0") =>
            {
                chunk.write(Delta::Reasoning, PARAGRAPH_BREAK.into());
            }
            (kind, _) => self.read_delta(kind, string(delta), &mut chunk),
        }
        Ok(chunk)
    }
}

impl Reader {
    fn read_delta(&mut self, kind: &str, text: String, chunk: &mut Chunk) {
        match kind {
            "output_text.delta" | "refusal.delta" => {
                self.streamed.message = true;
                chunk.write(if kind == "refusal.delta" { Delta::Refusal } else { Delta::Text }, text);
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                self.streamed.reasoning = true;
                chunk.write(Delta::Reasoning, text);
            }
            "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
                self.streamed.arguments = true;
                chunk.tool_call_text = text;
            }
            _ => {}
        }
    }

    fn read_response(&mut self, response: &Json) -> Result<Chunk, Failure> {
        let [output, usage, error, status, details] =
            response.pick(["output", "usage", "error", "status", "incomplete_details"]);
        let usage = usage.map(|usage| read_usage(&usage, RESPONSES_NAMES));
        let mut chunk = Chunk { usage, is_last: true, ..Chunk::default() };
        let status = string(status);
        if error.is_some() || status == "failed" {
            let error = error.unwrap_or_else(|| Json::of("the response has failed"));
            return Ok(Chunk { error: Some(read_error_in_reply(&error)), ..chunk });
        }
        let unread = if self.has_items { None } else { output };
        for item in items(unread) {
            if !self.streamed.message {
                self.start(&item, &mut chunk)?;
            }
            self.read_item(item, &mut chunk)?;
        }
        chunk.finish_reason = Some(match string(details.and_then(|details| details.field("reason"))).as_str() {
            "content_filter" => FinishReason::ContentFilter,
            _ if status == "incomplete" => FinishReason::Length,
            _ if !matches!(status.as_str(), "" | "completed") => read_finish_reason(&status),
            _ if self.has_calls => FinishReason::ToolCalls,
            _ => FinishReason::Stop,
        });
        Ok(chunk)
    }

    fn start(&mut self, item: &Json, chunk: &mut Chunk) -> Result<(), Failure> {
        self.pieces.take()?;
        let kept = ["type", "id", "phase"];
        chunk.deltas.push(Delta::Start(raw(given(kept.into_iter().zip(item.pick(kept))))));
        Ok(())
    }

    fn read_item(&mut self, item: Json, chunk: &mut Chunk) -> Result<(), Failure> {
        self.pieces.take()?;
        self.has_items = true;
        let [content, summary, call_id] = item.pick(["content", "summary", "call_id"]);
        if type_of(&item) == "message" {
            return items(content).try_for_each(|part| self.read_part(&part, chunk));
        }
        if call_id.is_some() {
            self.has_calls = true;
            chunk.held_bytes += item.as_str().len();
            let call = read_call(item);
            chunk.tool_call_text += &call.name.to_str();
            if !self.streamed.arguments {
                chunk.tool_call_text += &call.arguments.to_str();
            }
            chunk.tool_calls.push(call);
            return Ok(());
        }
        if !self.streamed.reasoning {
            let mut thoughts = String::new();
            for part in items(summary).chain(items(content)) {
                thoughts += if thoughts.is_empty() { "" } else { PARAGRAPH_BREAK };
                thoughts += &string(part.field("text"));
            }
            chunk.write(Delta::Reasoning, thoughts);
        }
        chunk.deltas.push(Delta::Reasoned(raw(item)));
        Ok(())
    }

    fn read_part(&mut self, part: &Json, chunk: &mut Chunk) -> Result<(), Failure> {
        self.pieces.take()?;
        let [text, refusal, annotations] = part.pick(["text", "refusal", "annotations"]);
        let text = string(text);
        let first_char = self.chars;
        self.chars += text.chars().count();
        if !self.streamed.message {
            chunk.write(Delta::Text, text);
            chunk.write(Delta::Refusal, string(refusal));
        }
        for annotation in items(annotations) {
            self.pieces.take()?;
            let [url, title, file, start, end] =
                annotation.pick(["url", "title", "filename", "start_index", "end_index"]);
            let in_reply =
                |index: Option<Json>| first_char.saturating_add(index.and_then(|at| at.scalar()).unwrap_or(0));
            let span = in_reply(start)..in_reply(end);
            let citation =
                Citation { url: string(url), title: string(title.or(file)), span, original: raw(annotation) };
            chunk.deltas.push(Delta::Citation(Box::new(citation)));
        }
        Ok(())
    }
}
