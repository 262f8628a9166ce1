//! Seeded property tests. A failure names its seed.

use fastrand::Rng;

use super::*;

const EVERY_FIELD: &str = include_str!("../../../tests/fixtures/every-field.json");
const STACK: &str = "name: shop\ndaemons:\n  logs: &d\n    task: web.json\n    restart: {delay: 1s, maxAttempts: 3}\n  disks:\n    \
    task: {containerDefinitions: [{name: a, image: a}]}\n    csi: both\n    after: [logs]\nservices:\n  web: {task: web.json, \
    count: 2}\nvolumes:\n  v: {driver: disks, size: 1GiB, secrets: {key: a}}\n";
const CONFIG: &str =
    "[capacity]\ncpu = \"2 vCPU\"\n[secrets]\ncommand = [\"a\"]\n[images]\npull = \"never\"\nmin_free = \"1GB\"\n";
/// Their keys and values are the user's own.
const FREE_FORM: [&str; 2] = ["options", "dockerLabels"];
const KEYWORDS: [&str; 8] =
    ["networkMode", "pidMode", "ipcMode", "protocol", "condition", "scope", "type", "logDriver"];

/// Leaves out some of what may be left out.
fn thin(task: &mut Value, rng: &mut Rng) {
    let is_needed = |key: &str| ["name", "image", "healthCheck", "firelensConfiguration"].contains(&key);
    for container in task["containerDefinitions"].as_array_mut().unwrap() {
        container.as_object_mut().unwrap().retain(|key, _| is_needed(key) || rng.bool());
    }
}

/// The same meaning, in other spellings.
fn respelled(value: &Value, key: &str, rng: &mut Rng) -> Value {
    match value {
        Value::Object(_) if FREE_FORM.contains(&key) => value.clone(),
        Value::Object(fields) => {
            let mut respelled: serde_json::Map<_, _> = (fields.iter())
                .map(|(key, value)| {
                    (
                        if rng.bool() { key[..1].to_uppercase() + &key[1..] } else { key.clone() },
                        respelled(value, key, rng),
                    )
                })
                .collect();
            for unset in ["links", "ulimits", "user", "cpu"]
                .into_iter()
                .filter(|it| key == "containerDefinitions" && !fields.contains_key(*it))
            {
                respelled.extend(rng.bool().then(|| (unset.to_owned(), Value::Null)));
            }
            respelled.into()
        }
        Value::Array(items) => items.iter().map(|item| respelled(item, key, rng)).collect(),
        Value::Number(mebibytes) if key == "memory" && rng.bool() => {
            format!("{} GB", mebibytes.as_f64().unwrap() / 1024.0).into()
        }
        Value::Number(units) if key == "cpu" && rng.bool() => {
            format!("{} vCPU", units.as_f64().unwrap() / 1024.0).into()
        }
        Value::Number(_) | Value::Bool(_) if rng.bool() => value.to_string().into(),
        Value::String(word) if KEYWORDS.contains(&key) => {
            if rng.bool() { word.to_uppercase() } else { word.to_lowercase() }.into()
        }
        _ => value.clone(),
    }
}

fn yaml(value: &Value, indent: &str) -> String {
    let deeper = format!("{indent}  ");
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().map(|(key, it)| format!("\n{indent}{key}: {}", yaml(it, &deeper))).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|it| format!("\n{indent}- {}", yaml(it, &deeper))).collect()
        }
        _ => value.to_string(),
    }
}

