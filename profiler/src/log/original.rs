//! Writes a log's line back as it was, apart from the values that have changed.

use super::{Outcome, Record, json};
use atlas_router_core::Json;
use serde::{Serialize, de::DeserializeOwned};

type Fields = Vec<(String, Json)>;

impl Record {
    /// Reads a line that may be written back.
    pub fn from_line(line: Json) -> Result<Self, String> {
        let record: Self = json::parse(line.as_str())?;
        if record.query.is_none() && record.messages.is_none() {
            return Err("there is no `query` or `messages`, so this is not a log that can be added to".into());
        }
        Ok(record.with_original(line))
    }

    pub(super) fn with_original(mut self, line: Json) -> Self {
        let originals = line.field("outcomes").into_iter().flat_map(|outcomes| outcomes.items());
        for (outcome, original) in self.outcomes.iter_mut().zip(originals) {
            outcome.original = Some(original);
        }
        Self { original: Some(line), ..self }
    }

    pub fn to_line(&self) -> Json {
        let mut fields = merged(self, self.original.as_ref());
        if let Some((_, outcomes)) = fields.iter_mut().find(|(name, _)| name == "outcomes") {
            let write = |outcome: &Outcome| object(merged(outcome, outcome.original.as_ref()));
            *outcomes = Json::list(self.outcomes.iter().map(write));
        }
        object(fields)
    }
}

/// The keys of both lines. Where they differ, the newer one's value stands.
pub fn union(newer: &Json, older: &Json) -> Json {
    let mut fields = fields_of(newer);
    for (name, value) in fields_of(older) {
        if value_of(&fields, &name).is_none() {
            fields.push((name, value));
        }
    }
    object(fields)
}

/// The original's fields, in which those that `current` has changed are replaced, added or removed.
fn merged<T: Serialize + DeserializeOwned>(current: &T, original: Option<&Json>) -> Fields {
    let current = fields_of(&Json::of(current));
    let Some(original) = original else { return current };
    let as_read = fields_of(&Json::of(&json::parse::<T>(original.as_str()).ok()));
    let has_changed = |name: &str| value_of(&current, name) != value_of(&as_read, name);

    let mut fields = Fields::new();
    for (name, value) in fields_of(original) {
        let value = if has_changed(&name) { value_of(&current, &name).cloned() } else { Some(value) };
        fields.extend(value.map(|value| (name, value)));
    }
    for (name, value) in &current {
        if has_changed(name) && value_of(&fields, name).is_none() {
            fields.push((name.clone(), value.clone()));
        }
    }
    fields
}

fn fields_of(object: &Json) -> Fields {
    object.fields().map(|(name, value)| (name.to_string(), value)).collect()
}

fn value_of<'a>(fields: &'a Fields, name: &str) -> Option<&'a Json> {
    // A line may call its query `prompt`, and must not come to have both names.
    let is_query = |name: &str| name == "query" || name == "prompt";
    let found = fields.iter().find(|(other, _)| other == name || is_query(other) && is_query(name));
    found.map(|(_, value)| value)
}

fn object(fields: Fields) -> Json {
    Json::object(fields.iter().map(|(name, value)| (name.as_str(), value.clone())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::Score;

    const LINE: &str = r#"{"seen":1e400,"id":7,"prompt":"Hi","images":[1],"outcomes":[{"note":{"a": 1},"model":"m","correct":"yes","judge":null}]}"#;

    #[test]
    fn only_what_has_changed_is_rewritten() {
        let mut record = Record::from_line(Json::parse(LINE).unwrap()).unwrap();
        assert_eq!(record.to_line().as_str(), LINE);

        record.id = None;
        record.task = Some("t".into());
        record.outcomes[0].correct = Score::new(0.5);
        record.outcomes[0].judge = Some("j".into());
        let expected = r#"{"seen":1e400,"prompt":"Hi","images":[1],"outcomes":[{"note":{"a": 1},"model":"m","correct":0.5,"judge":"j"}],"task":"t"}"#;
        assert_eq!(record.to_line().as_str(), expected);
    }
}
