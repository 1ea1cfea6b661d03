//! Bodies that come compressed. Each counts as what it grows to, against the same limits as any other.

use crate::{
    refusal::{Cause, Refusal, Result},
    service::{MAX_REQUEST_BYTES, Memory},
    upload::too_large,
};
use axum::http::{HeaderMap, header::CONTENT_ENCODING};
use bytes::{Buf, Bytes};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::StreamingDecoder;
use std::{fmt::Display, io::Read};

/// So much takes about a millisecond, after which other requests get the thread.
const PIECE_BYTES: u64 = 256 << 10;
/// What RFC 9659 allows in HTTP. A decoder holds that much besides its output.
const ZSTD_WINDOW_BYTES: usize = 8 << 20;

pub(super) async fn decompressed(body: Bytes, headers: &HeaderMap, memory: &mut Memory) -> Result<Bytes> {
    let Some(encoding) = headers.get(CONTENT_ENCODING) else { return Ok(body) };
    let encoding = String::from_utf8_lossy(encoding.as_bytes()).to_lowercase();
    let mut other_bytes = body.len();
    let mut decoder: Box<dyn Read + Send> = match encoding.as_str() {
        "" | "identity" => return Ok(body),
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(body.reader())),
        "deflate" => Box::new(ZlibDecoder::new(body.reader())),
        "zstd" => {
            other_bytes += ZSTD_WINDOW_BYTES;
            let decoder = StreamingDecoder::new_with_max_window_size(body.reader(), ZSTD_WINDOW_BYTES as u64);
            Box::new(decoder.map_err(|error| damaged(&encoding, error))?)
        }
        _ => {
            let message = format!("`content-encoding` must be gzip, deflate or zstd, and not `{encoding:.40}`");
            return Err(Cause::Invalid.because(message));
        }
    };
    let mut plain = Vec::new();
    loop {
        let read =
            decoder.by_ref().take(PIECE_BYTES).read_to_end(&mut plain).map_err(|error| damaged(&encoding, error))?;
        if plain.len() > MAX_REQUEST_BYTES {
            return Err(too_large());
        }
        if (read as u64) < PIECE_BYTES {
            memory.hold(plain.len())?;
            return Ok(plain.into());
        }
        memory.hold(other_bytes + plain.len())?;
        tokio::task::yield_now().await;
    }
}

fn damaged(encoding: &str, error: impl Display) -> Refusal {
    Cause::Invalid.because(format!("the body cannot be read as {encoding}, which is its `content-encoding`: {error}"))
}