fn saved(task: &Value, rng: &mut Rng) -> Vec<u8> {
    let task = match rng.u8(..3) {
        0 => json!({"taskDefinition": task}),
        1 => json!({"Resources": {"Shop": {"Type": "AWS::ECS::TaskDefinition", "Properties": task}}}),
        _ => task.clone(),
    };
    let text = match rng.u8(..4) {
        0 => yaml(&task, ""),
        1 => format!("// exported\n{task:#}").replace("\"\n", "\", /* last */\n"),
        2 => format!("me@laptop:~$ cat task\n{task:#}\n"),
        _ => task.to_string(),
    };
    let text = if rng.bool() { text.replace('\n', "\r\n") } else { text };
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{FEFF}{text}").encode_utf16().flat_map(unit).collect();
    match rng.u8(..4) {
        0 => utf16(u16::to_le_bytes),
        1 => utf16(u16::to_be_bytes),
        2 => format!("\u{FEFF}{text}").into_bytes(),
        _ => text.into_bytes(),
    }
}

#[test]
fn however_a_task_is_written_it_means_the_same() {
    for seed in 0..1_000 {
        let (mut rng, mut task) = (Rng::with_seed(seed), serde_json::from_str(EVERY_FIELD).unwrap());
        thin(&mut task, &mut rng);
        let clean =
            task_from("task", task.to_string().as_bytes()).unwrap_or_else(|found| panic!("seed {seed}: {found}"));
        let written = saved(&respelled(&task, "", &mut rng), &mut rng);
        let read = task_from("task", &written).unwrap_or_else(|found| panic!("seed {seed}: {found}"));
        assert_eq!((read.value, read.honoured), (clean.value, clean.honoured), "seed {seed}");
    }
}

#[test]
fn a_damaged_file_is_refused_by_name_or_reads_into_something_that_can_be_stored() {
    let splinters = [
        "\"",
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        "\n",
        "- ",
        "*d",
        "&",
        "!",
        "null",
        "-1",
        "9999999999999999999",
        "${",
        "é",
        "\0",
        "<<: ",
    ];
    let (dir, mut accepted) = (folder(&[("web.json", TASK.as_bytes())]), 0);
    for seed in 0..6_000 {
        let mut rng = Rng::with_seed(seed);
        let (name, whole) = rng
            .choice([
                ("t.json", EVERY_FIELD),
                ("t", EVERY_FIELD),
                ("s.yaml", STACK),
                ("c.toml", CONFIG),
                ("e.env", "A=1\nB=2\n"),
            ])
            .unwrap();
        let mut bytes = whole.as_bytes().to_vec();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..=bytes.len());
            bytes.splice(
                at..bytes.len().min(at + rng.usize(..6)),
                rng.choice(splinters).unwrap().bytes().take(rng.usize(..20)),
            );
        }
        std::fs::write(dir.path().join(name), bytes).unwrap();
        match std::panic::catch_unwind(|| definition(&dir.path().join(name))).unwrap_or_else(|_| panic!("seed {seed}"))
        {
            Err(Problems(found)) => {
                assert!(!found.is_empty() && found.iter().all(|it| it.file.is_some()), "seed {seed}: {found:?}")
            }
            Ok(Read { value: Definition::Task(task), .. }) => {
                assert_eq!(serde_json::from_value(json!(task)).ok(), Some(task), "seed {seed}");
                accepted += 1;
            }
            Ok(_) => {}
        }
    }
    assert!(accepted > 20, "only {accepted} damaged tasks were still valid");
}

#[test]
fn every_field_that_is_given_gets_a_verdict() {
    let (read, task) =
        (task_from("t.json", EVERY_FIELD.as_bytes()).unwrap(), serde_json::from_str::<Value>(EVERY_FIELD).unwrap());
    let containers = task["containerDefinitions"].as_array().unwrap().iter().enumerate();
    for (prefix, object) in
        containers.map(|(n, it)| (format!("containerDefinitions[{n}]."), it)).chain([(String::new(), &task)])
    {
        for key in object.as_object().unwrap().keys() {
            let is_noted = read
                .notes
                .iter()
                .any(|note| note.kind != NoteKind::Warning && note.about.field == format!("{prefix}{key}"));
            assert!(is_noted || read.honoured.contains(key), "{prefix}{key}");
        }
    }
    assert!(!read.honoured.contains("taskRoleArn"));
}
