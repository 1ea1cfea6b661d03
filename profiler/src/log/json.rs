//! One JSON object as a record, with errors as a user should read them.

use atlas_router_core::answer::pattern;
use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use std::{borrow::Cow, sync::LazyLock};

/// Python writes a missing number as a bare `NaN`, which is no JSON.
pub(super) fn nan_as_null(text: &str) -> Cow<'_, str> {
    static STRING_OR_NAN: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.)*"|NaN"#));
    if !text.contains("NaN") {
        return Cow::Borrowed(text);
    }
    STRING_OR_NAN.replace_all(text, |found: &Captures| if &found[0] == "NaN" { "null" } else { &found[0] }.to_owned())
}

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| {
        // Keeping track of the field is slow, so it is done only once there is an error to place.
        let again = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let path = again.err().map(|error| error.path().clone());
        describe(&error, path.filter(|path| error.is_data() && path.iter().len() > 0))
    })
}

/// The parser counts lines within the one object that it was given, so its line number is left out.
fn describe(error: &serde_json::Error, field: Option<serde_path_to_error::Path>) -> String {
    if error.is_eof() {
        return "the object does not end on this line: the file is cut short, or is not one object a line".into();
    }
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _position)| cause);
    match field {
        Some(field) => format!("`{field}`: {cause}"),
        None => format!("{cause} (column {})", error.column()),
    }
}
