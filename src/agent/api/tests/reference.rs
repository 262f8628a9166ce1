//! Renders the OpenAPI document as the manual's reference page.

use itertools::Itertools;
use serde_json::Value;

use super::{alternatives, entries, is_required, items, referred};

const INTRODUCTION: &str = "# API reference

This page is generated from the OpenAPI document, which every agent serves at `/api/v1/openapi.json`. [HTTP API](api.md)
explains how to connect, and what the errors and the limits are. A name with `?` may be left out.

## Routes

Every path is under `/api/v1`. \"Lines of\" means a stream with one JSON value on each line.

| Route | What it does | Query or body | Answer |
|---|---|---|---|
";

pub fn render(document: &Value) -> String {
    let mut page = INTRODUCTION.to_owned();
    for (path, item) in entries(&document["paths"]).sorted_by_key(|(path, _)| path.contains("/fleet/")) {
        for (method, operation) in entries(item).filter(|(key, _)| *key != "parameters") {
            let route = format!("{} {}", method.to_uppercase(), path.trim_start_matches("/api/v1"));
            let parameters = items(&operation["parameters"]).map(|it| label(text(&it["name"]), it["required"] == true));
            let input = parameters.chain(content(&operation["requestBody"])).join(", ");
            let answer = content(&operation["responses"]["200"]).unwrap_or_else(|| "an upgraded connection".to_owned());
            page += &format!("| `{route}` | {} | {input} | {answer} |\n", text(&operation["summary"]));
        }
    }
    page += "\n## Types\n";
    for (name, schema) in entries(&document["components"]["schemas"]) {
        page += &format!("\n### {name}\n\n");
        if schema["properties"].is_null() {
            page += format!("{} It is {}.\n", description(schema), type_of(schema)).trim_start();
            continue;
        }
        page += format!("{}\n\n| Field | Type | Meaning |\n|---|---|---|\n", description(schema)).trim_start();
        for (field, inner) in entries(&schema["properties"]) {
            let field = label(field, is_required(schema, field));
            page += &format!("| {field} | {} | {} |\n", type_of(inner), description(inner).replace('|', "\\|"));
        }
    }
    page
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn label(name: &str, is_required: bool) -> String {
    format!("`{name}{}`", if is_required { "" } else { "?" })
}

fn description(schema: &Value) -> String {
    text(&schema["description"]).split_whitespace().join(" ")
}

fn content(body: &Value) -> Option<String> {
    let (media_type, content) = entries(&body["content"]).next()?;
    Some(match media_type.as_str() {
        "application/json" => type_of(&content["schema"]),
        "application/x-ndjson" => format!("lines of {}", type_of(&content["schema"])),
        other => format!("`{other}`"),
    })
}

fn type_of(schema: &Value) -> String {
    let alternatives = alternatives(schema);
    if let Some(name) = referred(schema) {
        format!("[{name}](#{})", name.to_lowercase())
    } else if !alternatives.is_empty() {
        alternatives.iter().map(type_of).join(" or ")
    } else if let Some(value) = schema.get("const") {
        format!("`{value}`")
    } else if schema["properties"].is_object() {
        let field =
            |(name, inner): (&String, _)| format!("{}: {}", label(name, is_required(schema, name)), type_of(inner));
        format!("{{{}}}", entries(&schema["properties"]).map(field).join(", "))
    } else {
        match text(&schema["type"]) {
            "array" => format!("a list of {}", type_of(&schema["items"])),
            "object" => format!("a map to {}", type_of(&schema["additionalProperties"])),
            "" => "any value".to_owned(),
            "null" => "null".to_owned(),
            "integer" => "an integer".to_owned(),
            other => format!("a {other}"),
        }
    }
}
