//! Hides the values in JSON that may be private, for a reader who must not see them.

use serde_json::Value;

use super::ReasonText;
use crate::spec::{DockerOptions, HIDDEN, PRIVATE_FIELDS};

/// Hides the values of environments and options, and the output of containers that a reason quotes.
pub fn hide_values(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                hide_values(item);
            }
        }
        Value::Object(fields) => {
            // A fleet's orders have the content of environment files.
            for (_, field) in fields.iter_mut().filter(|(key, _)| ["mountFlags", "content"].contains(&key.as_str())) {
                *field = HIDDEN.into();
            }
            for path in DockerOptions::private_fields(fields) {
                let field = match path.split_once('.') {
                    Some((map, key)) => fields.get_mut(map).and_then(|map| map.get_mut(key)),
                    None => fields.get_mut(&path),
                };
                if let Some(field) = field {
                    *field = HIDDEN.into();
                }
            }
            // A definition in ECS's own format has its environment as a list of names and values.
            if let Some(Value::Array(variables)) = fields.get_mut("environment") {
                for value in variables.iter_mut().filter_map(|variable| variable.get_mut("value")) {
                    *value = HIDDEN.into();
                }
            }
            for (key, field) in fields {
                match field {
                    Value::Object(map) if PRIVATE_FIELDS.contains(&key.as_str()) => {
                        for value in map.values_mut() {
                            *value = HIDDEN.into();
                        }
                    }
                    _ => hide_values(field),
                }
            }
        }
        Value::String(text) => *text = ReasonText::parse(text.clone()).without_quote().to_owned(),
        _ => {}
    }
}
