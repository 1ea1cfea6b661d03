//! Whether JSON fits the JSON Schema of a caller or of an MCP server, in bounded time.
//!
//! The schema is not the operator's, and a few nested `anyOf`s would keep a complete validator busy for years. This one has a
//! budget, and knows the keywords that providers' structured output does. What it cannot settle, it lets pass.

use crate::Json;
// Its classes are ASCII, as JSON Schema's are. Folding the case of Unicode's can take seconds.
use regex_lite::RegexBuilder;
use serde_json::{Map, Value};
use std::fmt;

/// A few milliseconds, and enough for tens of thousands of values.
const MOST_STEPS: usize = 200_000;
/// Reading a text is far quicker, for each byte, than a step.
const BYTES_PER_STEP: usize = 64;
/// Bounds the stack, under a schema that refers to itself.
const MOST_DEPTH: usize = 96;
/// Of a compiled pattern: room for that of an identifier, a date or an address.
const MOST_PATTERN_BYTES: usize = 32 << 10;
/// Of patterns and the texts that they are tried on, in all. Each byte may take a pass over a compiled pattern.
const MOST_MATCHED_BYTES: usize = 4 << 10;

/// Where a value breaks its schema.
#[derive(Debug, Default)]
pub struct Violation<'a> {
    /// Such as `/orders/0`. It is empty for the whole value.
    path: String,
    /// The keyword that is broken, and its value. `None` if the schema allows nothing.
    rule: Option<(&'a str, &'a Value)>,
}

type Verdict<'a> = Result<(), Violation<'a>>;

pub fn fits(json: &Json, schema: &Json) -> bool {
    let (Ok(value), Ok(root)) = (json.to_tree(), schema.to_tree()) else { return true };
    check(&value, &root).is_ok()
}

/// Gives the first violation that it finds.
pub fn check<'a>(value: &Value, root: &'a Value) -> Verdict<'a> {
    Validator { root, steps_left: MOST_STEPS, matched_bytes_left: MOST_MATCHED_BYTES }.check(value, root, 0)
}

fn require(holds: bool) -> Verdict<'static> {
    if holds { Ok(()) } else { Err(Violation::default()) }
}

impl fmt::Display for Violation<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.path.is_empty() { "the value" } else { &self.path };
        match self.rule {
            Some((keyword, rule)) => write!(formatter, "{place} does not meet \"{keyword}\": {rule}"),
            None => write!(formatter, "{place} is not allowed"),
        }
    }
}

/// In any order of fields, and with 1 equal to 1.0.
pub fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| equal(a, b)))
        }
        _ => a == b,
    }
}

struct Validator<'a> {
    root: &'a Value,
    steps_left: usize,
    matched_bytes_left: usize,
}

impl<'a> Validator<'a> {
    /// Whether there were that many left.
    fn spend(&mut self, steps: usize) -> bool {
        self.steps_left = self.steps_left.saturating_sub(steps);
        self.steps_left > 0
    }

