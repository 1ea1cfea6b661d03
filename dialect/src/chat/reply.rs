//! An upstream's reply, whole or as the data of server-sent events.

use super::{
    raw,
    reasoning::{EXTRA_CONTENT, ReasoningFields},
    tool_calls::Assembler,
};
use crate::{
    ReplyReader,
    allowance::ReplyPieces,
    error::read_error_in_reply,
    fields::{given, items, read_finish_reason, reply_object, string, type_of},
    usage::{CHAT_NAMES, read_usage},
};
use atlas_router_core::{Chunk, Citation, Delta, Failure, FailureKind, FinishReason, Json};
use bytes::Bytes;

#[derive(Default)]
pub(super) struct Reader {
    tool_calls: Assembler,
    reasoning: ReasoningFields,
    /// Perplexity's addresses, which it repeats in every chunk.
    sources: Option<Json>,
    pieces: ReplyPieces,
    has_choice: bool,
}

impl ReplyReader for Reader {
    fn read_whole(&mut self, body: Bytes) -> Result<Chunk, Failure> {
        let mut chunk = self.read_completion(body)?;
        if !self.has_choice && chunk.error.is_none() {
            let cause = "the reply is not a chat completion: it has no `choices` (check dialect)";
            // The server has not refused the call, so it is billed.
            chunk.usage.get_or_insert_default();
            chunk.error = Some(FailureKind::Broken.because(cause));
        }
        chunk.finish_reason.get_or_insert(FinishReason::Stop);
        self.finish(chunk)
    }

    fn read_event(&mut self, data: String) -> Result<Chunk, Failure> {
        let chunk = match data.trim() {
            "" => Chunk::default(),
            "[DONE]" => Chunk { finish_reason: Some(FinishReason::Stop), is_last: true, ..Chunk::default() },
            _ => self.read_completion(data.into())?,
        };
        if chunk.finish_reason.is_some() { self.finish(chunk) } else { Ok(chunk) }
    }
}

impl Reader {
    fn read_completion(&mut self, body: Bytes) -> Result<Chunk, Failure> {
        let completion = reply_object(body, "a chat completion")?;
        let [choices, usage, error, sources] = completion.pick(["choices", "usage", "error", "citations"]);
        let mut chunk = Chunk { usage: usage.map(|usage| read_usage(&usage, CHAT_NAMES)), ..Chunk::default() };
        if let Some(error) = error {
            return Ok(Chunk { error: Some(read_error_in_reply(&error)), ..chunk });
        }
        let Some(choice) = items(choices).next() else { return Ok(chunk) };
        self.has_choice = true;
        let [delta, message, finish_reason] = choice.pick(["delta", "message", "finish_reason"]);
        chunk.finish_reason = match string(finish_reason).as_str() {
            "" => None,
            name => Some(read_finish_reason(name)),
        };
        if sources.is_some() {
            self.sources = sources;
        }
        if let Some(turn) = delta.or(message) {
            self.read_turn(&turn, &mut chunk)?;
        }
        Ok(chunk)
    }

    fn read_turn(&mut self, turn: &Json, chunk: &mut Chunk) -> Result<(), Failure> {
        let [content, refusal, tool_calls, annotations] =
            turn.pick(["content", "refusal", "tool_calls", "annotations"]);
        let had_reasoning = self.reasoning.has_text();
        let added = self.reasoning.add(turn);
        if !had_reasoning && !added.text.is_empty() {
            self.pieces.take()?;
            chunk.deltas.push(Delta::Start(raw(Json::of(self.reasoning.name()))));
        }
        chunk.held_bytes += added.other_bytes;
        chunk.write(Delta::Reasoning, added.text);
        let text = match content {
            Some(parts) if parts.is_list() => read_parts(&parts, chunk),
            text => string(text),
        };
        let refusal = string(refusal);
        if self.reasoning.has_text() && !(text.is_empty() && refusal.is_empty()) {
            self.end_reasoning(None, chunk);
        }
        chunk.write(Delta::Text, text);
        chunk.write(Delta::Refusal, refusal);
        for annotation in items(annotations) {
            let source = annotation.field("url_citation").unwrap_or_else(|| annotation.clone());
            self.cite(&source, annotation, chunk)?;
        }
        for fragment in items(tool_calls) {
            chunk.tool_call_text +=
                &self.tool_calls.add(fragment).map_err(|cause| FailureKind::Broken.because(cause))?;
        }
        Ok(())
    }

