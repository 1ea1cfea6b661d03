//! An upstream's reply, whole or as the data of server-sent events.

use super::{raw, request::read_tool_use};
use crate::{
    ReplyReader,
    allowance::ReplyPieces,
    error::read_error_in_reply,
    fields::{items, object, patched, read_finish_reason, reply_object, string, type_of},
    usage::read_anthropic_usage,
};
use atlas_router_core::{Chunk, Citation, Delta, Failure, FailureKind, FinishReason, Json, ToolCall};
use bytes::Bytes;
use std::collections::BTreeMap;

const EXPECTED: &str = "a message";
/// Several times what Anthropic and its gateways send.
const MAX_USAGE_FIELDS: usize = 64;

#[derive(Default)]
pub(super) struct Reader {
    open: Vec<OpenBlock>,
    /// A stream gives some counts at its start, and others at its end.
    usage: Option<Json>,
    /// Of the reply's text so far.
    chars: usize,
    pieces: ReplyPieces,
}

struct OpenBlock {
    index: Option<u64>,
    kind: String,
    start: Json,
    first_char: usize,
    thinking: String,
    signature: String,
    input: String,
    citations: Vec<Json>,
}

impl ReplyReader for Reader {
    fn read_whole(&mut self, body: Bytes) -> Result<Chunk, Failure> {
        let message = reply_object(body, EXPECTED)?;
        let [content, usage, error] = message.pick(["content", "usage", "error"]);
        let mut chunk = Chunk::default();
        self.add_usage(usage, &mut chunk);
        if let Some(error) = error {
            return Ok(Chunk { error: Some(read_error_in_reply(&error)), ..chunk });
        }
        let wrong = || FailureKind::Broken.because("the reply is not a message: it has no `content` (check dialect)");
        for block in content.ok_or_else(wrong)?.items() {
            if block.field("input").is_some() {
                chunk.tool_call_text += read_tool_use(block.clone()).arguments.as_written();
            }
            self.start(None, block, &mut chunk)?;
            self.close(|_| true, &mut chunk);
        }
        read_stop(&message, &mut chunk);
        Ok(chunk)
    }

    fn read_event(&mut self, data: String) -> Result<Chunk, Failure> {
        let mut chunk = Chunk::default();
        if matches!(data.trim(), "" | "[DONE]") {
            return Ok(chunk);
        }
        let [kind, index, message, block, delta, usage, error] = reply_object(data, EXPECTED)?.pick([
            "type",
            "index",
            "message",
            "content_block",
            "delta",
            "usage",
            "error",
        ]);
        let index = index.and_then(|index| index.scalar());
        self.add_usage(usage.or_else(|| message?.field("usage")), &mut chunk);
        chunk.error = error.as_ref().map(read_error_in_reply);
        match (string(kind).as_str(), block.or(delta)) {
            ("content_block_start", Some(block)) => self.start(index, block, &mut chunk)?,
            ("content_block_delta", Some(delta)) => self.grow(index, &delta, &mut chunk)?,
            ("content_block_stop", _) => self.close(|block| block.index == index, &mut chunk),
            ("message_delta", Some(delta)) if delta.field("stop_reason").is_some() => {
                self.close(|_| true, &mut chunk);
                read_stop(&delta, &mut chunk);
            }
            ("message_stop", _) => {
                self.close(|_| true, &mut chunk);
                chunk.finish_reason = Some(FinishReason::Stop);
                chunk.is_last = true;
            }
            _ => {}
        }
        Ok(chunk)
    }
}

impl Reader {
    fn add_usage(&mut self, more: Option<Json>, chunk: &mut Chunk) {
        let Some(more) = more else { return };
        let usage = match &self.usage {
            Some(earlier) => {
                let mut fields = BTreeMap::new();
                for usage in [earlier, &more] {
                    let given = usage.fields().filter(|(_, value)| !value.is_null()).take(MAX_USAGE_FIELDS);
                    fields.extend(given.map(|(name, value)| (name.to_string(), value)));
                }
                Json::object(fields.iter().map(|(name, value)| (name.as_str(), value.clone())))
            }
            None => more,
        };
        chunk.usage = Some(read_anthropic_usage(&usage));
        self.usage = Some(usage);
    }

