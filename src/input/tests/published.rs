//! Checks that the stack schema, the manual and the packaged configuration have every key that the readers accept.

use std::collections::BTreeSet;

use super::*;

const SCHEMA: &str = include_str!("../../../docs/stack.schema.json");
const PACKAGED_CONFIG: &str = include_str!("../../../packaging/config.toml");
const CONFIG_READERS: [&str; 2] = [include_str!("../config/sections.rs"), include_str!("../config/target_groups.rs")];

/// Returns the keys that the source code of these readers asks for, or accepts as AWS-only.
fn keys_in<'a>(sources: &[&'a str]) -> BTreeSet<&'a str> {
    let mut keys = BTreeSet::new();
    for source in sources {
        for (open, close) in [(".get(", ')'), ("accept_aws_only(&[", ']')] {
            for rest in source.split(open).skip(1) {
                let (arguments, _) = rest.split_once(close).unwrap();
                keys.extend(arguments.split('"').skip(1).step_by(2));
            }
        }
    }
    keys
}

/// Returns the packaged configuration without its heading, and with its settings uncommented.
fn uncommented_config() -> String {
    PACKAGED_CONFIG.lines().skip(2).map(|line| format!("{}\n", line.strip_prefix('#').unwrap_or(line))).collect()
}

/// Returns one document for each keyword and each other leaf of the schema, which has only that leaf. Adds the keys on
/// the way to `keys`.
fn samples(schema: &Value, root: &Value, keys: &mut BTreeSet<String>) -> Vec<Value> {
    let under = |key: &str, inner: Vec<Value>| inner.into_iter().map(|sample| json!({key: sample})).collect::<Vec<_>>();
    if let Some(pointer) = schema["$ref"].as_str() {
        samples(root.pointer(&pointer[1..]).unwrap(), root, keys)
    } else if let Some(choices) = schema["anyOf"].as_array() {
        choices.iter().flat_map(|choice| samples(choice, root, keys)).collect()
    } else if let Some(properties) = schema["properties"].as_object() {
        keys.extend(properties.keys().cloned());
        properties.iter().flat_map(|(key, inner)| under(key, samples(inner, root, keys))).collect()
    } else if schema["additionalProperties"].is_object() {
        under("a", samples(&schema["additionalProperties"], root, keys))
    } else {
        schema["enum"].as_array().cloned().unwrap_or(vec![json!("1")])
    }
}

#[test]
fn the_schema_has_the_keys_and_keywords_of_the_reader() {
    let schema: Value = serde_json::from_str(SCHEMA).unwrap();
    let mut keys = BTreeSet::new();
    for sample in samples(&schema, &schema, &mut keys) {
        let dir = folder(&[("s.json", sample.to_string().as_bytes())]);
        if let Err(problems) = stack(&dir.path().join("s.json")) {
            let message = problems.to_string();
            assert!(!message.contains("unknown field") && !message.contains("is not known"), "{sample}: {message}");
        }
    }
    keys.remove("$schema");
    let readers = [
        include_str!("../stack/mod.rs"),
        include_str!("../stack/csi.rs"),
        include_str!("../stack/ingress.rs"),
        include_str!("../route.rs"),
        include_str!("../stack/overrides.rs"),
        include_str!("../stack/placement.rs"),
        include_str!("../stack/workloads.rs"),
    ];
    assert_eq!(keys.iter().map(String::as_str).collect::<BTreeSet<_>>(), keys_in(&readers));
}

#[test]
fn the_manual_has_every_field_of_a_task() {
    let manual = include_str!("../../../docs/task-definitions.md");
    let words: BTreeSet<_> =
        manual.split('`').skip(1).step_by(2).flat_map(|code| code.split(['.', '[', ']', ':', ' '])).collect();
    let readers = [
        include_str!("../ecs/task_definition.rs"),
        include_str!("../ecs/values.rs"),
        include_str!("../ecs/volumes.rs"),
        include_str!("../ecs/container.rs"),
        include_str!("../ecs/linux.rs"),
        include_str!("../ecs/logs.rs"),
        include_str!("../ecs/network.rs"),
        include_str!("../ecs/secrets.rs"),
    ];
    assert_eq!(keys_in(&readers).difference(&words).collect::<Vec<_>>(), [&""; 0]);
}

#[test]
fn the_packaged_config_and_the_manual_have_every_setting() {
    let read =
        |text: &str| config(&folder(&[("c.toml", text.as_bytes())]).path().join("c.toml"), Config::default()).unwrap();
    let settings = uncommented_config();
    assert_eq!(read(PACKAGED_CONFIG), Config::default());
    assert_eq!(read(&settings).images.keep_unused, Config::default().images.keep_unused);
    for key in keys_in(&CONFIG_READERS) {
        let forms = [format!("\n{key} = "), format!(".{key}."), format!(".{key}]")];
        assert!(forms.iter().any(|form| settings.contains(form)), "{key} is not in the packaged config");
        assert!(
            ['`', '.']
                .iter()
                .any(|end| include_str!("../../../docs/configuration.md").contains(&format!(".{key}{end}"))),
            "{key} is not in the manual"
        );
    }
}

/// Writes each value that is not null under its dotted key.
fn toml_lines(key: &str, value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Object(fields) => {
            fields.iter().map(|(name, inner)| toml_lines(&format!("{key}.{name}"), inner)).collect()
        }
        _ => format!("{} = {value}\n", &key[1..]),
    }
}

#[test]
fn check_prints_every_setting_as_it_is_read() {
    let printed = |name: &str, text: &str| {
        let read = definition(&folder(&[(name, text.as_bytes())]).path().join(name)).expect(text);
        serde_json::to_value(read).unwrap()["config"].take()
    };
    let all = printed("c.toml", &uncommented_config());
    let again = toml_lines("", &all);
    assert_eq!(printed("again.toml", &again), all);
    for key in keys_in(&CONFIG_READERS) {
        assert!(all.to_string().contains(&format!("\"{key}\":")), "{key} is not in src/input/config/print.rs");
    }
}
