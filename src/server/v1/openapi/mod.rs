//! The OpenAPI document of the native API. It is made for each request, so an agent that is never asked pays nothing.

mod signature;

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

pub use self::signature::Signature;
use crate::model::api_v1::{ApiError, PREFIX};

/// One method on one path.
pub struct Operation {
    pub method: Method,
    pub path: String,
    pub summary: &'static str,
    pub describe: fn(&mut Value, &mut SchemaGenerator),
}

pub fn document(operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut schemas = settings.with_transform(RecursiveTransform(remove_links)).into_generator();
    let mut paths = json!({});
    for Operation { method, path, summary, describe } in operations {
        let method = method.as_str().to_lowercase();
        let mut operation = json!({
            "operationId": format!("{method}{}", path.replace(['/', '.'], "_").replace(['{', '}'], "")),
            "summary": summary,
            "responses": {"default": {"$ref": "#/components/responses/Error"}},
        });
        describe(&mut operation, &mut schemas);
        let item = &mut paths[format!("{PREFIX}{path}")];
        item[method] = operation;
        if let Some(name) = path.split('/').find_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            item["parameters"] = json!([{"name": name, "in": "path", "required": true, "schema": {"type": "string"}}]);
        }
    }
    let error = signature::content::<ApiError>("application/json", &mut schemas);
    let error = json!({"description": "The request has failed, and has changed nothing.", "content": error});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Longshore", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": schemas.take_definitions(true),
            "responses": {"Error": error},
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "The agent's socket needs no token."},
            },
        },
    })
}

/// A description is a doc comment, whose links lead nowhere outside the code.
fn remove_links(schema: &mut Schema) {
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace("[`", "`").replace("`]", "`");
    }
}
