//! The body of an upstream's response, whole or as server-sent events, within the limits on its size.

use super::call::Chunks;
use crate::limits::Permit;
use atlas_router_core::{Chunk, Failure, FailureKind};
use atlas_router_dialect::ReplyReader;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, future::ready};
use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

/// A stream spends some hundred bytes on each token, and the longest replies have 128,000.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// More text than a model writes. Up to this, a reply that has been paid for is never dropped for want of memory.
const ORDINARY_REPLY_BYTES: usize = 1 << 20;

pub(super) trait ByteStream: Stream<Item = Result<Bytes, Failure>> + Send + 'static {}
impl<S: Stream<Item = Result<Bytes, Failure>> + Send + 'static> ByteStream for S {}

/// Holds `memory` for the bytes that have come, less those that the reader has said are `discarded`.
fn limited(bytes: impl ByteStream, mut memory: Permit, discarded: Arc<AtomicUsize>) -> impl ByteStream {
    let mut total = 0;
    bytes.map(move |bytes| {
        let bytes = bytes?;
        total += bytes.len();
        if total > MAX_REPLY_BYTES {
            return Err(FailureKind::Broken.because(format!("the reply is over the limit of {MAX_REPLY_BYTES} bytes")));
        }
        if !memory.try_grow_to(total.saturating_sub(discarded.load(Relaxed) + ORDINARY_REPLY_BYTES)) {
            return Err(FailureKind::Exhausted.because("the limit on large replies in flight is reached"));
        }
        Ok(bytes)
    })
}

pub(super) async fn whole(bytes: impl ByteStream, memory: Permit) -> Result<Bytes, Failure> {
    let mut bytes = pin!(limited(bytes, memory, Arc::default()));
    let mut body = Vec::new();
    while let Some(piece) = bytes.try_next().await? {
        body.extend_from_slice(&piece);
    }
    Ok(body.into())
}

pub(super) fn events(bytes: impl ByteStream, memory: Permit, mut reader: Box<dyn ReplyReader>) -> Chunks {
    let discarded = Arc::<AtomicUsize>::default();
    let has_new_bytes = Arc::<AtomicBool>::default();
    let noted = has_new_bytes.clone();
    let bytes = bytes.inspect(move |_| noted.store(true, Relaxed));
    let events = sse_stream::SseStream::from_bytes_stream(limited(bytes, memory, discarded.clone()));
    let data = events.map_err(broken_stream).try_filter_map(|event| ready(Ok(event.data)));
    let chunks = data.map(move |data| {
        let data = data?;
        let received = data.len();
        let chunk = reader.read_event(data)?;
        discarded.fetch_add(received.saturating_sub(chunk.bytes()), Relaxed);
        Ok(chunk)
    });
    with_heartbeats(chunks.boxed(), has_new_bytes)
}

/// Some servers show that they are alive by comments, which are no events.
fn with_heartbeats(mut chunks: Chunks, has_new_bytes: Arc<AtomicBool>) -> Chunks {
    let next = move |context: &mut Context| {
        let next = chunks.poll_next_unpin(context);
        if has_new_bytes.swap(false, Relaxed) && next.is_pending() {
            return Poll::Ready(Some(Ok(Chunk { is_heartbeat: true, ..Chunk::default() })));
        }
        next
    };
    futures::stream::poll_fn(next).boxed()
}

fn broken_stream(error: sse_stream::Error) -> Failure {
    let cause = if let sse_stream::Error::Body(cause) = &error { cause.downcast_ref::<Failure>() } else { None };
    let kind = cause.map_or(FailureKind::Broken, |cause| cause.kind);
    kind.because(format!("the stream broke: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{SoleCaller, limits::Limiter};
    use atlas_router_core::{Delta, Dialect};
    use atlas_router_dialect::codec;
    use atlas_router_fakes::seeded;
    use futures::{executor::block_on, stream};
    use proptest::prelude::*;

    fn memory(bytes: usize) -> Permit {
        Limiter::new(bytes).empty_permit(&SoleCaller::default())
    }

    fn events(bytes: impl ByteStream, memory: Permit) -> Chunks {
        super::events(bytes, memory, codec(Dialect::Chat).reply_reader())
    }

    fn read(bytes: &[u8], piece: usize) -> Vec<Result<Chunk, Failure>> {
        let pieces: Vec<_> = bytes.chunks(piece).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
        block_on(events(stream::iter(pieces), memory(0)).take(1000).collect())
    }

    #[test]
    fn a_reply_past_a_limit_is_refused_by_name() {
        let endless = || stream::repeat(Ok(Bytes::from(vec![b'x'; 1 << 20])));
        assert!(block_on(whole(endless(), memory(usize::MAX))).unwrap_err().reason.contains("67108864 bytes"));
        assert_eq!(block_on(whole(endless(), memory(4 << 20))).unwrap_err().kind, FailureKind::Exhausted);
        assert_eq!(block_on(events(endless(), memory(0)).try_next()).unwrap_err().kind, FailureKind::Exhausted);
    }

    #[test]
    fn a_long_stream_of_little_text_needs_no_memory() {
        let event = format!("data: {}\n\n", serde_json::json!({"id": "x".repeat(5000), "choices": []}));
        assert!(read(event.repeat(1000).as_bytes(), 4096).iter().all(Result::is_ok));
    }

    #[test]
    fn a_comment_is_a_sign_of_life() {
        let comment = stream::iter([Ok(Bytes::from(": processing\n\n"))]).chain(stream::pending());
        assert!(block_on(events(comment, memory(0)).try_next()).unwrap().unwrap().is_heartbeat);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn text_survives_any_split_and_line_ending(text in "\\PC{1,20}", piece in 1..40usize, end in "\n|\r\n") {
            let delta = serde_json::json!({"choices": [{"delta": {"content": text}}]});
            let body = format!("\u{feff}: ping{end}{end}data: {delta}{end}{end}data:[DONE]{end}{end}");
            let chunks: Vec<_> = read(body.as_bytes(), piece).into_iter().map(Result::unwrap).collect();
            prop_assert_eq!(&chunks[0].deltas, &[Delta::Text(text)]);
            prop_assert!(chunks[1].is_last);
        }

        #[test]
        fn noise_never_reads_as_text(
            noise in prop::collection::vec(prop_oneof![
                any::<Vec<u8>>(),
                "data: |\n|\r|\\{\"choices\":\\[|\\]\\}|\u{feff}|id:|null".prop_map(String::into_bytes),
            ], 0..20),
            piece in 1..40usize,
        ) {
            prop_assert!(read(&noise.concat(), piece).iter().flatten().all(|chunk| chunk.deltas.is_empty()));
        }
    }
}
