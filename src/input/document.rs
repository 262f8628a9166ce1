//! JSON, YAML and TOML as one tree, in which every scalar is the text that the user typed.
//!
//! So `"80"` and `80` are the same port, and `1.10` is still `1.10` when it is a version.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{json, placeholders, yaml};
use crate::spec::{Problem, Problems};

/// ECS allows a task definition 64 KiB.
const SIZE_MAX: u64 = 4 << 20;
pub const DEPTH_MAX: usize = 64;
pub const VALUES_MAX: usize = 100_000;
/// The path that stands for standard input.
pub const STDIN: &str = "-";

pub struct Document {
    pub root: Node,
    pub warning: Option<Problem>,
    /// The placeholders that stand where the format allows none. The root is null unless the rest could be read.
    pub unfilled: Vec<Problem>,
}

impl From<Node> for Document {
    fn from(root: Node) -> Document {
        Document { root, warning: None, unfilled: Vec::new() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub line: Option<usize>,
    pub value: Value,
}

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn entries(&self) -> &[(String, Node)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    /// What is under `key`, in any letter case.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, node)| node)
    }

    /// How many values it holds, unless they nest deeper than `depth`.
    fn size(&self, depth: usize) -> Option<usize> {
        let inner = |node: &Node| node.size(depth.checked_sub(1)?);
        let inside = match &self.value {
            Value::Null | Value::Text(_) => Some(0),
            Value::List(items) => items.iter().map(inner).sum(),
            Value::Map(entries) => entries.iter().map(|(_, node)| inner(node)).sum(),
        };
        inside.map(|inside| inside + 1)
    }
}

/// Loads JSON or YAML. The file's extension says which, or else its first character does.
pub fn load(path: &Path) -> Result<Document, Problem> {
    let text = text_of(path)?;
    let is_json = match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
        Some("json" | "jsonc") => true,
        Some("yaml" | "yml") => false,
        _ => text.trim_start().starts_with(['{', '[', '/']),
    };
    let document = match if is_json { json::parse(&text) } else { yaml::parse(&text) } {
        Ok(root @ Node { value: Value::Null | Value::List(_) | Value::Map(_), .. }) => root.into(),
        other => match json::parse_pasted(&text).unwrap_or(other.map(Document::from)) {
            Err(problem) => return unfilled_template(&text, is_json, problem),
            Ok(document) => document,
        },
    };
    within_limits(document)
}

/// If a placeholder is what the parser stopped at, finds all the others that would stop it, and reads what it can.
fn unfilled_template(text: &str, is_json: bool, problem: Problem) -> Result<Document, Problem> {
    let (lines, mut bare) = (Lines::of(text), placeholders::unquoted(text, is_json));
    bare.truncate(Problems::MAX + 1);
    if !bare.iter().any(|place| Some(lines.at(place.start)) == problem.line) {
        return Err(problem);
    }
    let (mut quoted, mut unfilled, mut end) = (String::new(), Vec::new(), 0);
    for place in bare {
        let placeholder = &text[place.clone()];
        quoted.extend([&text[end..place.start], &serde_json::Value::from(placeholder).to_string()]);
        unfilled.push(Problem {
            line: Some(lines.at(place.start)),
            ..Problem::new("", placeholders::complaint(placeholder))
        });
        end = place.end;
    }
    quoted.push_str(&text[end..]);
    let rest = if is_json { json::parse(&quoted) } else { yaml::parse(&quoted) };
    let rest = rest.and_then(|root| within_limits(root.into()));
    Ok(Document { root: rest.map(|rest| rest.root).unwrap_or_default(), warning: None, unfilled })
}

pub fn load_json(text: &str) -> Result<Document, Problem> {
    within_limits(json::parse(text)?.into())
}

fn within_limits(document: Document) -> Result<Document, Problem> {
    match document.root.value {
        Value::Null => Err(Problem::new("", "the file is empty; write a task definition or a stack in it")),
        _ if document.root.size(DEPTH_MAX).is_none_or(|size| size > VALUES_MAX) => Err(too_big(None)),
        _ => Ok(document),
    }
}

pub fn load_toml(path: &Path) -> Result<Document, Problem> {
    let text = text_of(path)?;
    match text.parse::<toml::Table>() {
        Ok(table) => Ok(from_toml(toml::Value::Table(table)).into()),
        Err(error) => {
            Err(syntax("TOML", &text, error.span().map(|span| Lines::of(&text).at(span.start)), error.message()))
        }
    }
}

/// A configuration with one key. A list is written as in TOML, and any other value as it is.
pub fn setting(section: &str, key: &str, value: &str) -> Result<Document, Problem> {
    let value = match value.trim_start().starts_with('[') {
        true => from_toml(
            value.trim().parse().map_err(|_| Problem::new("", "this is not a list; write it as [\"a\", \"b\"]"))?,
        ),
        false => Node { line: None, value: Value::Text(value.to_owned()) },
    };
    let under = |key: &str, node| Node { line: None, value: Value::Map(vec![(key.to_owned(), node)]) };
    Ok(under(section, under(key, value)).into())
}

pub fn text_of(path: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    let mut read = |from: &mut dyn Read| from.take(SIZE_MAX + 1).read_to_end(&mut bytes);
    if path == STDIN { read(&mut io::stdin()) } else { File::open(path).and_then(|mut file| read(&mut file)) }
        .map_err(|error| Problem::new("", format!("cannot read it: {error}; check the path")))?;
    if bytes.len() as u64 > SIZE_MAX {
        return Err(Problem::new("", format!("it is over the limit of {} MiB; check the path", SIZE_MAX >> 20)));
    }
    let text = decode(&bytes).ok_or_else(|| Problem::new("", "it is not Unicode text; save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// UTF-8, or UTF-16 with a byte order mark, as PowerShell writes it.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    };
    text.filter(|text| !text.contains('\0'))
}

/// The parser says what it expected. Often the line shows why it did not find that.
pub fn syntax(format: &str, text: &str, line: Option<usize>, message: impl fmt::Display) -> Problem {
    let written = line.and_then(|line| text.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
    let unquoted: String = written.split('"').step_by(2).collect();
    let fix = match placeholders::placeholder_in(&unquoted) {
        Some(placeholder) => format!("; {}", placeholders::complaint(placeholder)),
        None if unquoted.contains(['“', '”', '‘', '’']) => {
            "; replace the curly quotes with straight ones".to_owned()
        }
        None if text.starts_with("```") => "; remove the lines with ``` around it".to_owned(),
        None if text.lines().take(line.unwrap_or_default()).any(|line| line.contains('\u{A0}')) => {
            "; replace the no-break spaces, as pasting from a page leaves them, with plain ones".to_owned()
        }
        None => String::new(),
    };
    Problem { line, ..Problem::new("", format!("this is not valid {format}: {message}{fix}")) }
}

pub fn too_big(line: Option<usize>) -> Problem {
    let message = format!(
        "it is over the limits of {VALUES_MAX} values, counting each use of an alias, and {DEPTH_MAX} levels of nesting; split it"
    );
    Problem { line, ..Problem::new("", message) }
}

/// Where the lines of a text end.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Lines {
        Lines(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    pub fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }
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
