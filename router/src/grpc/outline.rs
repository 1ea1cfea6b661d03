//! Measures a message before it is decoded. Two bytes on the wire can be a whole element of a list in memory.

use crate::{
    refusal::{Cause, Result, require},
    service::{MAX_ATTEMPTS, MAX_REQUEST_BYTES, Rpc},
};
use atlas_router_dialect::{Allowance, MAX_STOPS};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// The numbers in router.proto of the fields that hold a prompt. `query` and `messages` are the same in all requests.
const QUERY: u32 = 1;
const MESSAGES: u32 = 2;
const ATTEMPTS: u32 = 6;
const STOP: u32 = 8;
const TOOLS: u32 = 14;
/// Those of a message's fields that are lists.
const CONTENT: u32 = 2;
const TOOL_CALLS: u32 = 3;
const SEALED_REASONING: u32 = 5;
/// About what a message of a conversation takes besides its text.
const MESSAGE_OVERHEAD_BYTES: usize = 64;
/// JSON, in which a prompt goes upstream and is kept, spells a control character as `\u0001`.
const CONTROL_CHARACTER_EXTRA_BYTES: usize = 5;

/// The size that a request counts as. One that would come apart into too many pieces is refused.
pub(super) fn decoded_bytes(request: &[u8], rpc: Rpc) -> Result<usize> {
    if rpc == Rpc::Feedback {
        return Ok(request.len());
    }
    let invalid = |cause| Cause::Invalid.because(cause);
    let mut allowance = Allowance::for_request(request.len());
    let mut escaping_bytes = 0;
    let mut overhead_bytes = 0;
    let mut stops = 0;
    let mut attempts = 0;
    for (number, value) in delimited_fields(request) {
        match number {
            QUERY => escaping_bytes += extra_as_json(value),
            MESSAGES => {
                allowance.take_message().map_err(invalid)?;
                overhead_bytes += MESSAGE_OVERHEAD_BYTES;
                for (number, piece) in delimited_fields(value) {
                    match number {
                        CONTENT | SEALED_REASONING => allowance.take_piece().map_err(invalid)?,
                        TOOL_CALLS => allowance.take_tool().map_err(invalid)?,
                        _ => {}
                    }
                    let is_text = !matches!(number, CONTENT | TOOL_CALLS);
                    escaping_bytes += if is_text { extra_as_json(piece) } else { extra_of_fields(piece) };
                }
            }
            TOOLS => {
                allowance.take_tool().map_err(invalid)?;
                escaping_bytes += extra_of_fields(value);
            }
            ATTEMPTS if rpc == Rpc::Think => {
                attempts += 1;
                require(attempts <= MAX_ATTEMPTS, "`attempts` is over the limit of 16")?;
            }
            STOP if rpc == Rpc::Route => {
                stops += 1;
                require(stops <= MAX_STOPS, "`stop` is over the limit of 16")?;
                escaping_bytes += extra_as_json(value);
            }
            _ => {}
        }
    }
    if request.len() + escaping_bytes > MAX_REQUEST_BYTES {
        return Err(
            Cause::TooLarge.because("the request is over the limit of 32 MiB, with a control character as 6 bytes")
        );
    }
    Ok(request.len() + escaping_bytes + overhead_bytes)
}

fn extra_of_fields(message: &[u8]) -> usize {
    delimited_fields(message).map(|(_, text)| extra_as_json(text)).sum()
}

/// Line breaks and tabs have short escapes, and do not count.
fn extra_as_json(text: &[u8]) -> usize {
    let is_long_escape = |byte: u8| (byte < b' ') & (byte != b'\n') & (byte != b'\r') & (byte != b'\t');
    CONTROL_CHARACTER_EXTRA_BYTES * text.iter().filter(|byte| is_long_escape(**byte)).count()
}

/// The strings and messages within a message, each with its field's number. They end where prost too would fail.
fn delimited_fields(mut message: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        while !message.is_empty() {
            let (number, wire_type) = decode_key(&mut message).ok()?;
            if wire_type == WireType::LengthDelimited {
                let length = decode_varint(&mut message).ok()?.try_into().ok()?;
                return Some((number, message.split_off(..length)?));
            }
            skip_field(wire_type, number, &mut message, DecodeContext::default()).ok()?;
        }
        None
    })
}
