//! Errors in one line of JSON, as a user should read them.

/// The parser counts lines within the one line that it was given, so its line number is left out.
pub(super) fn describe(error: serde_json::Error) -> String {
    if error.is_eof() {
        return "the object does not end on this line: the file is cut short, or is not one object a line".into();
    }
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _position)| cause);
    format!("{cause} (column {})", error.column())
}
