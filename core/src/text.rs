//! Small jobs on text.

use std::io::Read;

/// Reads a user's file as UTF-8, or as the encoding that its byte-order mark names.
pub fn decoded<R: Read>(file: R) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

/// At most `bytes` of the start of `text`, with an ellipsis where there was more.
pub fn shorten(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}

/// The body of the first fenced code block, or else the whole text.
pub fn unfence(text: &str) -> &str {
    fenced(text).unwrap_or(text).trim()
}

fn fenced(text: &str) -> Option<&str> {
    let (_language, body) = text.split_once("```")?.1.split_once('\n')?;
    Some(body.split_once("```").map_or(body, |(code, _)| code))
}
