//! The `tojson` filter of chat templates. It is Python's `json.dumps`, whose spacing a model was trained on.

use minijinja::{Error, ErrorKind, value::Kwargs};
use serde_json::Value;

struct Style {
    /// Spaces for each level. Without it, all is on one line.
    indent: Option<usize>,
    after_item: String,
    after_key: String,
}

pub(super) fn tojson(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let mut value =
        serde_json::to_value(value).map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    let indent: Option<usize> = options.get("indent")?;
    let separators: Option<Vec<String>> = options.get("separators")?;
    let (after_item, after_key) = match separators.as_deref() {
        Some([after_item, after_key]) => (after_item.as_str(), after_key.as_str()),
        _ if indent.is_some() => (",", ": "),
        _ => (", ", ": "),
    };
    let text = Style { indent, after_item: after_item.into(), after_key: after_key.into() }.write(&value, 0);
    let is_ascii = options.get::<Option<bool>>("ensure_ascii")? == Some(true);
    options.assert_all_used()?;
    Ok(if is_ascii { text.encode_utf16().map(in_ascii).collect() } else { text })
}

impl Style {
    fn write(&self, value: &Value, depth: usize) -> String {
        let inner = |value| self.write(value, depth + 1);
        let field = |(key, value): (&String, _)| format!("{}{}{}", Value::from(&**key), self.after_key, inner(value));
        let (open, items, close): (_, Vec<String>, _) = match value {
            Value::Array(items) if !items.is_empty() => ('[', items.iter().map(inner).collect(), ']'),
            Value::Object(fields) if !fields.is_empty() => ('{', fields.iter().map(field).collect(), '}'),
            _ => return value.to_string(),
        };
        let line = |depth: usize| self.indent.map_or(String::new(), |step| format!("\n{}", " ".repeat(step * depth)));
        let between = format!("{}{}", self.after_item, line(depth + 1));
        format!("{open}{}{}{}{close}", line(depth + 1), items.join(&between), line(depth))
    }
}

fn in_ascii(unit: u16) -> String {
    match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).into(),
        _ => format!("\\u{unit:04x}"),
    }
}
