//! Reads what a route takes and gives from the type of its handler, so that the document cannot differ from the code.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::model::api_v1::ApiError;
use crate::server::access::Caller;
use crate::server::v1::extract::{JsonBody, QueryParams};
use crate::server::v1::lines::Lines;
use crate::server::v1::upgrade::{Switched, Upgrade};

/// A handler whose arguments are `A`.
pub trait Signature<A> {
    /// Adds the parameters, the body and the response to OpenAPI's object for an operation.
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator);
}

/// An argument or the result of a handler.
pub trait Part {
    fn describe(_operation: &mut Value, _schemas: &mut SchemaGenerator) {}
}

macro_rules! signature {
    ($($argument:ident),*) => {
        impl<F, R, $($argument: Part),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> R,
            R: Future<Output: Part>,
        {
            fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
                $($argument::describe(operation, schemas);)*
                R::Output::describe(operation, schemas);
            }
        }
    };
}

signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);

impl<S> Part for State<S> {}
impl Part for Caller {}
impl Part for Upgrade {}
/// The parameter's name is in the route's path.
impl Part for Path<String> {}

impl<T: JsonSchema> Part for QueryParams<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        let query = T::json_schema(schemas).to_value();
        let required = query["required"].as_array().cloned().unwrap_or_default();
        let mut parameters = Vec::new();
        for (name, field) in query["properties"].as_object().into_iter().flatten() {
            let required = required.contains(&json!(name));
            let mut parameter = json!({"name": name, "in": "query", "required": required, "schema": never_null(field)});
            if let Some(description) = field.get("description") {
                parameter["description"] = description.clone();
            }
            parameters.push(parameter);
        }
        operation["parameters"] = parameters.into();
    }
}

/// A query has no null. An optional parameter is left out instead.
fn never_null(schema: &Value) -> Value {
    let mut schema = schema.get("anyOf").map_or(schema, |choices| &choices[0]).clone();
    if let Some(fields) = schema.as_object_mut() {
        fields.retain(|key, value| !value.is_null() && key != "description");
        if let Some(kind) = fields.get_mut("type").filter(|kind| kind.is_array()) {
            *kind = kind[0].take();
        }
    }
    schema
}

impl<T: JsonSchema + DeserializeOwned> Part for JsonBody<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        // A missing body counts as `{}`.
        let required = serde_json::from_slice::<T>(b"{}").is_err();
        operation["requestBody"] = json!({"required": required, "content": content::<T>("application/json", schemas)});
    }
}

/// The only body that is not JSON is an image.
impl Part for Body {
    fn describe(operation: &mut Value, _: &mut SchemaGenerator) {
        let description = "The output of `docker save`, plain or gzipped.";
        let content = json!({"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}});
        operation["requestBody"] = json!({"required": true, "description": description, "content": content});
    }
}

impl<T: JsonSchema> Part for Json<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        operation["responses"]["200"] =
            json!({"description": "Success.", "content": content::<T>("application/json", schemas)});
    }
}

impl<T: JsonSchema> Part for Lines<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        let description = "A stream with one JSON value on each line. The schema is that of a line.";
        operation["responses"]["200"] =
            json!({"description": description, "content": content::<T>("application/x-ndjson", schemas)});
    }
}

impl Part for Switched {
    fn describe(operation: &mut Value, _: &mut SchemaGenerator) {
        operation["responses"]["101"] = json!({"description": "The connection is upgraded."});
    }
}

impl<T: Part> Part for Result<T, ApiError> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        T::describe(operation, schemas);
    }
}

pub fn content<T: JsonSchema>(media_type: &str, schemas: &mut SchemaGenerator) -> Value {
    json!({media_type: {"schema": schemas.subschema_for::<T>()}})
}
