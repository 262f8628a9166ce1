//! Checks the OpenAPI document, and writes the files that come from it. `UPDATE_EXPECT=1` renews those.

mod reference;
mod typescript;

use std::collections::BTreeSet;

use expect_test::expect_file;
use serde_json::Value;

use super::document;

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The name of the type that a schema refers to.
fn referred(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.strip_prefix("#/components/schemas/")
}

/// The alternatives of a union, however the schema writes them.
fn alternatives(schema: &Value) -> Vec<Value> {
    let of_values = items(&schema["enum"]).map(|value| serde_json::json!({"const": value}));
    let of_types = items(&schema["type"]).map(|kind| {
        let mut one = schema.clone();
        one["type"] = kind.clone();
        one
    });
    items(&schema["oneOf"]).chain(items(&schema["anyOf"])).cloned().chain(of_values).chain(of_types).collect()
}

fn is_required(object: &Value, field: &str) -> bool {
    items(&object["required"]).any(|name| name == field)
}

/// Adds the names of the types that a part of the document refers to, however indirectly.
fn reach<'a>(part: &'a Value, schemas: &'a Value, names: &mut BTreeSet<&'a str>) {
    if let Some(name) = referred(part)
        && names.insert(name)
    {
        assert!(!schemas[name].is_null(), "{name} is not defined");
        reach(&schemas[name], schemas, names);
    }
    entries(part).map(|(_, value)| value).chain(items(part)).for_each(|inner| reach(inner, schemas, names));
}

#[test]
fn every_type_is_defined_once_and_is_used() {
    let document = document();
    let (schemas, mut used) = (&document["components"]["schemas"], BTreeSet::new());
    reach(&document["paths"], schemas, &mut used);
    reach(&document["components"]["responses"], schemas, &mut used);
    assert_eq!(used, entries(schemas).map(|(name, _)| name.as_str()).collect());
    // schemars numbers the second of two types that have one name.
    assert_eq!(used.iter().find(|name| name.ends_with(|last: char| last.is_ascii_digit())), None);
}

#[test]
fn the_reference_is_what_the_document_says() {
    expect_file!["../../../../docs/api-reference.md"].assert_eq(&reference::render(&document()));
}

#[test]
fn the_dashboards_types_are_what_the_document_says() {
    expect_file!["../../../server/dashboard/pages/api.d.ts"].assert_eq(&typescript::render(&document()));
}
