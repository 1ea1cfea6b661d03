//! The checks that the dialects share.

use serde_json::Value;

/// The error is the reason for a 400.
pub type Checked<T = ()> = Result<T, String>;

const MAX_NAME_BYTES: usize = 64;

pub fn require(holds: bool, otherwise: &str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Each list has names between spaces.
pub fn fields(object: &Value, required: &str, optional: &str) -> Checked {
    let present = object.as_object().ok_or(format!("{object} is not an object"))?;
    if let Some(missing) = required.split_whitespace().find(|name| object[name].is_null()) {
        return Err(format!("`{missing}` is required"));
    }
    let is_known =
        |name: &str| required.split_whitespace().chain(optional.split_whitespace()).any(|known| known == name);
    present.keys().find(|name| !is_known(name)).map_or(Ok(()), |name| Err(format!("`{name}` is an unknown field")))
}

pub fn fields_absent(object: &Value, names: &str) -> Checked {
    let present = names.split_whitespace().find(|name| !object[name].is_null());
    present.map_or(Ok(()), |name| Err(format!("`{name}` is not supported here")))
}

/// As `fields`, for an object that may be left out.
pub fn fields_if_given(object: &Value, required: &str, optional: &str) -> Checked {
    if object.is_null() { Ok(()) } else { fields(object, required, optional) }
}

/// A word that may be left out.
pub fn one_of(value: &Value, words: &str) -> Checked {
    let is_listed = value.is_null() || words.split_whitespace().any(|word| value == word);
    require(is_listed, &format!("{value} is not one of: {words}"))
}

pub fn string(value: &Value) -> Checked<&str> {
    value.as_str().ok_or(format!("{value} is not a string"))
}

/// One that is left out is empty.
pub fn list(value: &Value) -> Checked<&[Value]> {
    match value {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(format!("{value} is not a list")),
    }
}

/// Of a tool, a schema or a call.
pub fn name(value: &Value) -> Checked<&str> {
    name_within(value, MAX_NAME_BYTES)
}

pub fn name_within(value: &Value, most_bytes: usize) -> Checked<&str> {
    let name = string(value)?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    require(is_plain && (1..=most_bytes).contains(&name.len()), &format!("{name:?} is not a valid name or id"))?;
    Ok(name)
}

pub fn schema(schema: &Value, is_strict: bool) -> Checked {
    require(schema["type"] == "object", "a schema must describe an object")?;
    fields_absent(schema, "anyOf oneOf allOf")?;
    require(!is_strict || schema["additionalProperties"] == false, "`additionalProperties` must be false")
}

/// OpenAI's, in both of its dialects.
pub fn effort(value: &Value) -> Checked {
    one_of(value, "none minimal low medium high xhigh max")
}
