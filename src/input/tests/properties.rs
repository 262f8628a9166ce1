//! Property tests of the readers. The seed is fixed, and a failure prints the smallest input that proptest can find.

use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config as RunnerConfig, RngSeed};
use serde_json::Map;

use super::*;

const STACK: &str = "\
name: shop
daemons:
  logs: &d
    task: web.json
    restart: {delay: 1s, maxAttempts: 3}
  disks:
    task: {containerDefinitions: [{name: a, image: a}]}
    csi: both
    after: [logs]
services:
  web: {task: web.json, count: 2}
volumes:
  v: {driver: disks, size: 1GiB, secrets: {key: a}}
";
const CONFIG: &str =
    "[capacity]\ncpu = \"2 vCPU\"\n[secrets]\ncommand = [\"a\"]\n[images]\npull = \"never\"\nmin_free = \"1GB\"\n";

/// The fields of a container without which the task in `EVERY_FIELD` is invalid.
const NEEDED: [&str; 4] = ["name", "image", "healthCheck", "firelensConfiguration"];
/// The fields whose keys and values the user chooses, and in which letter case therefore matters.
const FREE_FORM: [&str; 2] = ["options", "dockerLabels"];
/// The fields whose values may be in any letter case.
const KEYWORDS: [&str; 8] =
    ["networkMode", "pidMode", "ipcMode", "protocol", "condition", "scope", "type", "logDriver"];
/// Pieces of text that mean something to one of the parsers.
const FRAGMENTS: &[&str] = &[
    "",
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

static FULL_TASK: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(EVERY_FIELD).unwrap());

fn runner(cases: u32) -> RunnerConfig {
    RunnerConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..RunnerConfig::default() }
}

/// One task written twice: as the manual spells it, and in other spellings that mean the same.
#[derive(Clone, Debug)]
struct Spellings {
    plain: Value,
    respelled: Value,
}

/// Generates spellings of `value`, which is under `key`. A container also loses some of its optional fields. The
/// strategy shrinks towards few fields and the plain spelling.
fn spellings(key: &'static str, value: &'static Value) -> BoxedStrategy<Spellings> {
    match value {
        Value::Object(fields) if !FREE_FORM.contains(&key) => object_spellings(fields, key == "containerDefinitions"),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| spellings(key, item)).collect();
            let join = |items: Vec<Spellings>| {
                let (plain, respelled) = items.into_iter().map(|item| (item.plain, item.respelled)).unzip();
                Spellings { plain: Value::Array(plain), respelled: Value::Array(respelled) }
            };
            items.prop_map(join).boxed()
        }
        _ => select(synonyms(key, value)).prop_map(|respelled| Spellings { plain: value.clone(), respelled }).boxed(),
    }
}

fn object_spellings(fields: &'static Map<String, Value>, is_container: bool) -> BoxedStrategy<Spellings> {
    let mut entries = Vec::new();
    for (key, value) in fields {
        let is_optional = is_container && !NEEDED.contains(&key.as_str());
        let is_kept = select(if is_optional { vec![false, true] } else { vec![true] });
        let keys = select(vec![key.clone(), key[..1].to_uppercase() + &key[1..]]);
        entries.push((Just(key), is_kept, any::<bool>(), keys, spellings(key, value)));
    }
    let objects = entries.prop_map(|entries| {
        let mut object = Spellings { plain: json!({}), respelled: json!({}) };
        for (key, is_kept, is_null_if_absent, respelled_key, value) in entries {
            if is_kept {
                object.plain[key] = value.plain;
                object.respelled[respelled_key] = value.respelled;
            } else if is_null_if_absent {
                object.respelled[respelled_key] = Value::Null;
            }
        }
        object
    });
    objects.boxed()
}

/// Returns `value`, followed by the other ways to write it under `key`.
fn synonyms(key: &str, value: &Value) -> Vec<Value> {
    let mut synonyms = vec![value.clone()];
    if value.is_number() || value.is_boolean() {
        synonyms.push(value.to_string().into());
    }
    match (key, value.as_f64()) {
        ("memory", Some(mebibytes)) => synonyms.push(format!("{} GB", mebibytes / 1024.0).into()),
        ("cpu", Some(units)) => synonyms.push(format!("{} vCPU", units / 1024.0).into()),
        _ => {}
    }
    if let Some(keyword) = value.as_str()
        && KEYWORDS.contains(&key)
    {
        synonyms.extend([keyword.to_uppercase().into(), keyword.to_lowercase().into()]);
    }
    synonyms
}

#[derive(Clone, Copy, Debug, strum::VariantArray)]
enum Wrapper {
    None,
    DescribeOutput,
    CloudFormation,
}

#[derive(Clone, Copy, Debug, strum::VariantArray)]
enum Syntax {
    Json,
    Yaml,
    JsonWithComments,
    JsonAfterPrompt,
}

#[derive(Clone, Copy, Debug, strum::VariantArray)]
enum Encoding {
    Utf8,
    Utf8WithBom,
    Utf16Le,
    Utf16Be,
}

