//! What differs between two definitions, field by field.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A diff tends to end up in the log of a CI job.
const SECRETIVE: [&str; 7] = ["pass", "secret", "token", "key", "credential", "auth", "private"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub field: String,
    /// Null where the field is not set.
    pub from: Value,
    pub to: Value,
}

pub fn differences(old: &impl Serialize, new: &impl Serialize) -> Vec<Difference> {
    let (mut from, mut to) = (BTreeMap::new(), BTreeMap::new());
    flatten("", serde_json::json!(old), &mut from);
    flatten("", serde_json::json!(new), &mut to);
    let changed = from.keys().chain(to.keys()).filter(|field| from.get(*field) != to.get(*field));
    let difference = |field: &String| Difference {
        field: field.clone(),
        from: shown(field, from.get(field)),
        to: shown(field, to.get(field)),
    };
    changed.collect::<BTreeSet<_>>().into_iter().map(difference).collect()
}

/// Containers and volumes go by their names, so that a new one does not shift the others.
fn flatten(field: &str, value: Value, leaves: &mut BTreeMap<String, Value>) {
    let inner = |key: &str| if field.is_empty() { key.to_owned() } else { format!("{field}.{key}") };
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| flatten(&inner(&key), value, leaves)),
        Value::Array(items) if items.iter().all(|item| item["name"].is_string()) => {
            let names: Vec<_> = items.iter().map(|item| item["name"].clone()).collect();
            leaves.extend((names.len() > 1).then(|| (field.to_owned(), names.into())));
            for item in items {
                flatten(&inner(item["name"].as_str().unwrap_or_default()), item, leaves);
            }
        }
        leaf => drop(leaves.insert(field.to_owned(), leaf)),
    }
}

fn shown(field: &str, value: Option<&Value>) -> Value {
    let key = [".environment.", ".options.", ".driverOpts.", "parameters.", "context."]
        .iter()
        .find_map(|map| Some(field.split_once(map)?.1.to_lowercase()));
    let has_login = |text: &str| (text.contains("://") && text.contains('@')) || text.contains("password=");
    match value {
        Some(value) if has_login(&value.to_string()) => "(hidden)".into(),
        Some(_) if key.is_some_and(|key| SECRETIVE.iter().any(|word| key.contains(word))) => "(hidden)".into(),
        value => value.cloned().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_names_what_changed_and_hides_what_looks_secret() {
        let task = |mode: Value, password: &str| {
            let url = format!("postgres://me:{password}@db");
            json!({"containers": [{"name": "app", "environment": {"MODE": mode, "DB_PASS": password, "URL": url}}]})
        };
        let found = differences(&task(Value::Null, "one"), &task(json!("fast"), "two"));
        assert_eq!(
            json!(found),
            json!([
                {"field": "containers.app.environment.DB_PASS", "from": "(hidden)", "to": "(hidden)"},
                {"field": "containers.app.environment.MODE", "from": null, "to": "fast"},
                {"field": "containers.app.environment.URL", "from": "(hidden)", "to": "(hidden)"},
            ])
        );
    }
}