    fn cite(&mut self, source: &Json, original: Json, chunk: &mut Chunk) -> Result<(), Failure> {
        self.pieces.take()?;
        let [url, title, start, end] = source.pick(["url", "title", "start_index", "end_index"]);
        let [start, end] = [start, end].map(|index| index.and_then(|index| index.scalar()).unwrap_or(0));
        let citation = Citation { url: string(url), title: string(title), span: start..end, original: raw(original) };
        chunk.deltas.push(Delta::Citation(Box::new(citation)));
        Ok(())
    }

    /// Adds what only the end of the reply makes whole.
    fn finish(&mut self, mut chunk: Chunk) -> Result<Chunk, Failure> {
        for url in items(self.sources.take()) {
            let source = given([("url", Some(url))]);
            let annotation = given([("type", Some(Json::of("url_citation"))), ("url_citation", Some(source.clone()))]);
            self.cite(&source, annotation, &mut chunk)?;
        }
        chunk.tool_calls = self.tool_calls.finish();
        let signatures: Vec<_> = chunk.tool_calls.iter().map(|call| call.json().field(EXTRA_CONTENT)).collect();
        let is_signed = signatures.iter().any(Option::is_some);
        let calls = signatures.into_iter().map(|signature| given([(EXTRA_CONTENT, signature)]));
        self.end_reasoning(is_signed.then(|| Json::list(calls)), &mut chunk);
        Ok(chunk)
    }

    fn end_reasoning(&mut self, signed_calls: Option<Json>, chunk: &mut Chunk) {
        let mut fields = std::mem::take(&mut self.reasoning).fields();
        fields.extend(signed_calls.map(|calls| ("tool_calls", calls)));
        if !fields.is_empty() {
            chunk.deltas.push(Delta::Reasoned(raw(Json::object(fields))));
        }
    }
}

/// Returns the text. Mistral puts reasoning among the parts.
fn read_parts(parts: &Json, chunk: &mut Chunk) -> String {
    let text_of = |part: Json| string(part.field("text"));
    let thoughts =
        parts.items().filter(|part| type_of(part) == "thinking").flat_map(|part| items(part.field("thinking")));
    chunk.write(Delta::Reasoning, thoughts.map(text_of).collect());
    parts.items().map(text_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_reply_in_another_dialect_is_no_empty_answer() {
        let chunk = Reader::default().read_whole(r#"{"content": [{"type": "text", "text": "Hi"}]}"#.into()).unwrap();
        assert!(chunk.error.unwrap().reason.contains("check dialect"));
    }

    #[test]
    fn fragments_join_by_their_index_and_keep_fields_that_are_not_known() {
        let fragments = [
            json!({"index": 1, "id": "a", "signature": "s", "function": {"name": "first", "arguments": "{\"x\""}}),
            json!({"index": 5, "id": "b", "function": {"name": "second"}}),
            json!({"index": 1, "function": {"arguments": ": 1}"}}),
            json!({"index": 5, "function": {"arguments": "{}"}}),
            json!({"index": 5, "id": "c", "function": {"name": "third", "arguments": {"y": 2}}}),
            json!({"index": 9, "id": "d"}),
            json!({"function": {"arguments": "{}"}}),
            json!({"index": 9, "function": {"name": "fourth"}}),
        ];
        let mut reader = Reader::default();
        for fragment in fragments {
            reader.read_event(json!({"choices": [{"delta": {"tool_calls": [fragment]}}]}).to_string()).unwrap();
        }
        let calls = reader.read_event("[DONE]".into()).unwrap().tool_calls;
        let shown: Vec<_> = calls.iter().map(|call| format!("{} {}{}", call.id, call.name, call.arguments)).collect();
        assert_eq!(shown, ["a first{\"x\": 1}", "b second{}", "c third{\"y\":2}", "d fourth{}"]);
        assert_eq!(
            calls[0].json().to_tree().unwrap(),
            json!({"id": "a", "signature": "s", "function": {"name": "first", "arguments": "{\"x\": 1}"}})
        );
    }
}
