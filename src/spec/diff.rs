//! Compares two definitions field by field.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::DockerOptions;

/// The fields whose values are often secrets. They are hidden from a diff, which tends to end up in the log of a CI
/// job, and from a reader who may change nothing.
pub const PRIVATE_FIELDS: [&str; 8] =
    ["content", "environment", "options", "driverOpts", "parameters", "context", "publish_context", "mountFlags"];
/// What is shown in the place of a private value.
pub const HIDDEN: &str = "(hidden)";

/// One field that has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub field: String,
    /// The old value. This and the new value are null where the field is not set.
    pub from: Value,
    pub to: Value,
}

/// Compares the JSON of `old` and `new`. A private value appears as `(hidden)` unless `shows_values` is set.
pub fn differences(old: &impl Serialize, new: &impl Serialize, shows_values: bool) -> Vec<Difference> {
    let mut from = BTreeMap::new();
    flatten("", false, serde_json::json!(old), &mut from);
    let mut to = BTreeMap::new();
    flatten("", false, serde_json::json!(new), &mut to);

    let shown = |leaf: Option<&Leaf>| match leaf {
        Some(Leaf { is_private: true, .. }) if !shows_values => HIDDEN.into(),
        Some(Leaf { value, .. }) => value.clone(),
        None => Value::Null,
    };
    let fields: BTreeSet<_> = from.keys().chain(to.keys()).collect();
    let mut differences = Vec::new();
    for field in fields {
        if from.get(field) != to.get(field) {
            differences.push(Difference {
                field: field.clone(),
                from: shown(from.get(field)),
                to: shown(to.get(field)),
            });
        }
    }
    differences
}

#[derive(PartialEq)]
struct Leaf {
    value: Value,
    is_private: bool,
}

/// Adds each value under `field` to `leaves`, by its path. Containers and volumes have their names in the path and not
/// their indexes, so that a new one does not shift the others.
fn flatten(field: &str, is_private: bool, value: Value, leaves: &mut BTreeMap<String, Leaf>) {
    let child_path = |key: &str| if field.is_empty() { key.to_owned() } else { format!("{field}.{key}") };
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            let marked = DockerOptions::private_fields(&fields);
            for (key, value) in fields {
                flatten(&child_path(&key), is_private || PRIVATE_FIELDS.contains(&key.as_str()), value, leaves);
            }
            for path in marked {
                leaves.entry(child_path(&path)).and_modify(|leaf| leaf.is_private = true);
            }
        }
        Value::Array(items) if items.iter().all(|item| item["name"].is_string()) => {
            let names: Vec<_> = items.iter().map(|item| item["name"].clone()).collect();
            // The list of names is a value too, so that a change of order shows.
            if names.len() > 1 {
                leaves.insert(field.to_owned(), Leaf { value: names.into(), is_private });
            }
            for item in items {
                flatten(&child_path(item["name"].as_str().unwrap_or_default()), is_private, item, leaves);
            }
        }
        value => {
            leaves.insert(field.to_owned(), Leaf { value, is_private });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_diff_names_what_changed_and_shows_private_values_only_on_request() {
        let task = |word: &str| {
            let app = json!({"name": "app", "image": word, "environment": {"MODE": word}, "logs": {"options": {"url": word}}});
            json!({"containers": [app], "mountFlags": [word]})
        };
        let shown = |shows_values| -> Value {
            differences(&task("one"), &task("two"), shows_values)
                .into_iter()
                .map(|difference| (difference.field, difference.to))
                .collect()
        };
        let expected = |private: Value, flags: Value| {
            json!({
                "containers.app.environment.MODE": private,
                "containers.app.image": "two",
                "containers.app.logs.options.url": private,
                "mountFlags": flags,
            })
        };
        assert_eq!(shown(false), expected(json!("(hidden)"), json!("(hidden)")));
        assert_eq!(shown(true), expected(json!("two"), json!(["two"])));
    }
}
