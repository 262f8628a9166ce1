//! Renders the types that the dashboard reads as TypeScript declarations, against which its scripts are checked.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{alternatives, entries, is_required, reach, referred};

const READ_BY_THE_DASHBOARD: [&str; 14] = [
    "ApiError",
    "ApplyResult",
    "CallerResponse",
    "DrainPlan",
    "Event",
    "ExplanationResponse",
    "HostRow",
    "LogLine",
    "Needs",
    "ReleaseSummary",
    "StatusUpdate",
    "TaskUsage",
    "TraceEntry",
    "TrafficSummary",
];

pub fn render(document: &Value) -> String {
    let (schemas, mut names) = (&document["components"]["schemas"], BTreeSet::new());
    let roots = READ_BY_THE_DASHBOARD.map(|name| json!({"$ref": format!("#/components/schemas/{name}")}));
    roots.iter().for_each(|root| reach(root, schemas, &mut names));
    let types = names.into_iter().map(|name| format!("  type {name} = {};\n", type_of(&schemas[name]))).join("");
    format!("// This file is generated from the OpenAPI document.\ndeclare namespace Api {{\n{types}}}\n")
}

fn type_of(schema: &Value) -> String {
    let alternatives = alternatives(schema);
    if let Some(name) = referred(schema) {
        name.to_owned()
    } else if !alternatives.is_empty() {
        alternatives.iter().map(type_of).join(" | ")
    } else if let Some(value) = schema.get("const") {
        value.to_string()
    } else if schema["properties"].is_object() {
        let field = |(name, inner): (&String, _)| {
            format!("{name}{}: {}", if is_required(schema, name) { "" } else { "?" }, type_of(inner))
        };
        format!("{{ {} }}", entries(&schema["properties"]).map(field).join("; "))
    } else {
        match schema["type"].as_str() {
            Some("array") => format!("Array<{}>", type_of(&schema["items"])),
            Some("object") => format!("Record<string, {}>", type_of(&schema["additionalProperties"])),
            Some("integer") => "number".to_owned(),
            Some(other) => other.to_owned(),
            None => "unknown".to_owned(),
        }
    }
}
