//! Quick passes over JSON. An agent's request is mostly long strings, full of escapes, which are read 64 bytes at a time.

use wide::u8x16;

/// Each has a bit in a mask.
const BLOCK_BYTES: usize = u64::BITS as usize;
const LANES: usize = 16;
/// What may follow a backslash, besides `u`.
const SHORT_ESCAPES: &[u8] = b"\"\\/bfnrt";
const HEX_DIGITS_OF_AN_ESCAPE: usize = 4;

/// Some bytes of a string. Each mask has a bit for each of them, the first one lowest.
struct Block {
    start: usize,
    lanes: [u8x16; BLOCK_BYTES / LANES],
    /// Those that follow a backslash which is not itself escaped.
    escaped: u64,
}

impl Block {
    #[inline(always)]
    fn mask(&self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        let masks =
            self.lanes.iter().enumerate().map(|(at, lanes)| u64::from(test(*lanes).to_bitmask()) << (at * LANES));
        masks.fold(0, |all, mask| all | mask)
    }

    #[inline(always)]
    fn equal(&self, byte: u8) -> u64 {
        self.mask(|lanes| lanes.simd_eq(u8x16::splat(byte)))
    }

    #[inline(always)]
    fn controls(&self) -> u64 {
        self.mask(|lanes| lanes.min(u8x16::splat(b' ' - 1)).simd_eq(lanes))
    }

    #[inline(always)]
    fn closing_quotes(&self) -> u64 {
        self.equal(b'"') & !self.escaped
    }
}

/// Of the string that `json` starts with, from after its opening quote. They go on past its end.
#[inline(always)]
fn blocks(json: &[u8]) -> impl Iterator<Item = Block> {
    let mut first_is_escaped = 0;
    (1..json.len()).step_by(BLOCK_BYTES).map(move |start| {
        let bytes = json[start..].first_chunk::<BLOCK_BYTES>().copied().unwrap_or_else(|| {
            let mut padded = [b' '; BLOCK_BYTES];
            padded[..json.len() - start].copy_from_slice(&json[start..]);
            padded
        });
        let lanes = std::array::from_fn(|at| u8x16::from_array(bytes.as_chunks().0[at]));
        let mut block = Block { start, lanes, escaped: 0 };
        let mut escapes = block.equal(b'\\') & !first_is_escaped;
        // Of two backslashes side by side, the first escapes the second.
        while escapes & (escapes << 1) != 0 {
            escapes ^= 1 << (escapes & (escapes << 1)).trailing_zeros();
        }
        block.escaped = escapes << 1 | first_is_escaped;
        first_is_escaped = escapes >> (BLOCK_BYTES - 1);
        block
    })
}

/// The length of the value that valid `json` starts with.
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
    for block in blocks(json) {
        let quotes = block.closing_quotes();
        if quotes != 0 {
            return block.start + quotes.trailing_zeros() as usize + 1;
        }
    }
    json.len()
}

/// The same, or `None` if the string is not valid.
fn checked_string_length(json: &[u8]) -> Option<usize> {
    for block in blocks(json) {
        let quotes = block.closing_quotes();
        let before_end = !quotes & quotes.wrapping_sub(1);
        if block.controls() & before_end != 0 {
            return None;
        }
        let mut rare_escapes = block.escaped & before_end & !(block.equal(b'"') | block.equal(b'n'));
        while rare_escapes != 0 {
            let (letter, rest) = json.get(block.start + rare_escapes.trailing_zeros() as usize..)?.split_first()?;
            let has_digits =
                || rest.get(..HEX_DIGITS_OF_AN_ESCAPE).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit));
            if !(SHORT_ESCAPES.contains(letter) || (*letter == b'u' && has_digits())) {
                return None;
            }
            rare_escapes &= rare_escapes - 1;
        }
        if quotes != 0 {
            return Some(block.start + quotes.trailing_zeros() as usize + 1);
        }
    }
    None
}

/// The text with each of its strings emptied, which is valid JSON exactly if the text is. `None` if a string is not
/// valid, or if more than `most_bytes` would be left.
pub(crate) fn without_strings(mut json: &str, most_bytes: usize) -> Option<String> {
    let mut skeleton = String::new();
    loop {
        let quote = json.bytes().position(|byte| byte == b'"').unwrap_or(json.len());
        if skeleton.len() + quote > most_bytes {
            return None;
        }
        skeleton.push_str(&json[..quote]);
        if quote == json.len() {
            return Some(skeleton);
        }
        skeleton.push_str("\"\"");
        json = &json[quote + checked_string_length(&json.as_bytes()[quote..])?..];
    }
}

/// How many bytes shorter a string is once it is unescaped. `None` if it has `\u`, whose length varies.
pub(crate) fn simple_escapes(quoted: &[u8]) -> Option<usize> {
    let mut escapes = 0;
    for block in blocks(quoted) {
        if block.escaped & block.equal(b'u') != 0 {
            return None;
        }
        escapes += block.escaped.count_ones() as usize;
    }
    Some(escapes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_fakes::seeded;
    use proptest::prelude::*;
    use serde::de::IgnoredAny;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, ..seeded() })]

        #[test]
        fn a_string_is_valid_exactly_if_serde_json_says_so(
            content in r#"(a{0,70}|é|\\\\|\\"|\\[nt/]|\\u00e9){0,12}(|||\\|"|\\x|\\u00g|\t|\\é|\x7f)(a{0,70}|\\\\){0,3}"#,
        ) {
            let is_valid = |json: &str| serde_json::from_str::<IgnoredAny>(json).is_ok();
            let quoted = format!("\"{content}\"");
            let json = format!("[{quoted},\n\"\\\\\"]");
            prop_assert_eq!(without_strings(&json, usize::MAX).is_some_and(|it| is_valid(&it)), is_valid(&json));
            if let Ok(text) = serde_json::from_str::<String>(&quoted) {
                prop_assert_eq!(string_length(&json.as_bytes()[1..]), quoted.len());
                prop_assert!(simple_escapes(quoted.as_bytes()).is_none_or(|escapes| escapes == content.len() - text.len()));
            }
        }
    }
}
