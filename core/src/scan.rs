//! Quick passes over JSON that is known to be valid. An agent's request is mostly long strings, full of escapes.

/// The compiler tests this many bytes at once.
const LANES: usize = 32;

/// The length of the value that `json` starts with.
pub(crate) fn value_length(json: &[u8]) -> usize {
    let mut depth = 0_usize;
    let mut at = 0;
    while let Some(byte) = json.get(at) {
        match byte {
            b'"' => at += string_length(&json[at..]) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth > 0 => depth -= 1,
            b',' | b']' | b'}' | b' ' | b'\t' | b'\n' | b'\r' if depth == 0 => return at,
            _ => {
                at += 1;
                continue;
            }
        }
        at += 1;
        if depth == 0 {
            return at;
        }
    }
    at
}

/// The length of the string that `json` starts with, and of its quotes.
pub(crate) fn string_length(json: &[u8]) -> usize {
    let mut at = 1;
    while at < json.len() {
        while at >= 2 && json.get(at - 2..at + LANES).is_some_and(|block| !may_end_string(block)) {
            at += LANES;
        }
        let end = json.len().min(at + LANES);
        if let Some(quote) = (at..end).find(|quote| json[*quote] == b'"' && !is_escaped(json, *quote)) {
            return quote + 1;
        }
        at = end;
    }
    json.len()
}

/// Whether a block, after its first two bytes, has a quote that does not plainly follow a single backslash.
fn may_end_string(block: &[u8]) -> bool {
    let mut found = false;
    for at in 0..LANES {
        // With no branch, so that all lanes are tested at once.
        found |= (block[at + 2] == b'"') & ((block[at + 1] != b'\\') | (block[at] == b'\\'));
    }
    found
}

fn is_escaped(json: &[u8], at: usize) -> bool {
    json[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
}

/// How many bytes shorter a string is once it is unescaped. `None` if it has `\\` or `\u`, which need reading in order.
pub(crate) fn simple_escapes(quoted: &[u8]) -> Option<usize> {
    let mut escapes = 0;
    let blocks = quoted.chunks(u8::MAX.into()).zip(quoted.get(1..)?.chunks(u8::MAX.into()));
    for (block, followers) in blocks {
        let mut backslashes = 0_u8;
        let mut is_complex = false;
        for (byte, next) in block.iter().zip(followers) {
            backslashes = backslashes.wrapping_add(u8::from(*byte == b'\\'));
            is_complex |= (*byte == b'\\') & ((*next == b'\\') | (*next == b'u'));
        }
        if is_complex {
            return None;
        }
        escapes += usize::from(backslashes);
    }
    Some(escapes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Json, estimate_tokens};
    use atlas_router_fakes::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_long_string_is_measured_as_serde_json_wrote_it(text in "(a{0,40}[\"\n\\\\é\u{1}]{0,3}){0,12}|(a{0,70}[\"\né]){0,9}") {
            let quoted = Json::of(&text);
            prop_assert_eq!(value_length(format!("{quoted}, \"{}\"", "x".repeat(70)).as_bytes()), quoted.as_str().len());
            prop_assert_eq!(quoted.text().unwrap().estimated_tokens(), estimate_tokens(&text));
        }
    }
}
