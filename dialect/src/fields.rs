//! Small steps in reading and writing the fields of JSON objects.

use atlas_router_core::{Failure, FailureKind, FinishReason, Json, JsonWriter, Text, text::shorten};
use bytes::Bytes;

/// A finish reason is one word.
const MAX_FINISH_REASON_BYTES: usize = 64;

/// An object of these names and values, each a `Json`.
macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        atlas_router_core::Json::object([$(($name, $value)),*])
    };
}
pub(crate) use object;

/// The text of a field that should be a string, and otherwise nothing.
pub(crate) fn text(value: Option<Json>) -> Text {
    value.and_then(|value| value.text()).unwrap_or_default()
}

pub(crate) fn string(value: Option<Json>) -> String {
    text(value).to_str().into_owned()
}

pub(crate) fn type_of(object: &Json) -> String {
    string(object.field("type"))
}

/// The items of a field that should be a list.
pub(crate) fn items(value: Option<Json>) -> impl Iterator<Item = Json> {
    value.into_iter().flat_map(|list| list.items())
}

/// An object of those fields that have a value.
pub(crate) fn given<'a>(fields: impl IntoIterator<Item = (&'a str, Option<Json>)>) -> Json {
    Json::object(fields.into_iter().filter_map(|(name, value)| Some((name, value?))))
}

/// `object` with each of `changes` in place of any field of its name. A change to `None` takes the field out.
pub(crate) fn patched(object: &Json, changes: &[(&str, Option<Json>)]) -> Json {
    let mut writer = JsonWriter::default();
    writer.object(|writer| {
        for (name, value) in object.fields() {
            let name = name.to_str();
            if changes.iter().all(|(changed, _)| *changed != name) {
                writer.field(&name).json(&value);
            }
        }
        for (name, value) in changes {
            if let Some(value) = value {
                writer.field(name).json(value);
            }
        }
    });
    writer.into_json()
}

/// `under` with the fields of `over`, which are few, laid over it.
pub(crate) fn merged(under: &Json, over: &Json) -> Json {
    let fields: Vec<_> = over.fields().map(|(name, value)| (name.to_string(), value)).collect();
    let changes: Vec<_> = fields.iter().map(|(name, value)| (name.as_str(), Some(value.clone()))).collect();
    patched(under, &changes)
}

/// Whether an object has a value under some name that is not one of `names`.
pub(crate) fn has_more_than(object: &Json, names: &[&str]) -> bool {
    object.fields().any(|(name, value)| !value.is_null() && !names.contains(&&*name.to_str()))
}

/// An upstream's reply, or the data of one of its events.
pub(crate) fn reply_object(body: impl Into<Bytes>, expected: &str) -> Result<Json, Failure> {
    let wrong = |cause: &str| FailureKind::Broken.because(format!("the reply is not {expected}: {cause}"));
    let object = Json::parse(body).map_err(|cause| wrong(&cause))?;
    if object.is_object() { Ok(object) } else { Err(wrong("it is not an object")) }
}

pub(crate) fn read_finish_reason(word: &str) -> FinishReason {
    FinishReason::named(&shorten(word, MAX_FINISH_REASON_BYTES))
}

/// A server-sent event that has the name of its data's type.
pub(crate) fn named_event(name: &str, data: &Json) -> Vec<u8> {
    // The data must be one line, and a line break in JSON is never inside a string.
    format!("event: {name}\ndata: {}\n\n", data.as_str().replace(['\n', '\r'], "")).into()
}
