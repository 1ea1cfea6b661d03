//! JSON that is kept as it was written.
//!
//! A tree of small values takes up to a hundred times the memory of its text. So what comes from a caller, an upstream
//! or a tool stays text, and is taken apart one level at a time, into slices of the same bytes.

use crate::{
    JsonWriter,
    scan::{string_length, value_length, without_strings},
};
use bytes::Bytes;
use bytestring::ByteString;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::IgnoredAny, ser::Error as _};
use serde_json::{Value, value::RawValue};
use std::{borrow::Cow, fmt, ops::Range};

/// About what serde_json allocates for one item or field, and for the smallest list or object.
const TREE_BYTES_PER_VALUE: usize = 100;
const TREE_BYTES_PER_CONTAINER: usize = 400;
/// A tree may take this much more than its text, so that ordinary small documents always fit.
const TREE_ALLOWANCE_BYTES: usize = 16 << 20;

/// A shorter text is checked more quickly in one pass.
const LONG_TEXT_BYTES: usize = 4 << 10;
/// Bounds the copy of all that lies between a text's strings.
const MOST_SKELETON_BYTES: usize = 256 << 10;

/// One valid JSON value, with no white space around it. Clones and parts share its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Json(ByteString);

impl Json {
    /// Checks the syntax, and keeps the bytes as they are.
    pub fn parse(bytes: impl Into<Bytes>) -> Result<Self, String> {
        let text = ByteString::try_from(bytes.into()).map_err(|error| error.to_string())?;
        let check = |json: &str| serde_json::from_str::<IgnoredAny>(json).map_err(|error| error.to_string());
        // serde_json is slow at escapes. It reads the whole only to say what is wrong, or where strings are few.
        let skeleton = (text.len() >= LONG_TEXT_BYTES).then(|| without_strings(&text, MOST_SKELETON_BYTES)).flatten();
        if skeleton.is_none_or(|skeleton| check(&skeleton).is_err()) {
            check(&text)?;
        }
        Ok(Self(text.slice_ref(text.trim_ascii())))
    }