/// How a tool or a person saves a task definition.
#[derive(Clone, Copy, Debug)]
struct FileStyle {
    wrapper: Wrapper,
    syntax: Syntax,
    has_crlf: bool,
    encoding: Encoding,
}

fn variant<T: strum::VariantArray + Clone + std::fmt::Debug>() -> impl Strategy<Value = T> {
    select(T::VARIANTS)
}

fn file_style() -> impl Strategy<Value = FileStyle> {
    (variant(), variant(), any::<bool>(), variant()).prop_map(|(wrapper, syntax, has_crlf, encoding)| FileStyle {
        wrapper,
        syntax,
        has_crlf,
        encoding,
    })
}

impl FileStyle {
    fn save(self, task: &Value) -> Vec<u8> {
        let document = match self.wrapper {
            Wrapper::None => task.clone(),
            Wrapper::DescribeOutput => json!({"taskDefinition": task}),
            Wrapper::CloudFormation => {
                json!({"Resources": {"Shop": {"Type": "AWS::ECS::TaskDefinition", "Properties": task}}})
            }
        };
        let mut text = match self.syntax {
            Syntax::Json => document.to_string(),
            Syntax::Yaml => to_yaml(&document, ""),
            Syntax::JsonWithComments => format!("// exported\n{document:#}").replace("\"\n", "\", /* last */\n"),
            Syntax::JsonAfterPrompt => format!("me@laptop:~$ cat task\n{document:#}\n"),
        };
        if self.has_crlf {
            text = text.replace('\n', "\r\n");
        }
        let with_bom = format!("\u{FEFF}{text}");
        match self.encoding {
            Encoding::Utf8 => text.into_bytes(),
            Encoding::Utf8WithBom => with_bom.into_bytes(),
            Encoding::Utf16Le => with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Encoding::Utf16Be => with_bom.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}

fn to_yaml(value: &Value, indent: &str) -> String {
    let deeper = format!("{indent}  ");
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().map(|(key, field)| format!("\n{indent}{key}: {}", to_yaml(field, &deeper))).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|item| format!("\n{indent}- {}", to_yaml(item, &deeper))).collect()
        }
        _ => value.to_string(),
    }
}

/// Replaces up to `removed` bytes at one place in a file with the first bytes of `inserted`, which can cut a character
/// in half.
#[derive(Clone, Debug)]
struct Damage {
    at: Index,
    removed: usize,
    inserted: &'static str,
    inserted_length: usize,
}

fn damage() -> impl Strategy<Value = Damage> {
    (any::<Index>(), 0..6_usize, select(FRAGMENTS), 0..20_usize)
        .prop_map(|(at, removed, inserted, inserted_length)| Damage { at, removed, inserted, inserted_length })
}

/// Generates the name and content of a valid file. There is one of each format, and one whose name has no extension.
fn valid_file() -> impl Strategy<Value = (&'static str, &'static str)> {
    select(vec![
        ("e.env", "A=1\nB=2\n"),
        ("c.toml", CONFIG),
        ("s.yaml", STACK),
        ("t.json", EVERY_FIELD),
        ("t", EVERY_FIELD),
    ])
}

proptest! {
    #![proptest_config(runner(128))]

    #[test]
    fn however_a_task_is_written_it_means_the_same(task in spellings("", &FULL_TASK), style in file_style()) {
        let plain = read_task("task", task.plain.to_string().as_bytes())?;
        let respelled = read_task("task", &style.save(&task.respelled))?;
        prop_assert_eq!(respelled.value, plain.value);
        prop_assert_eq!(respelled.honoured, plain.honoured);
    }

    #[test]
    fn a_task_is_unchanged_by_being_stored(task in spellings("", &FULL_TASK)) {
        let task = read_task("task", task.plain.to_string().as_bytes())?.value;
        prop_assert_eq!(serde_json::from_value::<TaskDefinition>(json!(task))?, task);
    }
}

proptest! {
    #![proptest_config(runner(1_000))]

    #[test]
    fn a_damaged_file_is_rejected_by_name_or_can_be_stored(
        (name, content) in valid_file(),
        damages in vec(damage(), 1..4),
    ) {
        let mut bytes = content.as_bytes().to_vec();
        for Damage { at, removed, inserted, inserted_length } in damages {
            let start = at.index(bytes.len() + 1);
            let end = bytes.len().min(start + removed);
            bytes.splice(start..end, inserted.bytes().take(inserted_length));
        }
        let dir = folder(&[(name, &bytes), ("web.json", TASK.as_bytes())]);
        match definition(&dir.path().join(name)).map(|read| read.value) {
            Err(Problems(problems)) => {
                prop_assert!(!problems.is_empty());
                prop_assert!(problems.iter().all(|problem| problem.file.is_some()), "{:?}", problems);
            }
            Ok(Definition::Task(task)) => prop_assert_eq!(serde_json::from_value::<TaskDefinition>(json!(task))?, task),
            Ok(Definition::Stack(stack)) => prop_assert_eq!(serde_json::from_value::<Stack>(json!(stack))?, stack),
            Ok(Definition::Config(_) | Definition::EnvironmentFile(_)) => {}
        }
    }
}
