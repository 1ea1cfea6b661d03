//! JSON with comments and trailing commas, as editors write their settings.

use serde_json::Value;

/// What JSON does not allow is blanked out, so that an error has the right line and column.
pub(super) fn parse(text: &str) -> serde_json::Result<Value> {
    let mut bytes = text.as_bytes().to_vec();
    let mut last_comma = None;
    let mut at = 0;
    while at < bytes.len() {
        if let Some(length) = comment_length(&bytes[at..]) {
            blank(&mut bytes[at..at + length]);
            at += length;
            continue;
        }
        let byte = bytes[at];
        if let (b'}' | b']', Some(comma)) = (byte, last_comma) {
            bytes[comma] = b' ';
        }
        if !byte.is_ascii_whitespace() {
            last_comma = (byte == b',').then_some(at);
        }
        at += if byte == b'"' { string_length(&bytes[at..]) } else { 1 };
    }
    serde_json::from_slice(&bytes)
}

/// Of the comment that `text` starts with, if any.
fn comment_length(text: &[u8]) -> Option<usize> {
    if text.starts_with(b"//") {
        return Some(text.iter().take_while(|byte| **byte != b'\n').count());
    }
    let inside = text.strip_prefix(b"/*")?.windows(2).position(|pair| pair == b"*/")?;
    Some(inside + "/**/".len())
}

/// Of the string that `text` starts with, and its quotes.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while at < text.len() && text[at] != b'"' {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}

fn blank(text: &mut [u8]) {
    for byte in text.iter_mut().filter(|byte| **byte != b'\n') {
        *byte = b' ';
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn comments_and_trailing_commas_go_and_strings_stay() {
        let text = "// \"é\n{\"a\": \"http://h/*,]\\\"\", /*/ ] */ \"b\": [1, \"2\", // x\n],} // end";
        assert_eq!(parse(text).unwrap(), json!({"a": "http://h/*,]\"", "b": [1, "2"]}));
        assert_eq!(parse("/*\n\n*/ {1}").unwrap_err().line(), 3);
        for unfinished in ["{} /*", "\"\\", "/", ""] {
            assert!(parse(unfinished).is_err(), "{unfinished}");
        }
    }
}
