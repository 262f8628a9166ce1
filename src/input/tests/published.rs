//! Holds the stack schema and the manual's table of fields to the readers.

use std::collections::BTreeSet;

use super::*;

const SCHEMA: &str = include_str!("../../../docs/stack.schema.json");

/// The keys that a reader's source asks for, or accepts as AWS's own.
fn keys_in<'a>(sources: &[&'a str]) -> BTreeSet<&'a str> {
    let lists = |source: &'a str| {
        [(".get(", ')'), ("only_in_aws(&[", ']')]
            .into_iter()
            .flat_map(move |(open, close)| source.split(open).skip(1).filter_map(move |rest| rest.split(close).next()))
    };
    sources.iter().flat_map(|source| lists(source)).flat_map(|list| list.split('"').skip(1).step_by(2)).collect()
}

/// For each keyword and each other leaf of the schema, a document that has only that, and the keys on the way.
fn samples(schema: &Value, root: &Value, keys: &mut BTreeSet<String>) -> Vec<Value> {
    let under = |key: &str, inner: Vec<Value>| inner.into_iter().map(|it| json!({key: it})).collect::<Vec<_>>();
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
    let (schema, mut keys) = (serde_json::from_str::<Value>(SCHEMA).unwrap(), BTreeSet::new());
    for sample in samples(&schema, &schema, &mut keys) {
        let found = stack(&folder(&[("s.json", sample.to_string().as_bytes())]).path().join("s.json"))
            .err()
            .map(|it| it.to_string());
        assert!(
            found.as_ref().is_none_or(|it| !it.contains("unknown field") && !it.contains("is not known")),
            "{sample}: {found:?}"
        );
    }
    keys.remove("$schema");
    assert_eq!(
        keys.iter().map(String::as_str).collect::<BTreeSet<_>>(),
        keys_in(&[include_str!("../stack.rs"), include_str!("../overrides.rs"), include_str!("../volume.rs")])
    );
}

#[test]
fn the_manual_has_every_field_of_a_task() {
    let manual = include_str!("../../../docs/task-definitions.md");
    let words: BTreeSet<_> =
        manual.split('`').skip(1).step_by(2).flat_map(|code| code.split(['.', '[', ']', ':', ' '])).collect();
    let readers = [
        include_str!("../ecs.rs"),
        include_str!("../container.rs"),
        include_str!("../linux.rs"),
        include_str!("../logs.rs"),
        include_str!("../network.rs"),
        include_str!("../secrets.rs"),
    ];
    assert_eq!(keys_in(&readers).difference(&words).collect::<Vec<_>>(), [&""; 0]);
}

#[test]
fn the_packaged_config_and_the_manual_have_every_setting() {
    let commented = include_str!("../../../packaging/config.toml");
    let read =
        |text: &str| config(&folder(&[("c.toml", text.as_bytes())]).path().join("c.toml"), Config::default()).unwrap();
    let settings: String =
        commented.lines().skip(2).map(|line| format!("{}\n", line.strip_prefix('#').unwrap_or(line))).collect();
    assert_eq!(
        (read(commented), read(&settings).images.keep_unused),
        (Config::default(), Config::default().images.keep_unused)
    );
    for key in keys_in(&[include_str!("../config.rs")]) {
        assert!(settings.contains(&format!("\n{key} = ")), "{key} is not in the packaged config");
        assert!(
            include_str!("../../../docs/configuration.md").contains(&format!(".{key}`")),
            "{key} is not in the manual"
        );
    }
}

#[test]
fn check_prints_every_setting_as_it_is_read() {
    let printed = |name: &str, text: &str| {
        let read = definition(&folder(&[(name, text.as_bytes())]).path().join(name)).expect(text);
        serde_json::to_value(read).unwrap()["config"].take()
    };
    let commented = include_str!("../../../packaging/config.toml").lines().skip(2);
    let all = printed(
        "c.toml",
        &commented.map(|line| line.strip_prefix('#').unwrap_or(line).to_owned() + "\n").collect::<String>(),
    );
    let mut again = String::new();
    for (section, settings) in all.as_object().unwrap() {
        let given = settings.as_object().unwrap().iter().filter(|(_, value)| !value.is_null());
        again.extend(given.map(|(key, value)| format!("{section}.{key} = {value}\n")));
    }
    assert_eq!(printed("again.toml", &again), all);
    for key in keys_in(&[include_str!("../config.rs")]) {
        assert!(all.to_string().contains(&format!("\"{key}\":")), "{key} is not in src/spec/read/settings.rs");
    }
}
