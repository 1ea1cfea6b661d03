//! Text, and small jobs on it.

use crate::{Json, estimate_tokens, json::unquote, scan::simple_escapes, usage::estimate_tokens_without};
use bytestring::ByteString;
use std::{borrow::Cow, fmt, io::Read};

/// The text of a conversation. Clones share its bytes.
#[derive(Clone, Debug)]
pub enum Text {
    Plain(ByteString),
    /// A JSON string as it arrived, which is unescaped only if it is read.
    Quoted(Json),
}

impl Text {
    pub fn to_str(&self) -> Cow<'_, str> {
        match self {
            Self::Plain(plain) => Cow::Borrowed(plain),
            Self::Quoted(json) => unquote(json.as_str()),
        }
    }

    /// As it arrived, with any quotes and escapes.
    pub fn as_written(&self) -> &str {
        match self {
            Self::Plain(plain) => plain,
            Self::Quoted(json) => json.as_str(),
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Plain(plain) => plain.is_empty(),
            Self::Quoted(json) => json.as_str() == "\"\"",
        }
    }

    /// Whether it is all white space. Its start nearly always tells, and spares unescaping the rest.
    pub fn is_blank(&self) -> bool {
        let Self::Quoted(json) = self else { return self.to_str().trim().is_empty() };
        let mut rest = &json.as_str()[1..];
        while let Some(after) = [" ", "\\n", "\\t", "\\r"].iter().find_map(|space| rest.strip_prefix(space)) {
            rest = after;
        }
        let has_sign = rest.len() > 1 && rest.starts_with(|c: char| c != '\\' && !c.is_whitespace());
        !has_sign && self.to_str().trim().is_empty()
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Plain(plain) => Json::of(&**plain),
            Self::Quoted(json) => json.clone(),
        }
    }

    pub fn estimated_tokens(&self) -> u64 {
        if let Self::Quoted(json) = self
            && let Some(escapes) = simple_escapes(json.as_str().as_bytes())
        {
            return estimate_tokens_without(json.as_str(), escapes + "\"\"".len());
        }
        estimate_tokens(&self.to_str())
    }
}

impl Json {
    /// The text, if this is a string.
    pub fn text(&self) -> Option<Text> {
        self.as_str().starts_with('"').then(|| Text::Quoted(self.clone()))
    }

    /// The names and values of an object, in order. Any other value has none.
    pub fn fields(&self) -> impl Iterator<Item = (Text, Self)> + use<> {
        let mut children = self.children(self.is_object());
        std::iter::from_fn(move || Some((Text::Quoted(children.next()?), children.next()?)))
    }

    /// The JSON itself as text, as a model would read it.
    pub fn into_source(self) -> Text {
        Text::Plain(self.into_string())
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::Plain(ByteString::new())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self::Plain(text.into())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::Plain(text.into())
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.to_str() == other.to_str()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.to_str())
    }
}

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