    fn start(&mut self, index: Option<u64>, start: Json, chunk: &mut Chunk) -> Result<(), Failure> {
        self.pieces.take()?;
        // Some servers stop their blocks only at the end.
        self.close(|block| matches!(block.kind.as_str(), "text" | "thinking"), chunk);
        let kind = type_of(&start);
        chunk.deltas.push(Delta::Start(raw(object! {"type": Json::of(&kind)})));
        let citations = items(start.field("citations")).map(|citation| self.pieces.take().map(|()| citation));
        let citations = citations.collect::<Result<_, _>>()?;
        let has_words = matches!(kind.as_str(), "text" | "thinking");
        self.open.push(OpenBlock {
            index,
            kind,
            start: start.clone(),
            first_char: self.chars,
            thinking: String::new(),
            signature: String::new(),
            input: String::new(),
            citations,
        });
        if has_words {
            return self.grow(index, &start, chunk);
        }
        chunk.held_bytes += start.as_str().len();
        chunk.tool_call_text += &string(start.field("name"));
        Ok(())
    }

    fn grow(&mut self, index: Option<u64>, delta: &Json, chunk: &mut Chunk) -> Result<(), Failure> {
        let unopened = || FailureKind::Broken.because("the stream adds to a block that it has not started");
        let block = self.open.iter_mut().rfind(|block| block.index == index).ok_or_else(unopened)?;
        let [text, thinking, signature, input] =
            delta.pick(["text", "thinking", "signature", "partial_json"]).map(string);
        self.chars += text.chars().count();
        block.thinking += &thinking;
        block.signature += &signature;
        block.input += &input;
        chunk.held_bytes += signature.len();
        chunk.tool_call_text += &input;
        chunk.write(Delta::Reasoning, thinking);
        chunk.write(Delta::Text, text);
        if block.kind == "compaction" {
            self.pieces.take()?;
            chunk.held_bytes += delta.as_str().len();
            block.start = patched(delta, &[("type", Some(Json::of(&block.kind)))]);
        }
        if let Some(citation) = delta.field("citation") {
            self.pieces.take()?;
            chunk.held_bytes += citation.as_str().len();
            block.citations.push(citation);
        }
        Ok(())
    }

    fn close(&mut self, is_done: impl Fn(&OpenBlock) -> bool, chunk: &mut Chunk) {
        for block in self.open.extract_if(.., |block| is_done(block)) {
            match block.kind.as_str() {
                "text" => {
                    let cite = |citation| read_citation(citation, block.first_char..self.chars);
                    chunk.deltas.extend(block.citations.iter().cloned().map(cite));
                }
                "tool_use" => chunk.tool_calls.push(block.into_call()),
                _ => chunk.deltas.push(Delta::Reasoned(raw(block.whole()))),
            }
        }
    }
}

impl OpenBlock {
    fn whole(&self) -> Json {
        if self.kind == "thinking" {
            let [thinking, signature] = [&self.thinking, &self.signature].map(|text| Some(Json::of(text)));
            return patched(&self.start, &[("thinking", thinking), ("signature", signature)]);
        }
        match Json::parse(self.input.clone()) {
            Ok(input) => patched(&self.start, &[("input", Some(input))]),
            Err(_) => self.start.clone(),
        }
    }

    fn into_call(self) -> ToolCall {
        let call = read_tool_use(self.whole());
        let was_cut_short = !self.input.trim().is_empty() && call.arguments.as_written() != self.input.trim();
        if was_cut_short { ToolCall { arguments: self.input.into(), original: None, ..call } } else { call }
    }
}

fn read_citation(citation: Json, span: std::ops::Range<usize>) -> Delta {
    let [url, source, title, document_title] = citation.pick(["url", "source", "title", "document_title"]);
    let [url, title] = [url.or(source), title.or(document_title)].map(string);
    Delta::Citation(Box::new(Citation { url, title, span, original: raw(citation) }))
}

fn read_stop(holder: &Json, chunk: &mut Chunk) {
    let [reason, sequence, details] = holder.pick(["stop_reason", "stop_sequence", "stop_details"]);
    chunk.finish_reason = Some(match string(reason).as_str() {
        "stop_sequence" => FinishReason::StopSequence(string(sequence)),
        "max_tokens" => FinishReason::Length,
        "model_context_window_exceeded" => FinishReason::FullWindow,
        "tool_use" => FinishReason::ToolCalls,
        "refusal" => {
            chunk.write(Delta::Refusal, string(details.and_then(|details| details.field("explanation"))));
            FinishReason::ContentFilter
        }
        "" => FinishReason::Stop,
        other => read_finish_reason(other),
    });
}
