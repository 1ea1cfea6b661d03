//! Bodies that come compressed. Each counts as what it grows to, against the same limits as any other.

use crate::{
    refusal::{Cause, Refusal, Result},
    service::{MAX_REQUEST_BYTES, Memory},
    upload::too_large,
};
use axum::http::{HeaderMap, header::CONTENT_ENCODING};
use bytes::{Buf, Bytes};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};
use std::{
    fmt::Display,
    io::{self, BufRead, ErrorKind, Read},
};

/// So much output takes about a millisecond, after which other requests get the thread.
const PIECE_BYTES: u64 = 256 << 10;
/// So does this much input, if it is all members, frames or blocks that hold nothing.
const INPUT_PIECE_BYTES: usize = 8 << 10;
/// What RFC 9659 allows in HTTP. A decoder holds that much besides its output.
const ZSTD_WINDOW_BYTES: usize = 8 << 20;

pub(super) async fn decompressed(body: Bytes, headers: &HeaderMap, memory: &mut Memory) -> Result<Bytes> {
    let Some(encoding) = headers.get(CONTENT_ENCODING) else { return Ok(body) };
    let encoding = String::from_utf8_lossy(encoding.as_bytes()).to_lowercase();
    if matches!(encoding.as_str(), "" | "identity") {
        return Ok(body);
    }
    let other_bytes = body.len() + if encoding == "zstd" { ZSTD_WINDOW_BYTES } else { 0 };
    let mut decoder = decoder(&encoding, body).ok_or_else(|| {
        Cause::Invalid.because(format!("`content-encoding` must be gzip, deflate or zstd, and not `{encoding:.40}`"))
    })?;
    let mut plain = Vec::new();
    loop {
        let is_whole = read_piece(&mut decoder, &mut plain).map_err(|error| damaged(&encoding, error))?;
        if plain.len() > MAX_REQUEST_BYTES {
            return Err(too_large());
        }
        if is_whole {
            memory.hold(plain.len())?;
            return Ok(plain.into());
        }
        memory.hold(other_bytes + plain.len())?;
        tokio::task::yield_now().await;
    }
}

fn decoder(encoding: &str, body: Bytes) -> Option<Box<dyn Read + Send>> {
    let input = Input { rest: body, left_in_piece: INPUT_PIECE_BYTES };
    Some(match encoding {
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(input)),
        "deflate" => Box::new(ZlibDecoder::new(input)),
        "zstd" => {
            let mut frame = FrameDecoder::new();
            frame.set_max_window_size(ZSTD_WINDOW_BYTES as u64);
            Box::new(ZstdDecoder { input, frame })
        }
        _ => return None,
    })
}

/// Says whether that was the last.
fn read_piece(decoder: &mut impl Read, plain: &mut Vec<u8>) -> io::Result<bool> {
    match decoder.take(PIECE_BYTES).read_to_end(plain) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
        read => Ok((read? as u64) < PIECE_BYTES),
    }
}

/// Fails once with `WouldBlock` after each piece, which makes a decoder return even if it has no output.
struct Input {
    rest: Bytes,
    left_in_piece: usize,
}

impl BufRead for Input {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.left_in_piece == 0 {
            self.left_in_piece = INPUT_PIECE_BYTES;
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(&self.rest[..self.left_in_piece.min(self.rest.len())])
    }

    fn consume(&mut self, bytes: usize) {
        self.rest.advance(bytes);
        self.left_in_piece = self.left_in_piece.saturating_sub(bytes);
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(buffer)?;
        self.consume(read);
        Ok(read)
    }
}

/// The library's own reader ends with the first frame, and cannot go on after `WouldBlock`.
struct ZstdDecoder {
    input: Input,
    frame: FrameDecoder,
}

impl ZstdDecoder {
    /// Reads a frame's header or one block.
    fn step(&mut self) -> std::result::Result<(), FrameDecoderError> {
        let mut rest = &self.input.rest[..];
        if self.frame.is_finished() {
            match self.frame.reset(&mut rest) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                    rest = rest.get(length as usize..).ok_or(FrameDecoderError::FailedToSkipFrame)?;
                }
                begun => begun?,
            }
        } else {
            self.frame.decode_blocks(&mut rest, BlockDecodingStrategy::UptoBlocks(1))?;
        }
        self.input.consume(self.input.rest.len() - rest.len());
        Ok(())
    }
}

impl Read for ZstdDecoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if self.input.fill_buf()?.is_empty() && self.frame.is_finished() {
                return Ok(0);
            }
            self.step().map_err(io::Error::other)?;
        }
        self.frame.read(buffer)
    }
}

fn damaged(encoding: &str, error: impl Display) -> Refusal {
    Cause::Invalid.because(format!("the body cannot be read as {encoding}, which is its `content-encoding`: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use flate2::{Compression, read::GzEncoder};
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    #[test]
    fn input_that_grows_to_nothing_is_read_in_pieces_too() {
        let gzip = |plain: &[u8]| {
            let mut member = Vec::new();
            GzEncoder::new(plain, Compression::fast()).read_to_end(&mut member).unwrap();
            member
        };
        let zstd = |plain: &[u8]| compress_to_vec(plain, CompressionLevel::Fastest);
        let skippable_frame = b"\x50\x2a\x4d\x18\x01\0\0\0x";
        // Its length is odd, so that a piece ends at each of its bytes.
        let named_member = b"\x1f\x8b\x08\x08\0\0\0\0\0\xffab\0\x03\0\0\0\0\0\0\0\0\0";
        for (encoding, start, empty, end) in [
            ("gzip", gzip(b"a"), named_member.to_vec(), gzip(b"b")),
            ("deflate", b"\x78\x01".into(), b"\0\0\0\xff\xff".into(), b"\x01\x02\0\xfd\xffab\x01\x26\0\xc4".into()),
            ("zstd", zstd(b"a"), zstd(b""), zstd(b"b")),
            ("zstd", zstd(b"a"), skippable_frame.into(), zstd(b"b")),
            ("zstd", b"\x28\xb5\x2f\xfd\0\0".into(), vec![0; 3], b"\x11\0\0ab".into()),
        ] {
            let body = [start, empty.repeat(INPUT_PIECE_BYTES), end].concat();
            let (mut decoder, mut plain) = (decoder(encoding, body.into()).unwrap(), Vec::new());
            let pauses = (0..).take_while(|_| !read_piece(&mut decoder, &mut plain).unwrap()).count();
            assert_eq!(plain, b"ab", "{encoding}");
            assert!(pauses.abs_diff(empty.len()) <= 1, "{encoding}: {pauses}");
        }
    }
}
