//! The router's bounded check of a schema, against a complete validator.
#![cfg(test)]

use atlas_router_core::{Json, schema};
use atlas_router_fakes::seeded;
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

fn values() -> impl Strategy<Value = Value> {
    let scalar =
        select(vec![json!(null), json!(true), json!(0), json!(2), json!(2.5), json!(""), json!("é"), json!("ab")]);
    scalar.prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec(("[ab]", inner), 0..3).prop_map(Value::from_iter)
        ]
    })
}

fn schemas() -> impl Strategy<Value = Value> {
    let types = select(vec!["null", "boolean", "integer", "number", "string", "array", "object"]);
    let bounds = "minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems";
    let simple = prop_oneof![
        types.prop_map(|name| json!({"type": name})),
        (select(bounds.split(' ').collect::<Vec<_>>()), 0..3).prop_map(|(keyword, bound)| json!({keyword: bound})),
        vec(values(), 1..3).prop_map(|allowed| json!({"enum": allowed})),
        select(vec![
            json!({"required": ["a"]}),
            json!({"pattern": "^a"}),
            json!({"$ref": "#/$defs/text"}),
            json!(false)
        ]),
    ];
    simple.prop_recursive(2, 8, 2, |inner| {
        (inner.clone(), inner, 0..5).prop_map(|(a, b, form)| match form {
            0 => json!({"properties": {"a": a}, "additionalProperties": b}),
            1 => json!({"prefixItems": [a], "items": b}),
            2 => json!({"items": a}),
            3 => json!({"anyOf": [a, b]}),
            _ => json!({"allOf": [a, b]}),
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, ..seeded() })]

    #[test]
    fn it_gives_the_verdict_of_a_complete_validator(inner in schemas(), values in vec(values(), 10)) {
        let whole = json!({"allOf": [inner], "$defs": {"text": {"type": ["string", "null"]}}});
        let validator = jsonschema::validator_for(&whole).unwrap();
        for value in values {
            prop_assert_eq!(schema::fits(&Json::of(&value), &Json::of(&whole)), validator.is_valid(&value), "{}", value);
        }
    }
}
