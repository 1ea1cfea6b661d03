//! JSON Schemas, within what each provider takes.

use atlas_router_core::Json;
use serde_json::{Map, Value, json};
use std::collections::HashSet;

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
    // Most schemas have no list, and making a tree of each would take longer than all else in a request.
    if !schema.as_str().contains(r#""array""#) {
        return schema;
    }
    let Ok(mut tree) = schema.to_tree() else { return schema };
    let mut is_changed = false;
    visit(&mut tree, &mut |schema| {
        if has_type(schema, "array") && !schema.contains_key("items") {
            schema.insert("items".into(), json!({}));
            is_changed = true;
        }
    });
    if is_changed { Json::of(&tree) } else { schema }
}

/// No provider takes a choice of objects as a function's arguments. So they become one object with all their properties,
/// and the choice is said in words. `None` if the schema is no such choice.
pub(super) fn as_one_object(schema: &Json) -> Option<Json> {
    schema.pick(COMBINATORS).iter().flatten().next()?;
    let root = schema.to_tree().ok()?;
    let mut properties = Schema::new();
    let mut required = Vec::new();
    for (branch, always_holds) in branches(&root) {
        for (name, property) in branch["properties"].as_object().into_iter().flatten() {
            match properties.get_mut(name) {
                None => drop(properties.insert(name.clone(), property.clone())),
                // The choices differ in it, so only the words can say what it may be.
                Some(earlier) if earlier != property => *earlier = json!({}),
                Some(_) => {}
            }
        }
        let names = branch["required"].as_array().filter(|_| always_holds).into_iter().flatten();
        required.extend(names.filter_map(Value::as_str));
    }
    let mut seen = HashSet::new();
    let required = Vec::from_iter(required.into_iter().filter(|name| seen.insert(*name)).map(Value::from));
    let Value::Object(mut object) = root else { return None };
    let mut description = object.get("description").and_then(Value::as_str).unwrap_or_default().to_owned();
    for combinator in COMBINATORS {
        if let Some(choices) = object.shift_remove(combinator) {
            description += &format!(" The arguments must fit {combinator}: {choices}");
        }
    }
    object.insert("type".into(), "object".into());
    object.insert("properties".into(), properties.into());
    if !required.is_empty() {
        object.insert("required".into(), required.into());
    }
    object.insert("description".into(), description.trim_start().into());
    Some(Json::of(&object))
}

/// The schema, and all that it combines or refers to. Each comes with whether all arguments must fit it.
fn branches(root: &Value) -> Vec<(&Value, bool)> {
    let mut branches = vec![(root, true)];
    // Each definition is taken once, so references that repeat or form a loop add nothing.
    let mut taken = HashSet::new();
    let mut next = 0;
    while let Some(&(branch, always_holds)) = branches.get(next) {
        next += 1;
        let referred = definition(root, &branch["$ref"]).filter(|found| taken.insert(std::ptr::from_ref(*found)));
        branches.extend(referred.map(|referred| (referred, always_holds)));
        for combinator in COMBINATORS {
            let choices = branch[combinator].as_array().into_iter().flatten();
            branches.extend(choices.map(|choice| (choice, always_holds && combinator == "allOf")));
        }
    }
    branches
}

/// Only a whole definition is found, since parts that lie within each other would be copied many times.
fn definition<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    let pointer = reference.as_str()?.strip_prefix('#')?;
    let name = pointer.strip_prefix("/$defs/").or(pointer.strip_prefix("/definitions/"))?;
    root.pointer(pointer).filter(|_| !name.contains('/'))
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
