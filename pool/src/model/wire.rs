//! Reading a chat completion, whole or as server-sent events.

use super::{Chunk, Chunks, refusal};
use atlas_router_core::{Failure, FailureKind, Usage};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, future::ready};
use serde::Deserialize;
use serde_json::Value;

const MAX_REPLY_BYTES: usize = 64 << 20;

pub(super) trait ByteStream: Stream<Item = Result<Bytes, Failure>> + Send + 'static {}
impl<S: Stream<Item = Result<Bytes, Failure>> + Send + 'static> ByteStream for S {}

pub(super) fn limited(bytes: impl ByteStream) -> impl ByteStream {
    let mut total = 0;
    bytes.and_then(move |bytes| {
        total += bytes.len();
        ready(match total {
            0..=MAX_REPLY_BYTES => Ok(bytes),
            _ => Err(FailureKind::Broken.because(format!("the reply is over the limit of {MAX_REPLY_BYTES} bytes"))),
        })
    })
}

pub(super) async fn gather(bytes: impl ByteStream) -> Result<Vec<u8>, Failure> {
    bytes
        .try_fold(Vec::new(), |mut all, bytes| {
            all.extend_from_slice(&bytes);
            ready(Ok(all))
        })
        .await
}

pub(super) fn whole(body: &[u8]) -> Result<Chunk, Failure> {
    let mut chunk = parse(body)?;
    chunk.finish_reason.get_or_insert_with(|| "stop".into());
    Ok(chunk)
}

pub(super) fn events(bytes: impl ByteStream) -> Chunks {
    sse_stream::SseStream::from_bytes_stream(bytes)
        .map_err(|error| FailureKind::Broken.because(format!("the stream broke: {error}")))
        .try_filter_map(|event| ready(Ok(event.data.filter(|data| !data.trim().is_empty()))))
        .and_then(|data| match data.trim() {
            "[DONE]" => ready(Ok(Chunk { finish_reason: Some("stop".into()), last: true, ..Chunk::default() })),
            json => ready(parse(json.as_bytes())),
        })
        .boxed()
}

#[derive(Deserialize)]
struct Completion {
    choices: Option<Vec<Choice>>,
    usage: Option<WireUsage>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Choice {
    message: Option<Turn>,
    delta: Option<Turn>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Turn {
    content: Option<atlas_router_core::Content>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct WireUsage {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u32>,
    reasoning_tokens: Option<u32>,
}

fn parse(json: &[u8]) -> Result<Chunk, Failure> {
    let completion: Completion = serde_json::from_slice(json)
        .map_err(|error| FailureKind::Broken.because(format!("the reply is not a chat completion: {error}")))?;
    // Gateways that have already sent 200 put the real status in the body.
    if let Some(error) = completion.error {
        let status = error["code"].as_u64().and_then(|code| code.try_into().ok());
        return Err(refusal::classify(status.unwrap_or(500), None, json));
    }
    let choice = completion.choices.into_iter().flatten().next().unwrap_or_default();
    let turn = choice.delta.or(choice.message).unwrap_or_default();
    let text = match turn.content {
        Some(atlas_router_core::Content::Text(text)) => text,
        Some(atlas_router_core::Content::Parts(parts)) => {
            parts.iter().filter_map(|part| part["text"].as_str()).collect()
        }
        None => String::new(),
    };
    Ok(Chunk {
        text: text + &turn.refusal.unwrap_or_default(),
        reasoning: turn.reasoning_content.or(turn.reasoning).unwrap_or_default(),
        tool_calls: turn.tool_calls.unwrap_or_default(),
        usage: completion.usage.and_then(WireUsage::read),
        finish_reason: choice.finish_reason.filter(|reason| !reason.is_empty()),
        last: false,
    })
}

impl WireUsage {
    fn read(self) -> Option<Usage> {
        // No prompt has zero tokens: that is a server's way of not counting.
        let input = u64::from(self.prompt_tokens.filter(|tokens| *tokens > 0)?);
        let output = u64::from(self.completion_tokens?);
        let cached = self.prompt_tokens_details.and_then(|details| details.cached_tokens).map_or(0, u64::from);
        let reasoning =
            self.completion_tokens_details.and_then(|details| details.reasoning_tokens).map_or(0, u64::from);
        // xAI counts reasoning beside the completion and not within it, which only the total shows.
        let apart = if self.total_tokens == Some(input + output + reasoning) { reasoning } else { 0 };
        Some(Usage {
            input_tokens: input,
            output_tokens: output + apart,
            cached_tokens: cached.min(input),
            estimated: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_fakes::seeded;
    use futures::{executor::block_on, stream};
    use proptest::prelude::*;

    fn read(bytes: &[u8], piece: usize) -> Vec<Result<Chunk, Failure>> {
        let pieces: Vec<_> = bytes.chunks(piece).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
        block_on(events(stream::iter(pieces)).take(1000).collect())
    }

    #[test]
    fn reasoning_is_counted_once_wherever_it_is_reported() {
        for (completion, total) in [(1000, 1010), (400, 1010)] {
            let body = serde_json::json!({"usage": {"prompt_tokens": 10, "completion_tokens": completion,
                "total_tokens": total, "completion_tokens_details": {"reasoning_tokens": 600}}});
            assert_eq!(whole(body.to_string().as_bytes()).unwrap().usage.unwrap().output_tokens, 1000);
        }
    }

    #[test]
    fn a_reply_past_the_limit_is_refused_by_name() {
        let endless = stream::repeat(Ok(Bytes::from(vec![b'x'; 1 << 20])));
        assert!(block_on(gather(limited(endless))).unwrap_err().reason.contains("67108864 bytes"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn text_survives_any_split_and_line_ending(text in "\\PC{1,20}", piece in 1..40usize, end in "\n|\r\n") {
            let delta = serde_json::json!({"choices": [{"delta": {"content": text}}]});
            let body = format!("\u{feff}: ping{end}{end}data: {delta}{end}{end}data:[DONE]{end}{end}");
            let chunks: Vec<_> = read(body.as_bytes(), piece).into_iter().map(Result::unwrap).collect();
            prop_assert_eq!(&chunks[0].text, &text);
            prop_assert!(chunks[1].last);
        }

        #[test]
        fn noise_never_reads_as_text(
            noise in prop::collection::vec(prop_oneof![
                any::<Vec<u8>>(),
                "data: |\n|\r|\\{\"choices\":\\[|\\]\\}|\u{feff}|id:|null".prop_map(String::into_bytes),
            ], 0..20),
            piece in 1..40usize,
        ) {
            prop_assert!(read(&noise.concat(), piece).iter().flatten().all(|chunk| chunk.text.is_empty()));
        }
    }
}
