//! JSON Schemas, within what each provider takes.

use atlas_router_core::Json;
use serde_json::{Map, Value, json};

/// Anthropic enforces no schema that has one of these.
#[rustfmt::skip]
const BOUNDS: [&str; 12] = [
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems",
    "maxItems", "uniqueItems", "minProperties", "maxProperties",
];
const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

type Schema = Map<String, Value>;

/// With its objects closed, and its bounds said in words. `None` if that would forbid what the schema is for, as it
/// would the entries of a map.
pub(crate) fn enforceable(schema: &Json) -> Option<Json> {
    let mut tree = schema.to_tree().ok()?;
    let mut has_map = false;
    visit(&mut tree, &mut |schema| {
        describe_bounds(schema);
        if let Some(choices) = schema.shift_remove("oneOf") {
            schema.insert("anyOf".into(), choices);
        }
        if has_type(schema, "object") || schema.contains_key("properties") {
            let others = schema.insert("additionalProperties".into(), false.into());
            has_map |= others.map_or(!schema.contains_key("properties"), |others| others != false);
        }
    });
    (!has_map).then(|| Json::of(&tree))
}

fn describe_bounds(schema: &mut Schema) {
    let bounds =
        Vec::from_iter(BOUNDS.iter().filter_map(|name| Some(format!("{name}: {}", schema.shift_remove(*name)?))));
    if !bounds.is_empty() {
        let description = schema.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{description} ({})", bounds.join(", "));
        schema.insert("description".into(), description.trim_start().into());
    }
}

/// With `items` in every list that has none.
pub(super) fn with_items(schema: Json) -> Json {
    // Most schemas need nothing, and making a tree of each would take longer than all else in a request.
    let count = |word| schema.as_str().matches(word).count();
    if count(r#""array""#) <= count(r#""items""#) {
        return schema;
    }
    let Ok(mut tree) = schema.to_tree() else { return schema };
    visit(&mut tree, &mut |schema| {
        if has_type(schema, "array") {
            schema.entry("items").or_insert(json!({}));
        }
    });
    Json::of(&tree)
}

/// No provider takes a choice of objects as a function's arguments. So they become one object with all their properties,
/// and the choice is said in words.
pub(super) fn as_one_object(schema: Json) -> Json {
    if schema.pick(COMBINATORS).iter().all(Option::is_none) {
        return schema;
    }
    let Ok(Value::Object(mut object)) = schema.to_tree() else { return schema };
    let mut properties = object.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut description = object.get("description").and_then(Value::as_str).unwrap_or_default().to_owned();
    for combinator in COMBINATORS {
        let Some(choices) = object.shift_remove(combinator) else { continue };
        for (name, property) in
            choices.as_array().into_iter().flatten().filter_map(|choice| choice["properties"].as_object()).flatten()
        {
            match properties.get_mut(name) {
                None => drop(properties.insert(name.clone(), property.clone())),
                // The choices differ in it, so only the words can say what it may be.
                Some(earlier) if earlier != property => *earlier = json!({}),
                Some(_) => {}
            }
        }
        description += &format!(" The arguments must fit {combinator}: {choices}");
    }
    object.insert("type".into(), "object".into());
    object.insert("properties".into(), properties.into());
    object.insert("description".into(), description.trim_start().into());
    Json::of(&object)
}

fn has_type(schema: &Schema, kind: &str) -> bool {
    schema
        .get("type")
        .is_some_and(|own| own == kind || own.as_array().is_some_and(|all| all.iter().any(|own| own == kind)))
}

/// Shows `change` the schema, and then each schema within it.
fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Schema)) {
    let Some(schema) = schema.as_object_mut() else { return };
    change(schema);
    for (name, value) in schema {
        match (name.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|inner| visit(inner, change))
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(all)) => {
                all.iter_mut().for_each(|inner| visit(inner, change))
            }
            ("items" | "additionalProperties", inner) => visit(inner, change),
            _ => {}
        }
    }
}
