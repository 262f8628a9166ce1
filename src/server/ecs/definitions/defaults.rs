//! Fills in what ECS adds to a definition when it describes one. Tools read these fields without a check.

use serde_json::{Map, Value, json};

use crate::spec::{Cpu, Memory};

pub fn fill(definition: &mut Value) {
    let Some(fields) = definition.as_object_mut() else { return };
    fields.retain(|_, value| *value != "");
    // ECS takes sizes such as `1 vCPU` and `2 GB`, and gives them back as plain numbers.
    normalize(fields, "cpu", |text| Some(text.parse::<Cpu>().ok()?.0));
    normalize(fields, "memory", |text| Some(text.parse::<Memory>().ok()?.0));
    let mut compatibilities = vec![json!("EC2")];
    let required = fields.get("requiresCompatibilities").and_then(Value::as_array).into_iter().flatten();
    compatibilities.extend(required.filter(|kind| **kind != "EC2").cloned());
    fields.insert("compatibilities".to_owned(), compatibilities.into());
    add_missing(definition, json!({"volumes": [], "placementConstraints": [], "requiresAttributes": []}));

    let keeps_ports = matches!(definition["networkMode"].as_str(), Some("awsvpc" | "host"));
    for container in items(definition, "containerDefinitions") {
        let lists =
            json!({"portMappings": [], "environment": [], "mountPoints": [], "volumesFrom": [], "systemControls": []});
        add_missing(container, lists);
        add_missing(container, json!({"cpu": 0, "essential": true}));
        if let Some(check) = container.get_mut("healthCheck") {
            add_missing(check, json!({"interval": 30, "timeout": 5, "retries": 3}));
        }
        for mapping in items(container, "portMappings") {
            let host_port = mapping.get("containerPort").map(|port| if keeps_ports { port.clone() } else { json!(0) });
            add_missing(mapping, json!({"protocol": "tcp", "hostPort": host_port}));
        }
    }
}

fn normalize(fields: &mut Map<String, Value>, key: &str, parse: fn(&str) -> Option<u32>) {
    if let Some(value) = fields.get_mut(key)
        && let Some(number) = value.as_str().map_or_else(|| parse(&value.to_string()), parse)
    {
        *value = number.to_string().into();
    }
}

fn items<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn add_missing(object: &mut Value, defaults: Value) {
    if let (Value::Object(fields), Value::Object(defaults)) = (object, defaults) {
        for (key, default) in defaults {
            if fields.get(&key).is_none_or(Value::is_null) {
                fields.insert(key, default);
            }
        }
    }
}
