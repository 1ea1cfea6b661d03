//! An upstream's reply, whole or as the data of server-sent events.

use super::{string, tool_calls::Assembler};
use crate::{error::read_error_in_reply, usage::read_usage};
use atlas_router_core::{Chunk, Failure, FailureKind, FinishReason, Json, text::shorten};
use bytes::Bytes;

/// A finish reason is one word.
const MAX_FINISH_REASON_BYTES: usize = 64;

pub fn read_reply(body: Bytes) -> Result<Chunk, Failure> {
    let mut reader = StreamReader::default();
    let mut chunk = reader.read_completion(body)?;
    chunk.finish_reason.get_or_insert(FinishReason::Stop);
    chunk.tool_calls = reader.tool_calls.finish();
    Ok(chunk)
}

#[derive(Default)]
pub struct StreamReader {
    tool_calls: Assembler,
}

impl StreamReader {
    pub fn read_event(&mut self, data: String) -> Result<Chunk, Failure> {
        let mut chunk = match data.trim() {
            "" => Chunk::default(),
            "[DONE]" => Chunk { finish_reason: Some(FinishReason::Stop), is_last: true, ..Chunk::default() },
            _ => self.read_completion(data.into())?,
        };
        if chunk.finish_reason.is_some() {
            chunk.tool_calls = self.tool_calls.finish();
        }
        Ok(chunk)
    }

    fn read_completion(&mut self, body: Bytes) -> Result<Chunk, Failure> {
        let completion = Json::parse(body).map_err(not_a_completion)?;
        if !completion.is_object() {
            return Err(not_a_completion("it is not an object".into()));
        }
        let [choices, usage, error] = completion.pick(["choices", "usage", "error"]);
        let mut chunk = Chunk { usage: usage.as_ref().map(read_usage), ..Chunk::default() };
        if let Some(error) = error {
            return Ok(Chunk { error: Some(read_error_in_reply(&error)), ..chunk });
        }
        let Some(choice) = choices.and_then(|choices| choices.items().next()) else { return Ok(chunk) };
        let [delta, message, finish_reason] = choice.pick(["delta", "message", "finish_reason"]);
        chunk.finish_reason = match string(finish_reason).as_str() {
            "" => None,
            name => Some(FinishReason::named(&shorten(name, MAX_FINISH_REASON_BYTES))),
        };
        if let Some(turn) = delta.or(message) {
            self.read_turn(&turn, &mut chunk)?;
        }
        Ok(chunk)
    }

    fn read_turn(&mut self, turn: &Json, chunk: &mut Chunk) -> Result<(), Failure> {
        let [content, refusal, reasoning_content, reasoning, tool_calls] =
            turn.pick(["content", "refusal", "reasoning_content", "reasoning", "tool_calls"]);
        chunk.text = match content {
            Some(parts) if parts.is_list() => parts.items().map(|part| string(part.field("text"))).collect(),
            text => string(text),
        };
        chunk.text += &string(refusal);
        chunk.reasoning = string(reasoning_content.or(reasoning));
        for fragment in tool_calls.iter().flat_map(Json::items) {
            chunk.tool_call_text += &self.tool_calls.add(fragment).map_err(broken)?;
        }
        Ok(())
    }
}

fn not_a_completion(cause: String) -> Failure {
    broken(format!("the reply is not a chat completion: {cause}"))
}

fn broken(cause: String) -> Failure {
    FailureKind::Broken.because(cause)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn fragments_join_by_their_index_and_keep_fields_that_are_not_known() {
        let fragments = [
            json!({"index": 1, "id": "a", "signature": "s", "function": {"name": "first", "arguments": "{\"x\""}}),
            json!({"index": 5, "id": "b", "function": {"name": "second"}}),
            json!({"index": 1, "function": {"arguments": ": 1}"}}),
            json!({"index": 5, "function": {"arguments": "{}"}}),
            json!({"index": 5, "id": "c", "function": {"name": "third", "arguments": {"y": 2}}}),
        ];
        let mut reader = StreamReader::default();
        for fragment in fragments {
            reader.read_event(json!({"choices": [{"delta": {"tool_calls": [fragment]}}]}).to_string()).unwrap();
        }
        let calls = reader.read_event("[DONE]".into()).unwrap().tool_calls;
        let shown: Vec<_> = calls.iter().map(|call| format!("{} {}{}", call.id, call.name, call.arguments)).collect();
        assert_eq!(shown, ["a first{\"x\": 1}", "b second{}", "c third{\"y\":2}"]);
        assert_eq!(
            calls[0].original.json.to_tree().unwrap(),
            json!({"id": "a", "signature": "s", "function": {"name": "first", "arguments": "{\"x\": 1}"}})
        );
    }
}