    /// The value that `text` starts with, whatever follows it.
    pub fn at_start_of(text: &str) -> Option<Self> {
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text)).ok()?;
        Some(Self(value.get().into()))
    }

    /// For values of the router's own, which always serialise.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self(serde_json::to_string(value).unwrap_or_else(|_| "null".into()).into())
    }

    pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let mut writer = JsonWriter::default();
        writer.object(|writer| {
            for (name, value) in fields {
                writer.field(name).json(&value);
            }
        });
        writer.into_json()
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        let mut writer = JsonWriter::default();
        writer.list(items, |writer, item| writer.json(&item));
        writer.into_json()
    }

    #[expect(clippy::expect_used, reason = "a writer takes only text, and cuts it between characters")]
    pub(crate) fn written(bytes: Bytes) -> Self {
        Self(ByteString::try_from(bytes).expect("UTF-8"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn into_string(self) -> ByteString {
        self.0
    }

    pub fn to_bytes(&self) -> Bytes {
        self.0.as_bytes().clone()
    }

    /// Where `part` lies in this value, if it was taken from it.
    pub fn range_of(&self, part: &Self) -> Option<Range<usize>> {
        let start = (part.0.as_ptr() as usize).checked_sub(self.0.as_ptr() as usize)?;
        let end = start + part.0.len();
        (end <= self.0.len()).then_some(start..end)
    }

    /// Each change is a value that was taken from this one, and what takes its place. None lies within another.
    pub(crate) fn with_parts_replaced(&self, changes: Vec<(Self, Self)>) -> Self {
        if changes.is_empty() {
            return self.clone();
        }
        let mut changes =
            Vec::from_iter(changes.into_iter().filter_map(|(old, new)| Some((self.range_of(&old)?, new))));
        changes.sort_by_key(|(range, _)| range.start);
        let mut text = String::new();
        let mut start = 0;
        for (range, new) in changes {
            text += &self.0[start..range.start];
            text += new.as_str();
            start = range.end;
        }
        Self((text + &self.0[start..]).into())
    }

    pub fn is_null(&self) -> bool {
        self.as_str() == "null"
    }

    pub fn is_list(&self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_object(&self) -> bool {
        self.0.starts_with('{')
    }

    /// The number or boolean, if this is one that fits `T`.
    pub fn scalar<T: for<'de> Deserialize<'de> + Copy>(&self) -> Option<T> {
        // The parser's error would quote a string whole.
        if self.0.starts_with('"') { None } else { serde_json::from_str(&self.0).ok() }
    }

    /// The items of a list. Any other value has none.
    pub fn items(&self) -> impl Iterator<Item = Self> + use<> {
        self.children(self.is_list())
    }

    /// The values of these fields, found in one pass. Null counts as absent.
    pub fn pick<const N: usize>(&self, names: [&str; N]) -> [Option<Self>; N] {
        let mut values = [const { None }; N];
        let mut children = self.children(self.is_object());
        while let Some((name, value)) = children.next().zip(children.next()) {
            let name = unquote(name.as_str());
            if let Some(at) = names.iter().position(|wanted| *wanted == name) {
                values[at] = Some(value).filter(|value| !value.is_null());
            }
        }
        values
    }

    pub fn field(&self, name: &str) -> Option<Self> {
        let [value] = self.pick([name]);
        value
    }

    pub(crate) fn children(&self, has_any: bool) -> impl Iterator<Item = Self> + use<> {
        let whole = self.0.clone();
        let mut at = if has_any { 1 } else { whole.len() };
        std::iter::from_fn(move || {
            let rest = whole[at..].trim_start_matches([' ', '\t', '\n', '\r', ',', ':']);
            if rest.len() <= 1 {
                return None;
            }
            let child = &rest[..value_length(rest.as_bytes())];
            at = whole.len() - rest.len() + child.len();
            Some(Self(whole.slice_ref(child)))
        })
    }

    /// The same value on one line, with no spaces and no needless escapes. Equal documents give equal text.
    pub fn compact(&self) -> Self {
        let mut compact = String::with_capacity(self.0.len());
        let has_needless_escape = |text: &str| text.contains("\\u") || text.contains("\\/");
        // One search of the whole is much quicker than one of each short string.
        let may_unescape = has_needless_escape(self.as_str());
        for token in self.tokens() {
            if !token.starts_with('"') {
                compact.extend(token.split_ascii_whitespace());
            } else if may_unescape && has_needless_escape(token) {
                compact.push_str(Self::of(&unquote(token)).as_str());
            } else {
                compact.push_str(token);
            }
        }
        Self(compact.into())
    }

    /// Whether a tree of this value would be small, or not much larger than its text.
    pub fn fits_a_tree(&self) -> bool {
        let mut tree_bytes = 0;
        for byte in self.tokens().filter(|token| !token.starts_with('"')).flat_map(str::bytes) {
            tree_bytes += match byte {
                b',' | b':' => TREE_BYTES_PER_VALUE,
                b'[' | b'{' => TREE_BYTES_PER_CONTAINER,
                _ => 0,
            };
        }
        tree_bytes <= self.0.len() + TREE_ALLOWANCE_BYTES
    }

    /// For libraries that take nothing but a tree.
    pub fn to_tree(&self) -> Result<Value, String> {
        if !self.fits_a_tree() {
            return Err("the JSON has too many values for its size".into());
        }
        serde_json::from_str(&self.0).map_err(|error| error.to_string())
    }

    /// Each string with its quotes, and each stretch between two strings.
    fn tokens(&self) -> impl Iterator<Item = &str> {
        let mut rest = self.as_str();
        std::iter::from_fn(move || {
            let length = if rest.starts_with('"') {
                string_length(rest.as_bytes())
            } else {
                rest.bytes().position(|byte| byte == b'"').unwrap_or(rest.len())
            };
            let (token, after) = rest.split_at(length);
            rest = after;
            Some(token).filter(|token| !token.is_empty())
        })
    }
}

/// The text of a JSON string. Half a surrogate pair, which JSON allows and Unicode does not, is replaced.
pub(crate) fn unquote(quoted: &str) -> Cow<'_, str> {
    struct Lossy;

    impl serde::de::Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned))
        }
    }

    if !quoted.as_bytes().contains(&b'\\') {
        return Cow::Borrowed(quoted.get(1..quoted.len() - 1).unwrap_or_default());
    }
    Cow::Owned(serde_json::Deserializer::from_str(quoted).deserialize_bytes(Lossy).unwrap_or_default())
}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0).map_err(S::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Ok(Self(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_fakes::seeded;
    use proptest::{collection::vec, prelude::*};

    fn any_value() -> impl Strategy<Value = Value> {
        let text = "([\"\\\\,:\\[\\]{} \n/u\u{1}]|\\PC){0,8}";
        let scalar = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i32>().prop_map(Value::from),
            text.prop_map(Value::from)
        ];
        scalar.prop_recursive(4, 40, 5, move |inner| {
            prop_oneof![
                vec(inner.clone(), 0..5).prop_map(Value::from),
                vec((text, inner), 0..5).prop_map(Value::from_iter)
            ]
        })
    }

    fn rebuilt(json: &Json) -> Value {
        match json.text() {
            Some(text) => text.to_str().into(),
            None if json.is_list() => json.items().map(|item| rebuilt(&item)).collect(),
            None if json.is_object() => {
                json.fields().map(|(name, value)| (name.to_string(), rebuilt(&value))).collect()
            }
            None => json.to_tree().unwrap(),
        }
    }

    #[test]
    fn escapes_are_read_and_made_plain() {
        let json = Json::parse(r#" { "caf\u00e9" : "a\/b \ud83d\ude00 \ud83d" } "#).unwrap();
        assert!(json.field("café").unwrap().text().unwrap().to_str().starts_with("a/b 😀 \u{fffd}"));
        assert!(json.compact().as_str().starts_with(r#"{"café":"a/b 😀 "#));
    }

    #[test]
    fn many_small_values_make_no_tree_and_a_long_string_does() {
        let list = |item: &str, count| Json::parse(format!("[{}0]", item.repeat(count))).unwrap();
        assert!(list("{\"a\":0},", 1000).to_tree().is_ok());
        assert!(list("{\"a\":0},", 100_000).to_tree().unwrap_err().contains("too many values"));
        assert!(Json::of(&"{\"a\":0},".repeat(100_000)).to_tree().is_ok());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_document_comes_apart_as_serde_json_parses_it(value in any_value()) {
            let json = Json::parse(format!(" {value:#}\n")).unwrap();
            prop_assert_eq!(&rebuilt(&json), &value);
            prop_assert_eq!(json.compact().to_string(), value.to_string());
        }
    }
}