    fn check(&mut self, value: &Value, schema: &'a Value, depth: usize) -> Verdict<'a> {
        let Value::Object(keywords) = schema else { return require(*schema != Value::Bool(false)) };
        // Gemini's callers allow null in OpenAPI's way.
        let is_allowed_null = value.is_null() && schema["nullable"] == true;
        if is_allowed_null || depth > MOST_DEPTH {
            return Ok(());
        }
        for (keyword, rule) in keywords {
            if !self.spend(steps_of(rule)) {
                break;
            }
            if let Err(mut violation) = self.check_keyword(value, keyword, rule, schema, depth + 1) {
                violation.rule.get_or_insert((keyword, rule));
                return Err(violation);
            }
        }
        Ok(())
    }

    /// Checks a field or an item, whose name or position is `key`.
    fn check_member(&mut self, key: impl fmt::Display, value: &Value, schema: &'a Value, depth: usize) -> Verdict<'a> {
        let within = |inner: Violation<'a>| Violation { path: format!("/{key}{}", inner.path), ..inner };
        self.check(value, schema, depth).map_err(within)
    }

    fn check_keyword(
        &mut self,
        value: &Value,
        keyword: &str,
        rule: &'a Value,
        schema: &'a Value,
        depth: usize,
    ) -> Verdict<'a> {
        match (keyword, rule, value) {
            ("$ref", Value::String(reference), _) => {
                let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
                target.map_or(Ok(()), |target| self.check(value, target, depth))
            }
            ("type", Value::Array(names), _) => require(names.iter().any(|name| has_type(value, name))),
            ("type", name, _) => require(has_type(value, name)),
            ("const", only, _) => require(self.is_one_of(value, std::slice::from_ref(only))),
            ("enum", Value::Array(allowed), _) => require(self.is_one_of(value, allowed)),
            ("allOf", Value::Array(all), _) => all.iter().try_for_each(|part| self.check(value, part, depth)),
            // A branch may pass for want of a keyword, so to count those that do would fail good replies.
            ("anyOf" | "oneOf", Value::Array(any), _) => {
                require(any.iter().any(|part| self.check(value, part, depth).is_ok()))
            }
            (_, _, Value::Object(fields)) => self.check_object(fields, keyword, rule, schema, depth),
            (_, _, Value::Array(items)) => self.check_list(items, keyword, rule, schema, depth),
            (_, _, Value::String(text)) => require(self.text_keeps(text, keyword, rule)),
            (_, _, Value::Number(number)) => require(number_keeps(number.as_f64(), keyword, rule.as_f64())),
            _ => Ok(()),
        }
    }

    fn is_one_of(&mut self, value: &Value, allowed: &[Value]) -> bool {
        allowed.iter().any(|allowed| !self.spend(size_of(allowed)) || equal(value, allowed))
    }

    fn check_object(
        &mut self,
        fields: &Map<String, Value>,
        keyword: &str,
        rule: &'a Value,
        schema: &'a Value,
        depth: usize,
    ) -> Verdict<'a> {
        match (keyword, rule) {
            ("required", Value::Array(names)) => {
                let mut names = names.iter().filter_map(Value::as_str);
                require(names.all(|name| !self.spend(name.len()) || fields.contains_key(name)))?;
            }
            ("properties", Value::Object(described)) => {
                for (name, rule) in described {
                    if !self.spend(name.len()) {
                        break;
                    }
                    if let Some(field) = fields.get(name) {
                        self.check_member(name, field, rule, depth)?;
                    }
                }
            }
            ("additionalProperties", _) if schema.get("patternProperties").is_none() => {
                for (name, field) in fields {
                    if !self.spend(name.len() + 1) {
                        break;
                    }
                    if schema["properties"].get(name).is_none() {
                        self.check_member(name, field, rule, depth)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn check_list(
        &mut self,
        items: &[Value],
        keyword: &str,
        rule: &'a Value,
        schema: &Value,
        depth: usize,
    ) -> Verdict<'a> {
        let numbered = items.iter().enumerate();
        match (keyword, rule) {
            ("prefixItems" | "items", Value::Array(rules)) => {
                numbered.zip(rules).try_for_each(|((at, item), rule)| self.check_member(at, item, rule, depth))
            }
            ("items", _) if self.spend(items.len()) => {
                let described = schema["prefixItems"].as_array().map_or(0, Vec::len);
                numbered.skip(described).try_for_each(|(at, item)| self.check_member(at, item, rule, depth))
            }
            ("minItems", _) => require(rule.as_u64().is_none_or(|least| items.len() as u64 >= least)),
            ("maxItems", _) => require(rule.as_u64().is_none_or(|most| items.len() as u64 <= most)),
            _ => Ok(()),
        }
    }

    fn text_keeps(&mut self, text: &str, keyword: &str, rule: &Value) -> bool {
        if !matches!(keyword, "minLength" | "maxLength" | "pattern") || !self.spend(text.len() / BYTES_PER_STEP) {
            return true;
        }
        let length = text.chars().count() as u64;
        match (keyword, rule) {
            ("minLength", _) => rule.as_u64().is_none_or(|least| length >= least),
            ("maxLength", _) => rule.as_u64().is_none_or(|most| length <= most),
            (_, Value::String(source)) => self.matches(text, source),
            _ => true,
        }
    }

    fn matches(&mut self, text: &str, source: &str) -> bool {
        let Some(left) = self.matched_bytes_left.checked_sub(source.len() + text.len() + 1) else { return true };
        self.matched_bytes_left = left;
        let pattern = RegexBuilder::new(source).size_limit(MOST_PATTERN_BYTES).build();
        pattern.ok().is_none_or(|pattern| pattern.is_match(text))
    }
}

/// The work of a rule itself, apart from that of the schemas in it.
fn steps_of(rule: &Value) -> usize {
    match rule {
        Value::Array(items) => 1 + items.len(),
        Value::String(text) => 1 + text.len() / BYTES_PER_STEP,
        _ => 1,
    }
}

fn size_of(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(size_of).sum::<usize>(),
        Value::Object(fields) => 1 + fields.iter().map(|(name, field)| name.len() + size_of(field)).sum::<usize>(),
        other => steps_of(other),
    }
}

fn has_type(value: &Value, name: &Value) -> bool {
    match name.as_str() {
        Some("null") => value.is_null(),
        Some("boolean") => value.is_boolean(),
        Some("integer") => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        Some("number") => value.is_number(),
        Some("string") => value.is_string(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => true,
    }
}

fn number_keeps(number: Option<f64>, keyword: &str, bound: Option<f64>) -> bool {
    let Some((number, bound)) = number.zip(bound) else { return true };
    match keyword {
        "minimum" => number >= bound,
        "maximum" => number <= bound,
        "exclusiveMinimum" => number > bound,
        "exclusiveMaximum" => number < bound,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_violation_names_its_place_and_its_rule() {
        let order = json!({"properties": {"count": {"type": "integer"}}, "additionalProperties": false});
        let schema = json!({"required": ["orders"], "properties": {"orders": {"items": order}}});
        for (value, expected) in [
            (json!({}), r#"the value does not meet "required": ["orders"]"#),
            (json!({"orders": [{}, {"count": "2"}]}), r#"/orders/1/count does not meet "type": "integer""#),
            (json!({"orders": [{"size": 2}]}), r#"/orders/0/size does not meet "additionalProperties": false"#),
        ] {
            assert_eq!(check(&value, &schema).unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn a_schema_that_would_take_forever_lets_the_reply_pass() {
        let level = |at: usize| json!({"anyOf": vec![json!({"$ref": format!("#/$defs/{}", at + 1)}); 9]});
        let mut levels: Vec<Value> = (0..40).map(level).collect();
        levels.push(json!({"type": "string"}));
        assert!(!fits(&Json::of(&1), &Json::of(&json!({"$defs": levels, "$ref": "#/$defs/38"}))));
        assert!(fits(&Json::of(&1), &Json::of(&json!({"$defs": levels, "$ref": "#/$defs/0"}))));
        assert!(fits(&Json::of(&1), &Json::of(&json!({"$ref": "#"}))));
    }

    #[test]
    fn a_pattern_that_is_too_much_work_spares_only_itself() {
        let schema = |pattern: String| Json::of(&json!({"prefixItems": [{"pattern": pattern}, {"type": "integer"}]}));
        for (pattern, text) in
            [(format!("(?i){}", r"\p{Any}".repeat(400)), "a".into()), ("b".into(), "a".repeat(25_000))]
        {
            assert!(fits(&Json::of(&json!([text, 1])), &schema(pattern.clone())));
            assert!(!fits(&Json::of(&json!([text, "1"])), &schema(pattern)));
        }
    }
}
