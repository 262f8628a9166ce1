//! Parses JSON, YAML and TOML into one kind of tree, in which every scalar is the text that the user typed.
//!
//! The reader of each field decides what its text means. So `"80"` and `80` are the same port, and a version `1.10`
//! does not become `1.1`.

mod errors;
mod json;
mod text;
mod toml;
mod tree;
mod yaml;

use std::path::Path;

pub use self::errors::{DEPTH_MAX, VALUES_MAX, too_large};
use self::text::LineIndex;
pub use self::text::{STDIN, decode, read_text};
pub use self::tree::{Document, Node, Value};
use super::placeholders;
use crate::spec::{Problem, Problems};

/// Loads a JSON or YAML file. Its extension says which it is, or else its first character does.
pub fn load(path: &Path) -> Result<Document, Problem> {
    let text = read_text(path)?;
    let is_json = match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
        Some("json" | "jsonc") => true,
        Some("yaml" | "yml") => false,
        _ => text.trim_start().starts_with(['{', '[', '/']),
    };
    let mut parsed = parse(&text, is_json).map(Document::from);
    // JSON behind a shell prompt either fails to parse, or parses as one long YAML string.
    let may_be_pasted = match &parsed {
        Ok(document) => document.root.text().is_some(),
        Err(_) => true,
    };
    if may_be_pasted && let Some(pasted) = json::parse_pasted(&text) {
        parsed = pasted;
    }
    match parsed {
        Ok(document) => check_size(document),
        Err(problem) => parse_with_placeholders(&text, is_json, problem),
    }
}

/// Loads JSON that does not come from a file.
pub fn load_json(text: &str) -> Result<Document, Problem> {
    check_size(json::parse(text)?.into())
}

pub fn load_toml(path: &Path) -> Result<Document, Problem> {
    Ok(toml::parse(&read_text(path)?)?.into())
}

/// Makes the document of a configuration that has just one setting.
pub fn load_setting(section: &str, key: &str, value: &str) -> Result<Document, Problem> {
    Ok(toml::parse_setting(section, key, value)?.into())
}

fn parse(text: &str, is_json: bool) -> Result<Node, Problem> {
    if is_json { json::parse(text) } else { yaml::parse(text) }
}

/// Handles a `syntax_error` that an unquoted placeholder caused, and returns any other one as it is.
///
/// A parser stops at the first such placeholder. This quotes all of them and parses again, so that the user learns of
/// every placeholder, and of the file's other problems, in one go.
fn parse_with_placeholders(text: &str, is_json: bool, syntax_error: Problem) -> Result<Document, Problem> {
    let lines = LineIndex::new(text);
    let mut ranges = placeholders::find_unquoted(text, is_json);
    ranges.truncate(Problems::MAX + 1);
    if !ranges.iter().any(|range| Some(lines.line_at(range.start)) == syntax_error.line) {
        return Err(syntax_error);
    }

    let mut problems = Vec::new();
    let mut quoted = String::new();
    let mut copied_to = 0;
    for range in ranges {
        let placeholder = &text[range.clone()];
        let line = Some(lines.line_at(range.start));
        problems.push(Problem { line, ..Problem::new("", placeholders::error_message(placeholder)) });
        quoted.push_str(&text[copied_to..range.start]);
        quoted.push_str(&serde_json::Value::from(placeholder).to_string());
        copied_to = range.end;
    }
    quoted.push_str(&text[copied_to..]);

    let reparsed = parse(&quoted, is_json).and_then(|root| check_size(root.into()));
    let root = reparsed.map(|document| document.root).unwrap_or_default();
    Ok(Document { root, warning: None, placeholders: problems })
}

/// Rejects a document that is empty or over the limits.
fn check_size(document: Document) -> Result<Document, Problem> {
    if document.root.is_null() {
        return Err(Problem::new("", "the file is empty; write a task definition or a stack in it"));
    }
    if document.root.count_values(DEPTH_MAX).is_none_or(|count| count > VALUES_MAX) {
        return Err(too_large(None));
    }
    Ok(document)
}
