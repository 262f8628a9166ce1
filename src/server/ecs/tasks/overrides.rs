//! Applies the `overrides` of `RunTask` to the JSON of a task definition, before that is parsed.

use serde_json::{Map, Value, json};

use crate::server::ecs::error::{Result, invalid};

/// The fields of a container that an override simply replaces.
const REPLACED_FIELDS: [&str; 7] =
    ["name", "command", "environmentFiles", "cpu", "memory", "memoryReservation", "resourceRequirements"];

/// Changes `definition` as `overrides` says, and fails on an override that is not supported.
pub fn apply_overrides(definition: &mut Value, overrides: &Map<String, Value>) -> Result<()> {
    for (field, value) in overrides {
        match (field.as_str(), value) {
            ("cpu" | "memory" | "taskRoleArn", _) => definition[field] = value.clone(),
            ("executionRoleArn" | "ephemeralStorage", _) | (_, Value::Null) => {}
            (_, Value::Array(items)) if items.is_empty() => {}
            ("containerOverrides", Value::Array(changes)) => {
                for change in changes {
                    let mut containers = definition["containerDefinitions"].as_array_mut().into_iter().flatten();
                    let container = containers.find(|container| container["name"] == change["name"]);
                    let (Some(container), Some(fields)) = (container, change.as_object()) else {
                        return invalid(format!("overrides: the task has no container {}", change["name"]));
                    };
                    override_container(container, fields)?;
                }
            }
            _ => return invalid(format!("overrides: Longshore does not support {field}; leave it out")),
        }
    }
    Ok(())
}

fn override_container(container: &mut Value, fields: &Map<String, Value>) -> Result<()> {
    for (field, value) in fields.iter().filter(|(_, value)| **value != json!([])) {
        if let ("environment", Value::Array(variables)) = (field.as_str(), value) {
            override_environment(container, variables);
        } else if REPLACED_FIELDS.contains(&field.as_str()) {
            container[field] = value.clone();
        } else {
            return invalid(format!("overrides: {field} of a container cannot be overridden so"));
        }
    }
    Ok(())
}

/// Adds the variables to the container's environment. Each replaces the variable or the secret that has its name.
fn override_environment(container: &mut Value, variables: &[Value]) {
    for field in ["secrets", "environment"] {
        if let Some(entries) = container[field].as_array_mut() {
            entries.retain(|old| !variables.iter().any(|new| new["name"] == old["name"]));
        }
    }
    let mut environment = container["environment"].as_array().cloned().unwrap_or_default();
    environment.extend_from_slice(variables);
    container["environment"] = environment.into();
}
