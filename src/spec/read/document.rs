//! JSON, YAML and TOML as one tree, in which every scalar is the text that the user typed.
//!
//! So `"80"` and `80` are the same port, and `1.10` is still `1.10` when it is a version.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use crate::spec::Problem;

/// ECS allows a task definition 64 KiB.
const SIZE_MAX: u64 = 4 << 20;

#[derive(Debug, Default)]
pub struct Node {
    pub line: Option<usize>,
    pub value: Value,
}

#[derive(Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// Loads JSON or YAML. The file's extension says which, or else its first character does.
pub fn load(path: &Path) -> Result<Node, Problem> {
    let text = text_of(path)?;
    let is_json = match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
        Some("json" | "jsonc") => true,
        Some("yaml" | "yml") => false,
        _ => text.trim_start().starts_with(['{', '[']),
    };
    let root = if is_json { json(&text)? } else { yaml(&text)? };
    match root.value {
        Value::Null => Err(Problem::new("", "the file is empty; write a task definition or a stack in it")),
        _ => Ok(root),
    }
}

pub fn load_toml(path: &Path) -> Result<Node, Problem> {
    let text = text_of(path)?;
    match text.parse::<toml::Table>() {
        Ok(table) => Ok(from_toml(toml::Value::Table(table))),
        Err(error) => Err(syntax("TOML", error.span().map(|span| Lines::of(&text).at(span.start)), error.message())),
    }
}

fn text_of(path: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SIZE_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::new("", format!("cannot read it: {error}; check the path")))?;
    if bytes.len() as u64 > SIZE_MAX {
        return Err(Problem::new("", format!("it is over {} MiB; check the path", SIZE_MAX >> 20)));
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes.as_slice() {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    };
    let text = text.filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Problem::new("", "it is not Unicode text; save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn syntax(format: &str, line: Option<usize>, message: impl fmt::Display) -> Problem {
    Problem { line, ..Problem::new("", format!("this is not valid {format}: {message}")) }
}

/// Where the lines of a text end.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Lines {
        Lines(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }
}

fn json(text: &str) -> Result<Node, Problem> {
    // Comments and trailing commas mean one thing only. A missing comma may well be a mistake.
    let options = jsonc_parser::ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..Default::default()
    };
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options)
        .map_err(|error| syntax("JSON", Some(error.line_display()), error.kind().to_string().to_lowercase()))?;
    Ok(parsed.value.map(|value| from_json(value, &Lines::of(text))).unwrap_or_default())
}

fn from_json(value: ast::Value<'_>, lines: &Lines) -> Node {
    let line = Some(lines.at(value.range().start));
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
        ast::Value::NumberLit(number) => Value::Text(number.value.to_owned()),
        ast::Value::BooleanLit(flag) => Value::Text(flag.value.to_string()),
        ast::Value::Array(list) => Value::List(list.elements.into_iter().map(|item| from_json(item, lines)).collect()),
        ast::Value::Object(map) => Value::Map(
            map.properties.into_iter().map(|entry| (entry.name.into_string(), from_json(entry.value, lines))).collect(),
        ),
    };
    Node { line, value }
}

fn from_toml(value: toml::Value) -> Node {
    let value = match value {
        toml::Value::String(text) => Value::Text(text),
        toml::Value::Integer(number) => Value::Text(number.to_string()),
        toml::Value::Float(number) => Value::Text(number.to_string()),
        toml::Value::Boolean(flag) => Value::Text(flag.to_string()),
        toml::Value::Datetime(time) => Value::Text(time.to_string()),
        toml::Value::Array(list) => Value::List(list.into_iter().map(from_toml).collect()),
        toml::Value::Table(map) => Value::Map(map.into_iter().map(|(key, value)| (key, from_toml(value))).collect()),
    };
    Node { line: None, value }
}

fn yaml(text: &str) -> Result<Node, Problem> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        reject_unsupported_tags: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(root) => Ok(from_yaml(root, text)),
        Err(error) => Err(syntax(
            "YAML",
            error.location().map(|location| location.line() as usize),
            error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
        )),
    }
}

fn from_yaml(node: Spanned<Yaml>, text: &str) -> Node {
    let value = match node.value {
        Yaml::Null => Value::Null,
        Yaml::Text(text) => Value::Text(text),
        Yaml::Typed(meaning) => {
            let span = node.defined.span();
            let range = span.byte_offset().zip(span.byte_len()).map(|(at, len)| at as usize..(at + len) as usize);
            Value::Text(range.and_then(|range| text.get(range)).map_or(meaning, str::to_owned))
        }
        Yaml::List(items) => Value::List(items.into_iter().map(|item| from_yaml(item, text)).collect()),
        Yaml::Map(entries) => {
            let entry = |(key, value): (Spanned<String>, _)| {
                (key.value, Node { line: Some(key.referenced.line() as usize), ..from_yaml(value, text) })
            };
            Value::Map(entries.into_iter().map(entry).collect())
        }
    };
    Node { line: Some(node.referenced.line() as usize), value }
}

enum Yaml {
    Null,
    Text(String),
    /// A scalar that YAML takes for a number or a boolean. Its spelling is looked up in the source.
    Typed(String),
    List(Vec<Spanned<Yaml>>),
    Map(Vec<(Spanned<String>, Spanned<Yaml>)>),
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Yaml, D::Error> {
        deserializer.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

macro_rules! visit_typed {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Yaml, E> {
            Ok(Yaml::Typed(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Yaml;

    visit_typed!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Yaml, E> {
        Ok(Yaml::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Yaml::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Yaml::Map)
    }
}
